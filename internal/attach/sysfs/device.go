package sysfs

import (
	"encoding/binary"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/link"
)

// folder is what /sys/devices would hold for one device.
type folder struct {
	top    string
	device *device.Device
	// parent is the PCI function's path below top, or that of the virtual bus.
	parent string
	built  bool
	// port and counters are what the port's folder now holds.
	port, counters files
}

func newFolder(top string, d *device.Device, index int) *folder {
	f := &folder{top: top, device: d, parent: "devices/virtual"}
	if d.Model.Profile().PCI != nil {
		// Bus 0 exists on any machine with PCI, so topology lookups find it.
		const firstSlot, slots, functions = 0x10, 8, 8
		domain := index / (slots * functions)
		f.parent = fmt.Sprintf("devices/pci%04x:00/%04[1]x:00:%02x.%d", domain, firstSlot+index/functions%slots, index%functions)
	}
	return f
}

// classPath is the target of /sys/class/infiniband/NAME, below top.
func (f *folder) classPath() string { return f.parent + "/infiniband/" + f.device.Name }

func (f *folder) portPath() string { return f.classPath() + "/ports/1" }

func (f *folder) build() error {
	if f.built {
		return nil
	}
	all := files{}
	add := func(dir string, set files) {
		for name, content := range set {
			all[dir+"/"+name] = content
		}
	}
	f.port, f.counters = portFiles(f.device), counterFiles(f.device)
	add(f.classPath(), nodeFiles(f.device))
	add(f.portPath(), f.port)
	add(f.portPath(), f.counters)
	all[f.portPath()+"/gid_attrs/ndevs/"] = ""
	own := f.classPath()
	if pci := f.device.Model.Profile().PCI; pci != nil {
		own = f.parent
		all[f.classPath()+"/device"] = linkTo("../../../" + filepath.Base(f.parent))
		all["bus/pci/drivers/"+pci.Driver+"/"] = ""
		add(f.parent, pciFiles(pci))
		add(f.parent, netFiles(f.device.Port))
	} else {
		add(f.classPath()+"/device", netFiles(f.device.Port))
	}
	if err := all.create(f.top); err != nil {
		_ = os.RemoveAll(filepath.Join(f.top, own)) // so that a later view can try again
		return err
	}
	f.built = true
	return nil
}

// refresh rewrites part of the port's folder. The device's own folder is left
// alone: libibverbs takes a new modification time for a new device.
func (f *folder) refresh(written *files, describe func(*device.Device) files) {
	if f.built {
		written.update(filepath.Join(f.top, f.portPath()), filepath.Join(f.top, "scratch"), describe(f.device))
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
	if p.PCI != nil {
		set["hw_rev"] = fmt.Sprintf("%x", p.HardwareVersion)
	} else if name := netdev(d.Port); name != "" {
		set["parent"] = name
	}
	return set
}

func portFiles(d *device.Device) files {
	p, port := d.Model.Profile(), d.Port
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
		set["link_layer"] = "InfiniBand"
	}
	for i := range link.GIDTableSize {
		// The kernel fails the read of an empty slot's type, which every reader takes to mean this.
		addr, kind, slot := netip.IPv6Unspecified(), "IB/RoCE v1", strconv.Itoa(i)
		if gids := port.GIDs(); i < len(gids) && gids[i].Addr.IsValid() {
			addr = gids[i].Addr
			if !p.InfiniBand {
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
	set := files{}
	for _, c := range d.Model.Counters(&d.Port.Counters) {
		set[c.Path] = strconv.FormatUint(c.Value, 10)
	}
	return set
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

func netFiles(port *link.Port) files {
	if name := netdev(port); name != "" {
		return files{"net/" + name + "/dev_port": "0"}
	}
	return files{"net/": ""}
}

func pciFiles(pci *device.PCI) files {
	set := files{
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
	maps.Copy(set, localCPUs())
	return set
}

// localCPUs says that the device is near every processor that the daemon may use.
func localCPUs() files {
	set := files{}
	status, _ := os.ReadFile("/proc/self/status") // Readers take missing files to mean all processors.
	for line := range strings.Lines(string(status)) {
		switch key, value, _ := strings.Cut(line, ":"); key {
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
