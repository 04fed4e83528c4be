package sysfs

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"

	"github.com/rxed-project/rxed/internal/device"
)

// freePCIPath returns the path of the first function, from an index on, whose address the machine does not use.
// Bus 0 exists on any machine with PCI, so topology lookups find it.
func freePCIPath(index int) (path string, next int) {
	const firstSlot, slots, functions = 0x10, 8, 8
	for ; ; index++ {
		bus := fmt.Sprintf("%04x:00", index/(slots*functions))
		address := fmt.Sprintf("%s:%02x.%d", bus, firstSlot+index/functions%slots, index%functions)
		if _, err := os.Lstat("/sys/bus/pci/devices/" + address); err != nil {
			return "devices/pci" + bus + "/" + address, index + 1
		}
	}
}

// configSpace is the start of a function's configuration, without the newline that ends every file.
func configSpace(pci *device.PCI) string {
	const memoryAndMaster = 0x6
	var space [255]byte
	le := binary.LittleEndian
	le.PutUint16(space[0x00:], pci.Vendor)
	le.PutUint16(space[0x02:], pci.Device)
	le.PutUint16(space[0x04:], memoryAndMaster)
	le.PutUint32(space[0x08:], pci.Class<<8)
	le.PutUint16(space[0x2c:], pci.SubsystemVendor)
	le.PutUint16(space[0x2e:], pci.SubsystemDevice)
	return string(space[:])
}

// noResources says that none of a function's seven address ranges is in use.
func noResources() string {
	const unused = "0x0000000000000000 0x0000000000000000 0x0000000000000000"
	return strings.Repeat(unused+"\n", 6) + unused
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
		"config":             configSpace(pci),
		"resource":           noResources(),
		"irq":                "0",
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
