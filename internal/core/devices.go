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

// addDevice attaches a device to its link.
func (c *Core) addDevice(s *spec, machine Machine) error {
	port := link.NewPort(s.name, nil, cmp.Or(s.linkConfig.MTU, ib.MTU4096))
	if s.link == localLink {
		port.SetGIDs(localGIDs(s.linkConfig.Addresses, machine.Addresses))
	} else if err := s.driver.Attach(c.fabric, port, s.linkConfig); err != nil {
		return fmt.Errorf("device %s: %w", s.name, err)
	}
	if s.model.Profile().InfiniBand {
		port.LID = uint16(len(c.devices) + 1)
	}
	c.fabric.Ports = append(c.fabric.Ports, port)
	c.devices = append(c.devices, &device.Device{
		Name: s.name, Kind: s.kind, Model: s.model, Port: port, GUID: guidOf(s, machine.Name), Link: s.link,
	})
	return nil
}

// localGIDs returns the table of a device on the local link: its own addresses, or else the machine's.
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
func (c *Core) deviceNamed(name string) *device.Device {
	for _, d := range c.devices {
		if d.Name == name {
			return d
		}
	}
	return nil
}

func (c *Core) unknownDevice(name string) error {
	var names []string
	for _, d := range c.devices {
		names = append(names, d.Name)
	}
	return fmt.Errorf("there is no device %q; the daemon has %s", name, strings.Join(names, ", "))
}
