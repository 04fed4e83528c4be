package cm

import (
	"cmp"
	"math/bits"
	"net/netip"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/cm/sockaddr"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
)

var loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// gidFor returns the GID that carries an address. All of 127.0.0.0/8 is this
// host, and host names often resolve to 127.0.1.1.
func (id *endpoint) gidFor(ip netip.Addr) netip.Addr {
	m := id.manager()
	// The hosts of a cluster share a link, so loopback cannot be a GID there.
	if own, inCluster := m.HostAddresses[id.owner().Host]; inCluster && ip.Is4() && ip.IsLoopback() {
		return own
	}
	has := func(d *devicePort) bool { return d.Port.IndexOf(ip) >= 0 }
	if ip.Is4() && ip.IsLoopback() && !slices.ContainsFunc(m.ports, has) {
		return loopback4
	}
	return ip
}

func (ch *channel) resolveIP(_ *call, cmd *abi.CMResolveIP) error {
	dst, err := address(cmd.DstAddr[:])
	if err != nil {
		return err
	}
	return ch.resolve(cmd.ID, cmd.SrcAddr[:], dst)
}

func (ch *channel) resolveAddr(_ *call, cmd *abi.CMResolveAddr) error {
	dst, err := address(cmd.DstAddr[:], cmd.DstSize)
	if err != nil {
		return err
	}
	return ch.resolve(cmd.ID, cmd.SrcAddr[:], dst)
}

func (ch *channel) resolve(handle abi.Handle, rawSrc []byte, dst sockaddr.Addr) error {
	id, err := ch.findLiveID(handle)
	if err != nil {
		return err
	}
	if err := ch.client.roomForEvent(); err != nil {
		return err
	}
	if id.state != idle && id.state != bound {
		return id.wrongState().Hint("An id resolves one address, once. Create another id for another attempt.")
	}
	id.lastCall = id.owner().Call
	// The library remembers the device of an earlier bind.
	pinned := id.device
	if id.state != bound {
		src := sockaddr.Any(dst.Family)
		if sockaddr.Decode(rawSrc).Family != sockaddr.None {
			src, err = address(rawSrc)
			if err != nil {
				return err
			}
		}
		if err := id.bind(src); err != nil {
			return err
		}
	}
	if id.local.Family != dst.Family {
		return ib.Refuse(syscall.EINVAL, "the source %v and the destination %v are of different families",
			id.local, dst)
	}
	id.remote = dst
	if dst.Family != sockaddr.IB {
		id.remote.Space = uint64(id.holds.space)
	}
	if id.chooseSource(pinned) {
		id.state = addressResolved
		id.raise(abi.CMEvent{Event: abi.CMAddrResolved})
		return nil
	}
	errno, reason := id.whyUnreachable(pinned)
	ch.client.noteConnectError(id, reason.WithID(ib.IDCMUnresolved), peer{})
	id.raise(failure(abi.CMAddrError, errno))
	return nil
}

// chooseSource chooses the device and the addresses by which the id reaches its destination.
func (id *endpoint) chooseSource(pinned *devicePort) bool {
	dst := id.remote.IP
	if dst.IsUnspecified() && !id.wildcard() {
		dst = id.local.IP
	}
	gid := dst
	dev, src := id.bestSource(pinned, gid)
	if dev == nil {
		gid = id.gidFor(dst)
		dev, src = id.bestSource(pinned, gid)
		if dev == nil {
			return false
		}
	}
	if dst.IsUnspecified() {
		dst, gid = src, src
	}
	if id.wildcard() {
		id.local.IP, id.local.Scope = src, id.remote.Scope
	}
	id.device, id.remote.IP = dev, dst
	id.route = route{path: link.Path{Src: src, Dst: gid, HopLimit: hopLimit, Sender: id.owner()}}
	return true
}

// How a port reaches an address, worst first.
// Ranks in between count the leading bits that source and destination share.
const (
	unreachable = iota << 8
	byNetwork
	byLocalPeer
	byOwnAddress
	suitable
)

func (id *endpoint) bestSource(pinned *devicePort, dst netip.Addr) (best *devicePort, src netip.Addr) {
	m, bestRank := id.manager(), unreachable
	for _, d := range m.ports {
		if !d.VisibleTo(id.owner()) || !d.Port.Up() || pinned != nil && d != pinned {
			continue
		}
		for _, gid := range d.Port.GIDs() {
			if !id.wildcard() && gid.Addr != id.gidFor(id.local.IP) {
				continue
			}
			rank := m.rank(d.Port, gid.Addr, dst)
			if rank != unreachable && id.suits(d) {
				rank += suitable
			}
			if rank > bestRank {
				best, src, bestRank = d, gid.Addr, rank
			}
		}
	}
	return best, src
}

func (m *Manager) rank(port *link.Port, src, dst netip.Addr) int {
	switch {
	case !src.IsValid() || src.Is4() != dst.Is4():
		return unreachable
	case src == dst:
		return byOwnAddress
	case dst.IsUnspecified():
		return byLocalPeer + int(bit(src.IsLoopback()))
	case dst.IsMulticast():
		return byNetwork + int(bit(!src.IsLinkLocalUnicast()))
	case m.sharesVLAN(port, src, dst):
		return byLocalPeer + sharedBits(src, dst)
	case port.Link != nil && src.IsLoopback() == dst.IsLoopback() &&
		src.IsLinkLocalUnicast() == dst.IsLinkLocalUnicast():
		return byNetwork + sharedBits(src, dst)
	}
	return unreachable
}

// sharesVLAN reports whether dst is on the VLAN of a port's address, at that port or at another of the local link.
func (m *Manager) sharesVLAN(port *link.Port, src, dst netip.Addr) bool {
	return slices.ContainsFunc(m.peers(port, dst), func(d *devicePort) bool {
		return (d.Port == port || port.Link == nil) && d.Port.VLANOf(dst) == port.VLANOf(src)
	})
}

func bit(set bool) uint8 {
	if set {
		return 1
	}
	return 0
}

func sharedBits(a, b netip.Addr) (n int) {
	x, y := a.As16(), b.As16()
	for i := 0; i < len(x) && n == 8*i; i++ {
		n += bits.LeadingZeros8(x[i] ^ y[i])
	}
	return n
}

// peers returns the devices of this daemon that have a GID and are on the same network as a port.
func (m *Manager) peers(port *link.Port, gid netip.Addr) (found []*devicePort) {
	for _, d := range m.ports {
		if d.Port.Link == port.Link && (d.Port.LID != 0) == (port.LID != 0) && d.Port.IndexOf(gid) >= 0 {
			found = append(found, d)
		}
	}
	// Of ports that share an address, one that is up answers for it.
	slices.SortStableFunc(found, func(a, b *devicePort) int { return cmp.Compare(bit(b.Port.Up()), bit(a.Port.Up())) })
	return found
}

func (id *endpoint) whyUnreachable(pinned *devicePort) (syscall.Errno, ib.Reason) {
	m, dst := id.manager(), id.remote.IP
	down := id.firstDevice(func(d *devicePort) bool {
		reaches := func(g link.GID) bool { return m.rank(d.Port, g.Addr, dst) != unreachable }
		return !d.Port.Up() && (pinned == nil || d == pinned) && slices.ContainsFunc(d.Port.GIDs(), reaches)
	})
	switch {
	case down != nil:
		return syscall.ENETDOWN, ib.Because("%v cannot be resolved: %v is down", dst, down.Port)
	case !id.wildcard():
		return syscall.EHOSTUNREACH, ib.Because("%v cannot be resolved: there is no way to it from %v on %s",
			dst, id.local.IP, id.device.Name).
			Hint("Leave the source address open, or use one of a device that is on the destination's link and VLAN.")
	}
	return syscall.EHOSTUNREACH, ib.Because("%v cannot be resolved: no device of this daemon has that address, "+
		"and none has a link that leads there", dst).
		Hint("Use an address that rxed status lists. Another machine needs a device with link=udp or link=tap.")
}
