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
	// fixed is the files that never change. It is nil until the device is in a view.
	fixed files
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

func newFolder(top string, d *device.Device, index int) *folder {
	f := &folder{top: top, device: d, parent: "devices/virtual"}
	if d.Model.Profile().PCI != nil {
		// Bus 0 exists on any machine with PCI, so topology lookups find it.
		const firstSlot, slots, functions = 0x10, 8, 8
		domain := index / (slots * functions)
		f.parent = fmt.Sprintf("devices/pci%04x:00/%04[1]x:00:%02x.%d",
			domain, firstSlot+index/functions%slots, index%functions)
	}
	return f
}

// classPath is the target of /sys/class/infiniband/NAME, below top.
func (f *folder) classPath() string { return f.parent + "/infiniband/" + f.device.Name }

func (f *folder) portsPath() string { return f.classPath() + "/ports" }

// ownPath is the top of all that belongs to this device alone.
func (f *folder) ownPath() string {
	if f.device.Model.Profile().PCI != nil {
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
	f.fixed = files{}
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
	if f.device.Model.Profile().PCI != nil {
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
		c.written.update(filepath.Join(f.top, f.portsPath()), filepath.Join(f.top, "scratch"), *c.wanted.Load())
	}
}

func nodeFiles(d *device.Device) files {
	p := d.Model.Profile()
	set := files{
		"node_type":      "1: CA",
		"node_desc":      p.Description,
		"node_guid":      hexGroups(d.GUID[:]),
		"sys_image_guid": hexGroups(d.GUID[:]),
		"fw_ver":         fmt.Sprintf("%d.%d.%d", p.Firmware>>32, uint16(p.Firmware>>16), uint16(p.Firmware)),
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
	} else if name := netdev(d.Ports[0]); name != "" {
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
		"lid_mask_count": "0",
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

// netdev names the interface of the port's first address.
func netdev(port *link.Port) string {
	for _, gid := range port.GIDs() {
		if gid.Interface != "" {
			return gid.Interface
		}
	}
	return ""
}

// netFiles names the interface of each port. One that ports share goes to the first.
func netFiles(d *device.Device) files {
	set := files{"net/": ""}
	for i, port := range slices.Backward(d.Ports) {
		if name := netdev(port); name != "" {
			set["net/"+name+"/dev_port"] = strconv.Itoa(i)
		}
	}
	return set
}

func pciFiles(pci *device.PCI) files {
	return files{
		"vendor":           fmt.Sprintf("0x%04x", pci.Vendor),
		"device":           fmt.Sprintf("0x%04x", pci.Device),
		"subsystem_vendor": fmt.Sprintf("0x%04x", pci.SubsystemVendor),
		"subsystem_device": fmt.Sprintf("0x%04x", pci.SubsystemDevice),
		"class":            fmt.Sprintf("0x%06x", pci.Class),
		"revision":         "0x00",
		"modalias": fmt.Sprintf("pci:v%08Xd%08Xsv%08Xsd%08Xbc%02Xsc%02Xi%02X", pci.Vendor, pci.Device,
			pci.SubsystemVendor, pci.SubsystemDevice, uint8(pci.Class>>16), uint8(pci.Class>>8), uint8(pci.Class)),
		"numa_node":          "-1",
		"current_link_speed": "8.0 GT/s PCIe",
		"current_link_width": "8",
		"max_link_speed":     "8.0 GT/s PCIe",
		"max_link_width":     "8",
		"driver":             linkTo("../../../bus/pci/drivers/" + pci.Driver),
		"subsystem":          linkTo("../../../bus/pci"),
	}
}

// localCPUs says that the device is near every processor that the daemon may use.
func localCPUs() files {
	set := files{}
	status, _ := os.ReadFile("/proc/self/status") // Readers take missing files to mean all processors.
	for line := range strings.Lines(string(status)) {
		key, value, _ := strings.Cut(line, ":")
		switch key {
		case "Cpus_allowed":
			set["local_cpus"] = strings.TrimSpace(value)
		case "Cpus_allowed_list":
			set["local_cpulist"] = strings.TrimSpace(value)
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
