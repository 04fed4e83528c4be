package device

import (
	"cmp"

	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// SoftLink is what "rdma link add NAME type TYPE netdev INTERFACE" asks for. A client chose the words.
type SoftLink struct {
	Name, Type, Interface string
	// VLAN is that of the interface, which the host looks up.
	VLAN roce.VLAN
	// Host is the client's, in a cluster.
	Host string
}

// Interface names the network interface of one of the device's ports: the one that it was added on,
// or else that of its first address.
func (d *Device) Interface(port *link.Port) string {
	name := d.Parent
	for _, gid := range port.GIDs() {
		name = cmp.Or(name, gid.Interface)
	}
	return name
}
