package core

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
)

// AddLink adds a software device on the local link, with the addresses of an interface.
func (c *Core) AddLink(asked device.SoftLink, addresses []netip.Addr) (*device.Device, error) {
	s, err := c.linkSpec(asked)
	if err == nil {
		err = c.addDevice(s, Machine{Name: c.machineName, host: asked.Host})
	}
	if err != nil {
		return nil, err
	}
	d := c.devices[len(c.devices)-1]
	d.Parent = asked.Interface
	SetLinkAddresses(d, addresses)
	c.objects.AddDevice(d)
	c.cm.AddDevice(d)
	c.faults.PortsChanged()
	c.log.Info("device added", "device", d.Name, "interface", d.Parent)
	return d, nil
}

// linkSpec refuses with Linux's errnos.
func (c *Core) linkSpec(asked device.SoftLink) (*spec, error) {
	i := slices.IndexFunc(kinds(), func(k *device.Kind) bool { return k.Software && k.Name == asked.Type })
	devices := c.DevicesOn(asked.Host)
	sibling := slices.IndexFunc(devices, func(d *device.Device) bool { return d.Parent == asked.Interface })
	switch {
	case i < 0:
		return nil, ib.Refuse(syscall.EINVAL, "rxed has no software device of the type %q", asked.Type)
	case !isName(asked.Name):
		return nil, ib.Refuse(syscall.EINVAL, "%v", badName(asked.Name))
	case c.deviceNamed(ib.DeviceName{Host: asked.Host, Name: asked.Name}) != nil:
		return nil, ib.Refuse(syscall.EEXIST,
			"the daemon has a device %s already; use it, choose another name, or start rxed with a --device list without it",
			asked.Name)
	case sibling >= 0:
		return nil, ib.Refuse(syscall.EEXIST, "%q has the device %s already", asked.Interface, devices[sibling].Name)
	case len(devices) >= maxDevices:
		return nil, ib.Refuse(syscall.ENOSPC, "a daemon can have %d devices", maxDevices)
	}
	// Any name will do, since libibverbs learns the driver by netlink.
	kind := kinds()[i]
	model, err := kind.Configure(nil)
	// The text makes the GUID, by which librdmacm must tell the device from an earlier one of its name.
	text := fmt.Sprint(kind.Name, c.nextIndex)
	ports := []*portSpec{{link: localLink, vlan: asked.VLAN}}
	return &spec{text: text, name: asked.Name, kind: kind, model: model, ports: ports}, err
}

// SetLinkAddresses gives a device from [Core.AddLink] the present addresses of its interface.
func SetLinkAddresses(d *device.Device, addresses []netip.Addr) {
	slots := link.ArrangeGIDs(addresses)
	if before := d.Ports[0].Assigned(); len(before) > 0 {
		slots = link.KeepSlots(before, addresses)
	}
	table := make([]link.GID, len(slots))
	for i, addr := range slots {
		if addr.IsValid() {
			table[i] = link.GID{Addr: addr, Interface: d.Parent}
		}
	}
	d.Ports[0].SetGIDs(table)
}

// DeleteLink removes a software device. Its contexts get the fatal event, and can then only be taken down.
func (c *Core) DeleteLink(d *device.Device) error {
	switch {
	case !d.Kind.Software:
		return ib.Refuse(syscall.EINVAL, "%s stands for hardware, which cannot be deleted", d.Name)
	case d.Ports[0].Link != nil:
		return ib.Refuse(syscall.EBUSY, "%s is on a network link, which lasts as long as the daemon", d.Name)
	}
	c.objects.FailDevice(d, ib.Because("%s was deleted", d.Name))
	c.cm.RemoveDevice(d)
	c.removePorts(d)
	c.devices = slices.DeleteFunc(slices.Clone(c.devices), func(other *device.Device) bool { return other == d })
	c.faults.PortsChanged()
	c.log.Info("device deleted", "device", d.Name)
	return nil
}
