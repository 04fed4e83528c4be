package cm

import (
	"cmp"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// What Linux uses on RoCE.
const (
	hopLimit                    = 64
	packetLifetime roce.Timeout = 16
	flowLabelMask               = 1<<20 - 1
)

// route is the way from an id's device to its peer.
type route struct {
	path     link.Path
	mtu      ib.MTU
	lifetime roce.Timeout
}

func (ch *channel) resolveRoute(_ *call, cmd *abi.CMOrder) error {
	id, err := ch.findLiveID(cmd.ID)
	if err != nil {
		return err
	}
	if id.state != addressResolved {
		return id.wrongState().Hint("Call it once, after RDMA_CM_EVENT_ADDR_RESOLVED.")
	}
	id.planRoute()
	if down := id.downOnSubnet(); down != nil {
		reason := ib.Because("there is no route to %v: %v is down", id.remote.IP, down)
		ch.client.noteConnectError(id, reason.WithID(ib.IDCMUnresolved), peer{})
		id.raise(failure(abi.CMRouteError, syscall.ETIMEDOUT))
		return nil
	}
	id.routeFound()
	return nil
}

// downOnSubnet returns an end of an InfiniBand route that is down, or nil. There the subnet
// administrator is asked for the path. On Ethernet nobody is, and so a route cannot fail.
func (id *endpoint) downOnSubnet() *link.Port {
	path := &id.route.path
	for _, d := range id.manager().ports {
		if lid := d.Port.LID; lid != 0 && (lid == path.SLID || lid == path.DLID) && !d.Port.Up() {
			return d.Port
		}
	}
	return nil
}

func (id *endpoint) routeFound() {
	id.state = routeResolved
	id.raise(abi.CMEvent{Event: abi.CMRouteResolved})
}

func (id *endpoint) planRoute() {
	r, port := &id.route, id.device.Port
	r.mtu, r.lifetime = port.MTU(), packetLifetime
	if id.ackTimeout != nil && *id.ackTimeout > 0 {
		r.lifetime = min(*id.ackTimeout, 31) - 1
	}
	r.path.TrafficClass = id.trafficClass
	r.path.FlowLabel = cmp.Or(id.local.Flow&flowLabelMask,
		(uint32(id.local.Port)*31+uint32(id.remote.Port))&flowLabelMask)
	peers := id.manager().peers(port, r.path.Dst)
	for _, peer := range peers {
		r.mtu = min(r.mtu, peer.Port.MTU())
	}
	if port.LID == 0 {
		return
	}
	// InfiniBand ports that share an address differ in their LIDs, so take one that the listener can see.
	r.path.SLID, r.path.DLID = port.LID, port.LID
	if _, dev := id.localListener(); dev != nil {
		r.path.DLID = dev.Port.LID
	} else if len(peers) > 0 {
		r.path.DLID = peers[0].Port.LID
	}
}

func (id *endpoint) remoteService() roce.ServiceID {
	return roce.ServiceID(id.remote.Space<<16 | uint64(id.remote.Port))
}

// setPath takes the program's own path record in place of route resolution. The ends stay as resolved.
func (id *endpoint) setPath(value []byte) error {
	if id.state != addressResolved {
		return id.wrongState()
	}
	size := abi.Size[abi.PathData]()
	if len(value)%size != 0 {
		return ib.Refuse(syscall.EINVAL, "%d bytes are not a whole number of path records", len(value))
	}
	for raw := range slices.Chunk(value, size) {
		record := abi.Decode[abi.PathData](raw)
		if record.Flags != abi.PathPrimary {
			continue
		}
		mtu := ib.MTU(record.MTU &^ selectorMask)
		if mtu < ib.MTU256 || mtu > id.device.Port.MTU() {
			return ib.Refuse(syscall.EINVAL, "%s cannot use a path with MTU code %d", id.device.Name, mtu)
		}
		id.planRoute()
		r, flowAndHops := &id.route, be.Uint32(record.FlowLabelHopLimit[:])
		r.mtu, r.lifetime = mtu, min(roce.Timeout(record.PacketLifeTime&^selectorMask), 30)
		r.path.FlowLabel, r.path.HopLimit = flowAndHops>>8&flowLabelMask, cmp.Or(uint8(flowAndHops), hopLimit)
		r.path.TrafficClass, r.path.SL = record.TClass, record.QoSClassSL[1]&0xf
		id.routeFound()
		return nil
	}
	return ib.Refuse(syscall.EINVAL, "none of the path records is primary and bidirectional")
}
