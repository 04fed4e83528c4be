package verbs

// HoldCommands keeps a device's commands waiting, as a daemon that has stopped would.
func HoldCommands(d *Device) (release func()) { return lockAll(&d.mu) }
