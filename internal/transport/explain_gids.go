package transport

import (
	"fmt"
	"slices"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
)

// explainSourceGID says why packets from a path's GID cannot arrive, if the kind of that GID is the cause.
// peer is the QP of this daemon that has the destination's number, or nil.
func explainSourceGID(from *link.Port, path *link.Path, peer *QP) (ib.Reason, bool) {
	assigned := func(gid link.GID) bool { return gid.Addr == path.Src }
	madeUp := from.Layout != nil && path.Src.IsLinkLocalUnicast() && !slices.ContainsFunc(from.Assigned(), assigned)
	leaves := from.Link != nil && from.IndexOf(path.Dst) < 0
	switch v1 := path.GIDType == link.RoCEv1; {
	case v1 && leaves:
		return because(ib.IDGIDType, "the source GID is RoCE v1, which is not IP, and link=%s carries only RoCE v2",
			from.LinkName).Hint(useV2(from, path)), true
	case madeUp && leaves:
		return because(ib.IDGIDType, "the source GID is %v, a link-local address that link=%s does not have",
			path.Src, from.LinkName).
			Hint("Use the RoCE v2 entry of an address that the peer can reach, as rxed status lists."), true
	case v1 && peer != nil && peer.Port.LID == 0 && peer.Port.IndexOf(path.Dst) >= 0 && !peer.Port.Accepts(from, path):
		return because(ib.IDGIDType, "the source GID is RoCE v1, and %v takes only RoCE v2 for %v",
			peer.Port, path.Dst).Hint(useV2(from, path)), true
	}
	return ib.Reason{}, false
}

// explainMixedTypes is for connected QPs whose GIDs have the right addresses and different types.
func explainMixedTypes(qp, peer *QP) ib.Reason {
	v1 := qp
	if peer.path.GIDType == link.RoCEv1 {
		v1 = peer
	}
	return because(ib.IDGIDType, "this QP's GID is %v, and that of QP %#x is %v", qp.path.GIDType, peer.QPN,
		peer.path.GIDType).Hint("Both ends need GIDs of one type. " + useV2(v1.Port, &v1.path))
}

func useV2(port *link.Port, path *link.Path) string {
	return fmt.Sprintf("On %v, GID index %d is the same address as RoCE v2.", port, port.IndexOf(path.Src))
}
