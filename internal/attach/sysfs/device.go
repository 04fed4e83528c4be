package sysfs

import (
	"encoding/binary"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/link"
)

// folder is what /sys/devices would hold for one device.
type folder struct {
	top    string
	device *device.Device
	// parent is the PCI function's path below top, or that of the virtual bus.
	parent string
	onPCI  bool
	// fixed is the files that never change. It is nil until the device is in a view.
	fixed files
	// interfaces are those of the device's addresses when fixed was set.
	interfaces []string
	// built is guarded by the lock of the disk.
	built          bool
	port, counters changing
}

// changing is some files of the ports' folders.
type changing struct {
	// wanted is the latest content that the event loop has noted.
	wanted atomic.Pointer[files]
	// written is what the folder holds. It is guarded by the lock of the disk.
	written files
}

func (c *changing) want(set files) { c.wanted.Store(&set) }

// classPath is the target of /sys/class/infiniband/NAME, below top.
func (f *folder) classPath() string { return f.parent + "/infiniband/" + f.device.Name }

func (f *folder) portsPath() string { return f.classPath() + "/ports" }

// ownPath is the top of all that belongs to this device alone.
func (f *folder) ownPath() string {
	if f.onPCI {
		return f.parent
	}
	return f.classPath()
}

// plan notes what the folder is to hold. It runs on the event loop.
func (f *folder) plan() {
	if f.fixed != nil {
		return
	}
	f.port.want(portFiles(f.device))
	f.counters.want(counterFiles(f.device))
	f.fixed, f.interfaces = files{}, interfacesOf(f.device)
	f.fixed.add(f.portsPath(), eachPort(f.device, func(*link.Port) files { return files{"gid_attrs/ndevs/": ""} }))
	f.fixed.add(f.classPath(), nodeFiles(f.device))
	pci := f.device.Model.Profile().PCI
	if pci == nil {
		f.fixed.add(f.classPath()+"/device", netFiles(f.device))
		return
	}
	f.fixed[f.classPath()+"/device"] = linkTo("../../../" + filepath.Base(f.parent))
	f.fixed["bus/pci/drivers/"+pci.Driver+"/"] = ""
	f.fixed.add(f.parent, pciFiles(pci))
	f.fixed.add(f.parent, netFiles(f.device))
}

func (f *folder) build() error {
	if f.built {
		return nil
	}
	all := maps.Clone(f.fixed)
	if f.onPCI {
		all.add(f.parent, localCPUs())
	}
	for _, c := range []*changing{&f.port, &f.counters} {
		c.written = maps.Clone(*c.wanted.Load())
		all.add(f.portsPath(), c.written)
	}
	if err := all.create(f.top); err != nil {
		_ = os.RemoveAll(filepath.Join(f.top, f.ownPath())) // so that a later view can try again
		return err
	}
	f.built = true
	return nil
}

// refresh rewrites what has changed in the ports' folders. The device's own folder is left
// alone: libibverbs takes a new modification time for a new device.
func (f *folder) refresh() {
	if !f.built {
		return
	}
	for _, c := range []*changing{&f.port, &f.counters} {
		_ = c.written.update(filepath.Join(f.top, f.portsPath()), filepath.Join(f.top, "scratch"), *c.wanted.Load())
	}
}

func nodeFiles(d *device.Device) files {
	p := d.Model.Profile()
	set := files{
		"node_type":      "1: CA",
		"node_desc":      p.Description,
		"node_guid":      hexGroups(d.GUID[:]),
		"sys_image_guid": hexGroups(d.GUID[:]),
		"fw_ver":         p.FirmwareVersion(),
		"uevent":         "NAME=" + d.Name,
	}
	if p.RNIC {
		set["node_type"] = "4: RNIC"
	}
	if p.BoardID != "" {
		set["board_id"] = p.BoardID
	}
	if p.HCAType != "" {
		set["hca_type"] = p.HCAType
	}
	if p.PCI != nil {
		set["hw_rev"] = fmt.Sprintf("%x", p.HardwareVersion)
	} else if name := d.Interface(d.Ports[0]); name != "" {
		set["parent"] = name
	}
	return set
}

// eachPort puts the files of each port in a folder that its number names.
func eachPort(d *device.Device, of func(*link.Port) files) files {
	set := files{}
	for _, port := range d.Ports {
		set.add(strconv.Itoa(int(port.Number)), of(port))
	}
	return set
}

func portFiles(d *device.Device) files {
	return eachPort(d, func(port *link.Port) files { return stateFiles(d.Model.Profile(), port) })
}

func stateFiles(p *device.Profile, port *link.Port) files {
	set := files{
		"state":          "4: ACTIVE",
		"phys_state":     "5: LinkUp",
		"link_layer":     "Ethernet",
		"rate":           p.Rate,
		"cap_mask":       fmt.Sprintf("0x%08x", p.PortCaps),
		"lid":            fmt.Sprintf("0x%x", port.LID),
		"lid_mask_count": strconv.Itoa(int(port.LMC)),
		"sm_lid":         "0x0",
		"sm_sl":          "0",
		"pkeys/0":        "0xffff",
	}
	if !port.Up() {
		set["state"], set["phys_state"] = "1: DOWN", "3: Disabled"
	}
	if p.InfiniBand {
		set["link_layer"], set["sm_lid"] = "InfiniBand", fmt.Sprintf("0x%x", link.SubnetManagerLID)
	}
	for i := range link.GIDTableSize {
		// The kernel fails the read of an empty slot's type, which every reader takes to mean this.
		addr, kind, slot := netip.IPv6Unspecified(), "IB/RoCE v1", strconv.Itoa(i)
		if gids := port.GIDs(); i < len(gids) && gids[i].Addr.IsValid() {
			addr = gids[i].Addr
			if !p.InfiniBand && gids[i].Type == link.RoCEv2 {
				kind = "RoCE v2"
			}
			if gids[i].VLAN != 0 {
				// For the shim. Linux has no such file: programs ask the GID's interface, which ours may lack.
				set["gid_attrs/vlans/"+slot] = strconv.Itoa(int(gids[i].VLAN))
			}
			if gids[i].Interface != "" {
				set["gid_attrs/ndevs/"+slot] = gids[i].Interface
			}
		}
		raw := addr.As16()
		set["gids/"+slot], set["gid_attrs/types/"+slot] = hexGroups(raw[:]), kind
	}
	return set
}

func counterFiles(d *device.Device) files {
	return eachPort(d, func(port *link.Port) files {
		set := files{}
		for _, c := range d.Model.Counters(&port.Counters) {
			set[c.Path] = strconv.FormatUint(c.Value, 10)
		}
		return set
	})
}

func interfacesOf(d *device.Device) (names []string) {
	for _, port := range d.Ports {
		names = append(names, d.Interface(port))
		for _, gid := range port.GIDs() {
			names = append(names, gid.Interface)
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}

// netFiles names the interface of each port. One that ports share goes to the first.
func netFiles(d *device.Device) files {
	set := files{"net/": ""}
	for i, port := range slices.Backward(d.Ports) {
		if name := d.Interface(port); name != "" {
			set["net/"+name+"/dev_port"] = strconv.Itoa(i)
		}
	}
	return set
}

// hexGroups formats a GUID or a GID as sysfs does.
func hexGroups(raw []byte) string {
	groups := make([]string, len(raw)/2)
	for i := range groups {
		groups[i] = fmt.Sprintf("%04x", binary.BigEndian.Uint16(raw[2*i:]))
	}
	return strings.Join(groups, ":")
}
