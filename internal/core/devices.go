package core

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"net/netip"
	"slices"
	"strings"

	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
)

// LoopbackInterface is the interface that sysfs names for an address that the machine lacks.
const LoopbackInterface = "lo"

// addDevices adds those that the daemon starts with.
func (c *Core) addDevices(config Config) error {
	for _, machine := range c.cluster.machines(config.Machine) {
		specs, err := parseSpecs(config.Devices, config.Links) // anew, since each has its own model
		if err != nil {
			return err
		}
		for _, s := range specs {
			if err := c.addDevice(s, machine); err != nil {
				return err
			}
		}
	}
	return nil
}

// addDevice attaches a device's ports to their links.
func (c *Core) addDevice(s *spec, machine Machine) error {
	d := &device.Device{
		Name: s.name, Host: machine.host, Kind: s.kind, Model: s.model, GUID: guidOf(s, machine.Name),
		Index: c.nextIndex,
	}
	for _, p := range s.ports {
		if d.Host != "" && (p.link != localLink || p.config.Addresses != nil) {
			return fmt.Errorf("device %s: in a cluster it has its host's address, and takes no addr= or link=", s.name)
		}
		if err := c.addPort(d, p, machine.Addresses); err != nil {
			c.removePorts(d)
			return fmt.Errorf("device %s: %w", s.name, err)
		}
	}
	c.devices = append(c.devices, d)
	c.nextIndex++
	return nil
}

func (c *Core) addPort(d *device.Device, s *portSpec, host []link.GID) error {
	port := link.NewPort(d.Name, nil, cmp.Or(s.config.MTU, ib.MTU4096))
	port.Number, port.LinkName, port.GUID = uint8(len(d.Ports)+1), s.link, d.GUID
	port.VLAN, port.Host = s.vlan, d.Host
	// As on a card, the GUIDs of the ports follow that of the node.
	port.GUID[7] += port.Number
	own := link.GID{Addr: link.AddrOfGUID(port.GUID), Interface: LoopbackInterface}
	if d.Host != "" {
		own.Interface = HostInterface
	}
	switch profile := d.Model.Profile(); {
	case profile.PairedGIDs:
		port.Layout = link.PairedGIDs(own.Addr)
	case profile.MACBasedGIDs:
		port.Layout = func([]link.GID) []link.GID { return link.PairedGIDs(own.Addr)([]link.GID{own}) }
	case profile.InfiniBand:
		n := c.nextInfiniBandPort()
		if n > link.MaxInfiniBandPorts {
			return fmt.Errorf("a cluster can have %d InfiniBand ports", link.MaxInfiniBandPorts)
		}
		port.AssignLID(n, profile.LMC)
		port.Layout = link.GUIDFirst(own)
	}
	switch {
	case s.link != localLink:
		if err := s.driver.Attach(c.fabric, port, s.config); err != nil {
			return err
		}
	case port.Number == 1 || d.Host != "":
		port.SetGIDs(localGIDs(s.config.Addresses, host))
	default:
		port.SetGIDs(localGIDs(s.config.Addresses, laterAddresses(port.Number, own, host)))
	}
	d.Ports, c.fabric.Ports = append(d.Ports, port), append(c.fabric.Ports, port)
	return nil
}

// nextInfiniBandPort numbers a port by its place. A cluster has too many others to count those.
func (c *Core) nextInfiniBandPort() int {
	n := 1
	for _, port := range c.fabric.Ports {
		if port.LID != 0 || port.Host == "" {
			n++
		}
	}
	return n
}

// removePorts takes a device's ports off their links, and out of the fabric.
func (c *Core) removePorts(d *device.Device) {
	for _, port := range d.Ports {
		if port.Link != nil {
			port.Link.Detach(port)
		}
	}
	c.fabric.Ports = slices.DeleteFunc(c.fabric.Ports, func(p *link.Port) bool { return slices.Contains(d.Ports, p) })
}

// laterAddresses stands for the machine's addresses, which belong to port 1, on another port.
// Their kinds are the same, so that a GID index means IPv4 on all ports or on none.
func laterAddresses(port uint8, linkLocal link.GID, host []link.GID) []link.GID {
	loopback := link.GID{Addr: netip.AddrFrom4([4]byte{127, 0, 0, port}), Interface: LoopbackInterface}
	if len(host) > 0 && host[0].Addr.Is6() {
		return []link.GID{linkLocal, loopback}
	}
	return []link.GID{loopback}
}

// localGIDs returns the table of a port on the local link: its own addresses, or else the machine's.
func localGIDs(own []netip.Prefix, host []link.GID) []link.GID {
	var addresses []netip.Addr
	for _, prefix := range own {
		addresses = append(addresses, prefix.Addr())
	}
	if len(own) == 0 {
		for _, gid := range host {
			// Where loopback has no IPv6, slot 0 must not go to another interface's address.
			if gid.Addr.Is4() || host[0].Addr.Is6() {
				addresses = append(addresses, gid.Addr)
			}
		}
	}
	var table []link.GID
	for _, addr := range link.ArrangeGIDs(addresses) {
		gid := link.GID{Addr: addr, Interface: LoopbackInterface}
		if i := slices.IndexFunc(host, func(g link.GID) bool { return g.Addr == addr }); i >= 0 {
			gid = host[i]
		}
		table = append(table, gid)
	}
	return table
}

// guidOf returns a locally administered GUID that differs between devices and machines, and survives a restart.
func guidOf(s *spec, machine string) (guid [8]byte) {
	hash := fnv.New64a()
	fmt.Fprintln(hash, machine, s.name, s.text)
	hash.Sum(guid[:0])
	guid[0], guid[3], guid[4] = 0x02, 0xff, 0xfe
	return guid
}

// deviceNamed returns the device of a name, or nil.
func (c *Core) deviceNamed(name ib.DeviceName) *device.Device {
	for _, d := range c.devices {
		if d.FullName() == name {
			return d
		}
	}
	return nil
}

// DevicesOn returns the devices of a host, oldest first. Outside a cluster, all are on the host "".
func (c *Core) DevicesOn(host string) []*device.Device {
	return slices.DeleteFunc(slices.Clone(c.devices), func(d *device.Device) bool { return d.Host != host })
}

// namesakes returns the first device of each name.
func (c *Core) namesakes() (first []*device.Device) {
	for _, d := range c.devices {
		if !slices.ContainsFunc(first, func(other *device.Device) bool { return other.Name == d.Name }) {
			first = append(first, d)
		}
	}
	return first
}

// CheckDeviceNames refuses a name that no host has.
func (c *Core) CheckDeviceNames(wanted []string) error {
	var names []string
	for _, d := range c.namesakes() {
		names = append(names, d.Name)
	}
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			return fmt.Errorf("there is no device %q; the daemon has %s", name, strings.Join(names, ", "))
		}
	}
	return nil
}
