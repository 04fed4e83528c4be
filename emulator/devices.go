package emulator

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
)

const loopbackInterface = "lo"

// addDevice attaches a device to its link.
func (e *Emulator) addDevice(s *spec, host []link.GID) error {
	port := link.NewPort(s.name, nil, cmp.Or(s.linkConfig.MTU, ib.MTU4096))
	if s.driver == localLink {
		port.SetGIDs(localGIDs(s.linkConfig.Addresses, host))
	} else if err := link.Drivers[s.driver].Attach(e.fabric, port, s.linkConfig); err != nil {
		return fmt.Errorf("device %s: %w", s.name, err)
	}
	if s.model.Profile().InfiniBand {
		port.LID = uint16(len(e.devices) + 1)
	}
	e.fabric.Ports = append(e.fabric.Ports, port)
	e.devices = append(e.devices, &device.Device{Name: s.name, Kind: s.kind, Model: s.model, Port: port, GUID: guidOf(s), Link: s.link})
	return nil
}

// hostAddresses returns the machine's own addresses, those of loopback first.
func hostAddresses() []link.GID {
	all := []link.GID{{Addr: netip.AddrFrom4([4]byte{127, 0, 0, 1}), Interface: loopbackInterface}}
	interfaces, _ := net.Interfaces() // without them, loopback still serves
	for _, in := range interfaces {
		addresses, _ := in.Addrs()
		for _, address := range addresses {
			prefix, err := netip.ParsePrefix(address.String())
			gid := link.GID{Addr: prefix.Addr().Unmap(), Interface: in.Name}
			switch {
			case err != nil || gid.Addr.IsLinkLocalUnicast():
			case gid.Addr == netip.IPv6Loopback():
				all = slices.Insert(all, 0, gid)
			default:
				all = append(all, gid)
			}
		}
	}
	return all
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
		gid := link.GID{Addr: addr, Interface: loopbackInterface}
		if i := slices.IndexFunc(host, func(g link.GID) bool { return g.Addr == addr }); i >= 0 {
			gid = host[i]
		}
		table = append(table, gid)
	}
	return table
}

// guidOf returns a locally administered GUID that differs between devices and machines, and survives a restart.
func guidOf(s *spec) (guid [8]byte) {
	machine, _ := os.Hostname()
	hash := fnv.New64a()
	fmt.Fprintln(hash, machine, s.name, s.text)
	hash.Sum(guid[:0])
	guid[0], guid[3], guid[4] = 0x02, 0xff, 0xfe
	return guid
}

// list describes the devices that a process can see.
func (e *Emulator) list(owner *ib.Owner) []proto.Device {
	listed := []proto.Device{}
	for _, d := range e.devices {
		if !d.VisibleTo(owner) {
			continue
		}
		entry := proto.Device{Name: d.Name, Model: d.Kind.Name, RNIC: d.Model.Profile().RNIC}
		for _, gid := range d.Port.GIDs() {
			text, _ := gid.Addr.MarshalText()
			entry.GIDs = append(entry.GIDs, string(text))
		}
		listed = append(listed, entry)
	}
	return listed
}
