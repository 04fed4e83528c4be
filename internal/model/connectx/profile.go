package connectx

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/link"
)

// Mellanox has one number on the PCI bus, and another in the device query.
const (
	PCIVendor = 0x15b3
	VendorID  = 0x02c9
)

// ConfigureLink reads the keys mode and lmc of a model's specification.
func ConfigureLink(p *device.Profile, model string, options map[string]string) error {
	switch mode := cmp.Or(options["mode"], "roce"); mode {
	case "roce":
	case "infiniband":
		p.InfiniBand = true
	default:
		return fmt.Errorf("mode is %q; %s has roce and infiniband", mode, model)
	}
	if lmc, given := options["lmc"]; given {
		bits, err := strconv.ParseUint(lmc, 10, 8)
		if err != nil || bits > link.MaxLMC || !p.InfiniBand {
			return fmt.Errorf("lmc is %q; it can be 0 to %d, and needs mode=infiniband", lmc, link.MaxLMC)
		}
		p.LMC = uint8(bits)
	}
	return nil
}
