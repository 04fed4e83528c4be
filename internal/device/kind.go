package device

import (
	"fmt"
	"strings"

	"github.com/rxed-project/rxed/internal/abi"
)

// RxePrefix starts the names of the devices that the stock rxe provider claims, whatever they are.
const RxePrefix = "rxe"

// Kind is a family of devices, as MODEL names it in a specification.
type Kind struct {
	Name string
	// Prefix and a number make a device's default name.
	Prefix string
	Driver abi.DriverID
	// Software says that "rdma link add" makes such devices, and that they can be deleted.
	Software bool
	// Optional keeps the model out of the default devices.
	Optional bool
	// Keys are the model's own keys in a specification.
	Keys []string
	// MaxPorts is set if a device can have more than one port, and so the key ports.
	MaxPorts int
	// Configure makes one device. It refuses an option that cannot work.
	Configure func(options map[string]string) (Model, error)
}

// New makes one device. It refuses a name or an option that cannot work.
func (k *Kind) New(name string, options map[string]string) (Model, error) {
	claimed, isRxe := strings.HasPrefix(name, RxePrefix), k.Prefix == RxePrefix
	switch {
	case isRxe && !claimed:
		return nil, fmt.Errorf("the name %q must start with %q, or the stock provider will not claim the device",
			name, RxePrefix)
	case claimed && !isRxe:
		return nil, fmt.Errorf("the name %q starts with %s, so the Soft-RoCE provider would claim this %s device",
			name, RxePrefix, k.Name)
	}
	return k.Configure(options)
}
