package cm

import (
	"net/netip"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/cm/sockaddr"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/node"
	"github.com/rxed-project/rxed/wire/roce"
)

// membership is a joined multicast group. It only hands out the group's
// address: the port joins when the library attaches a queue pair.
type membership struct {
	id     *endpoint
	handle abi.Handle
	// uid is the library's name for the membership.
	uid      uint64
	reported uint32
	// unread is the event of the join, until the program fetches it.
	unread *event
}

func (ch *channel) joinIP(call *call, cmd *abi.CMJoinIP) error {
	group, err := address(cmd.Addr[:])
	if err != nil {
		return err
	}
	return ch.join(call, &abi.CMJoin{
		Response: cmd.Response, UID: cmd.UID, ID: cmd.ID, Addr: group.Encode(), AddrSize: uint16(group.Family.Size()),
	})
}

func (ch *channel) join(call *call, cmd *abi.CMJoin) error {
	id, err := ch.findLiveID(cmd.ID)
	if err != nil {
		return err
	}
	group, err := address(cmd.Addr[:], cmd.AddrSize)
	if err != nil {
		return err
	}
	switch {
	case cmd.JoinFlags > abi.CMJoinSendOnly:
		return ib.Refuse(syscall.EINVAL, "join flags %#x are unknown", cmd.JoinFlags)
	case id.qpType != ib.UD:
		return ib.Refuse(syscall.EINVAL, "only datagram ids can join a group").Hint("Create the id with RDMA_PS_UDP.")
	case id.device == nil || id.state != bound && id.state != addressResolved:
		return id.wrongState().Hint("Join after binding a device's address, or after rdma_resolve_addr.")
	case !id.suits(id.device):
		return ib.Refuse(syscall.ENOSYS, "%s has no multicast", id.device.Name)
	case !group.IP.IsMulticast():
		return ib.Refuse(syscall.EINVAL, "%v is not a multicast address", group.IP)
	case len(ch.client.memberships.table) >= maxMemberships:
		return ib.Refuse(syscall.ENOMEM, "the process has reached the limit of %d multicast memberships",
			maxMemberships)
	}
	if group.Family == sockaddr.Inet6 && group.IP.Is6() && id.device.Port.LID == 0 {
		id.noteRisk(ib.Because("%v is an IPv6 group, which Linux's rdma_cm does not join on RoCE v2", group.IP).
			Hint("Use an IPv4 group.").WithID(ib.IDBeyondLinux))
	}
	m := &membership{id: id, uid: cmd.UID}
	m.handle, id.memberships = ch.client.memberships.add(m), append(id.memberships, m)
	e := datagramEvent(abi.CMMulticastJoin, abi.CMUDParam{
		QPNum: uint32(roce.MulticastQPN), QKey: abi.CMDatagramQKey,
		AHAttr: addressVector(id.device.Port, id.pathToGroup(group)),
	}, nil)
	e.UID, e.ID = cmd.UID, m.handle
	ch.push(&event{CMEvent: e, id: id, membership: m})
	respond(call, cmd.Response, m.handle)
	return nil
}

func (id *endpoint) pathToGroup(group sockaddr.Addr) *link.Path {
	path := &link.Path{Dst: group.IP, HopLimit: hopLimit, TrafficClass: id.trafficClass}
	path.Src, _ = id.gids()
	if id.device.Port.LID == 0 {
		return path
	}
	const firstMulticastLID = 0xc000
	path.DLID = firstMulticastLID
	if group.IP.Is4() {
		// RFC 4391 maps the low 28 bits; Linux marks the groups of rdma_cm with the signature 0x4001.
		ip := group.IP.As4()
		path.Dst = netip.AddrFrom16([16]byte{0xff, 0x12, 0x40, 0x01, 0xff, 0xff, 12: ip[0] & 0xf, ip[1], ip[2], ip[3]})
	}
	return path
}

func (ch *channel) leave(call *call, cmd *abi.CMRequest) error {
	m := ch.client.memberships.table[cmd.ID]
	switch {
	case m == nil:
		return ib.Refuse(syscall.ENOENT, "the process has no membership %d", cmd.ID)
	case m.id.channel != ch:
		return ib.Refuse(syscall.EINVAL, "membership %d belongs to another event channel", cmd.ID)
	}
	if m.unread != nil {
		ch.unlink(m.unread)
		ch.announce()
	}
	m.id.memberships = slices.DeleteFunc(m.id.memberships, func(other *membership) bool { return other == m })
	delete(ch.client.memberships.table, m.handle)
	ch.client.awaitAcks(node.AckWait{Counter: node.MulticastAcks, Addr: m.uid, Handle: m.handle, Events: m.reported})
	respond(call, cmd.Response, m.reported)
	return nil
}
