package link

import (
	"net/netip"
	"slices"

	"github.com/rxed-project/rxed/wire/roce"
)

// tag puts the GIDs of a new table on the port's own VLAN. InfiniBand has none, whatever the machine's interfaces do.
func (p *Port) tag(table []GID) {
	for i := range table {
		if table[i].Addr.IsValid() && (p.VLAN != 0 || p.LID != 0) {
			table[i].VLAN = p.VLAN
		}
	}
}

// VLANOf returns the VLAN of one of the port's addresses.
func (p *Port) VLANOf(addr netip.Addr) roce.VLAN {
	if i := p.IndexOf(addr); i >= 0 {
		return p.gids[i].VLAN
	}
	return 0
}

func (p *Port) onVLAN(vlan roce.VLAN) bool {
	return vlan == p.VLAN || slices.ContainsFunc(p.gids, func(gid GID) bool { return gid.VLAN == vlan })
}

// Tag returns the IEEE 802.1Q tag of the path's frames.
func (p *Path) Tag() roce.Tag { return p.VLAN.Tag(p.SL) }
