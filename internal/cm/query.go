package cm

import (
	"encoding/binary"
	"net/netip"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/cm/sockaddr"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

var be = binary.BigEndian

// In a path record, a selector says how a value is meant.
const (
	selectorMask = 0xc0
	exactly      = 2
)

var defaultPKey = [2]byte{0xff, 0xff}

// gids returns the ends of the id's path, as far as they are known.
func (id *endpoint) gids() (src, dst netip.Addr) {
	if id.state >= addressResolved {
		return id.route.path.Src, id.route.path.Dst
	}
	if id.device != nil {
		src = id.gidFor(id.local.IP)
	}
	return src, dst
}

// paths counts the id's path records. An RNIC has none.
func (id *endpoint) paths() uint32 {
	return uint32(bit(id.state >= routeResolved && !id.device.Model.Profile().RNIC))
}

func (ch *channel) queryRoute(call *call, cmd *abi.CMRequest) error {
	id, err := ch.findLiveID(cmd.ID)
	if err != nil {
		return err
	}
	local, remote, r := id.local.Encode(), id.remote.Encode(), &id.route
	resp := abi.CMQueryRouteResp{
		SrcAddr: abi.SockaddrIP(local[:]), DstAddr: abi.SockaddrIP(remote[:]), NumPaths: id.paths(),
	}
	path := &resp.IBRoute[0]
	if resp.NumPaths > 0 {
		*path = abi.UserPath{
			Reversible: 1, NumbPath: 1, HopLimit: r.path.HopLimit, TrafficClass: r.path.TrafficClass, SL: r.path.SL,
			MTU: uint32(r.mtu), PacketLifeTime: uint8(r.lifetime),
			MTUSelector: exactly, RateSelector: exactly, PacketLifeTimeSelector: exactly,
		}
		be.PutUint16(path.DLID[:], r.path.DLID)
		be.PutUint16(path.SLID[:], r.path.SLID)
		be.PutUint32(path.FlowLabel[:], r.path.FlowLabel)
	}
	if id.device != nil {
		src, dst := id.gids()
		resp.NodeGUID, resp.PortNum = id.device.GUID, id.device.Port.Number
		path.SGID, path.DGID, path.PKey = src.As16(), dst.As16(), defaultPKey
	}
	respond(call, cmd.Response, resp)
	return nil
}

func (ch *channel) query(call *call, cmd *abi.CMRequest) error {
	id, err := ch.findLiveID(cmd.ID)
	if err != nil {
		return err
	}
	local, remote := id.local, id.remote
	switch cmd.Arg {
	case abi.CMQueryPath:
		call.respondBytes(cmd.Response, id.pathRecords())
		return nil
	case abi.CMQueryGID:
		local.Family, remote.Family = sockaddr.IB, sockaddr.IB
		local.IP, remote.IP = id.gids()
	case abi.CMQueryAddr:
	default:
		return ib.Refuse(syscall.ENOSYS, "there is no query %d", cmd.Arg).Blamed(ib.Normal)
	}
	resp := abi.CMQueryAddrResp{
		SrcAddr: local.Encode(), SrcSize: uint16(local.Family.Size()),
		DstAddr: remote.Encode(), DstSize: uint16(remote.Family.Size()),
	}
	if size := abi.Size[abi.CMQueryAddrResp](); call.room < size {
		return ib.Refuse(syscall.ENOSPC, "the response has room for %d bytes, and needs %d", call.room, size)
	}
	if id.device != nil {
		resp.NodeGUID, resp.PortNum, resp.PKey = id.device.GUID, id.device.Port.Number, uint16(roce.DefaultPKey)
	}
	respond(call, cmd.Response, resp)
	return nil
}

func (id *endpoint) pathRecords() []byte {
	header := abi.CMQueryPathResp{NumPaths: id.paths()}
	if header.NumPaths == 0 {
		return abi.Bytes(&header)
	}
	const reversible = 0x80
	r := &id.route
	record := abi.PathData{
		Flags: abi.PathPrimary, DGID: r.path.Dst.As16(), SGID: r.path.Src.As16(), TClass: r.path.TrafficClass,
		ReversibleNumPath: reversible | 1, PKey: defaultPKey, QoSClassSL: [2]byte{1: r.path.SL},
		MTU: exactly<<6 | uint8(r.mtu), Rate: exactly << 6, PacketLifeTime: exactly<<6 | uint8(r.lifetime),
	}
	be.PutUint16(record.DLID[:], r.path.DLID)
	be.PutUint16(record.SLID[:], r.path.SLID)
	be.PutUint32(record.FlowLabelHopLimit[:], r.path.FlowLabel<<8|uint32(r.path.HopLimit))
	return append(abi.Bytes(&header), abi.Bytes(&record)...)
}

// addressVector describes a path to a program. InfiniBand needs a GRH for multicast only.
func addressVector(port *link.Port, path *link.Path) abi.AHAttr {
	attr := abi.AHAttr{DLID: path.DLID, SL: path.SL, PortNum: port.Number}
	if port.LID == 0 || path.Dst.IsMulticast() {
		attr.IsGlobal = 1
		attr.GRH = abi.GlobalRoute{
			// The index of an address that has gone is invalid, and the verb that takes it says so.
			DGID: path.Dst.As16(), SGIDIndex: uint8(port.IndexOf(path.Src)),
			FlowLabel: path.FlowLabel, HopLimit: path.HopLimit, TrafficClass: path.TrafficClass,
		}
	}
	return attr
}

func (ch *channel) initQPAttr(call *call, cmd *abi.CMRequest) error {
	id, err := ch.findLiveID(cmd.ID)
	if err != nil {
		return err
	}
	if id.device == nil {
		return ib.Refuse(syscall.EINVAL, "the id has no device yet").Hint("Resolve or bind an address first.")
	}
	if cmd.Arg > uint32(ib.Error) {
		return ib.Refuse(syscall.EINVAL, "%d is not a QP state", cmd.Arg)
	}
	attr := abi.CMQPAttr{QPState: cmd.Arg, PortNum: id.device.Port.Number}
	mask := ib.AttrState | ib.AttrPKeyIndex | ib.AttrPort
	switch {
	case id.qpType == ib.UD:
		attr.QKey, mask = abi.CMDatagramQKey, mask|ib.AttrQKey
	case id.connection == nil && id.iWARPOn(id.device) && ib.QPState(cmd.Arg) == ib.RTS:
		mask = 0 // the handshake makes this move
	case id.connection == nil:
		mask |= ib.AttrAccess
	default:
		mask, err = id.connection.attributes(&attr)
		if err != nil {
			return err
		}
		if id.ackTimeout != nil && mask&ib.AttrTimeout != 0 {
			attr.Timeout = uint8(*id.ackTimeout)
		}
	}
	attr.QPAttrMask = uint32(mask)
	respond(call, cmd.Response, attr)
	return nil
}

// attributes fills in what the connection's QP needs to enter attr.QPState.
func (c *connection) attributes(attr *abi.CMQPAttr) (ib.AttrMask, error) {
	target := ib.QPState(attr.QPState)
	switch {
	case c.state > established:
		return 0, c.wrongState()
	case target == ib.Init:
		attr.QPAccessFlags = uint32(c.access())
		return ib.AttrState | ib.AttrAccess | ib.AttrPKeyIndex | ib.AttrPort, nil
	case target != ib.RTR && target != ib.RTS:
		return 0, ib.Refuse(syscall.EINVAL, "there are attributes for INIT, RTR and RTS, not for %v", target)
	case c.state == reqSent:
		return 0, c.wrongState()
	case target == ib.RTR:
		mask := ib.AttrState | ib.AttrAddress | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrReceivePSN
		attr.AHAttr, attr.PathMTU = addressVector(c.device.Port, &c.route.path), uint32(c.route.mtu)
		attr.DestQPNum, attr.RQPSN = uint32(c.peerQP.qpn), uint32(c.receivePSN)
		if c.qpType == ib.RC || c.qpType == ib.XRCTarget {
			// The RNR timer stays 0, which is 655 ms, as on Linux.
			attr.MaxDestRdAtomic, mask = c.responderResources, mask|ib.AttrMaxDestReads|ib.AttrMinRNRTimer
		}
		return mask, nil
	}
	mask := ib.AttrState | ib.AttrSendPSN
	attr.SQPSN = uint32(c.sendPSN)
	if c.qpType.Reliable() {
		attr.Timeout, mask = uint8(c.ackTimeout), mask|ib.AttrTimeout
	}
	if c.qpType == ib.RC || c.qpType == ib.XRCInitiator {
		attr.RetryCnt, attr.RNRRetry, attr.MaxRdAtomic = c.retryCount, c.rnrRetry, c.initiatorDepth
		mask |= ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads
	}
	return mask, nil
}

func (c *connection) access() ib.Access {
	profile := c.device.Model.Profile()
	if c.responderResources == 0 && !profile.RNIC {
		return ib.RemoteWrite
	}
	access := ib.RemoteWrite | ib.RemoteRead | ib.RemoteAtomic
	if profile.Caps&(abi.CapFlushGlobal|abi.CapFlushPersistent) != 0 {
		access |= ib.FlushGlobal | ib.FlushPersistent
	}
	return access
}
