package cm

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/cm/sockaddr"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/node"
	"github.com/rxed-project/rxed/wire/roce"
)

// idState is how far an id has come. Its connection has a state of its own.
type idState uint8

const (
	idle idState = iota
	bound
	listening
	addressResolved
	routeResolved
	connecting
	// removed follows the removal or the failure of the id's device.
	removed
)

func (s idState) String() string {
	return [...]string{
		"has no address yet", "is bound, with no destination", "is listening",
		"has already resolved its address, and has not called rdma_resolve_route",
		"has resolved its route, and has no connection", "already belongs to a connection", "has lost its device",
	}[s]
}

// endpoint is an rdma_cm id: the counterpart of a socket.
type endpoint struct {
	channel *channel
	handle  abi.Handle
	// serial is the id's place among all of the daemon.
	serial uint64
	// uid is the library's name for the id.
	uid    uint64
	space  abi.PortSpace
	qpType ib.QPType
	// fromGo marks an id of package verbs/cm, under the accommodation GoCMUnchanged.
	fromGo bool
	state  idState

	local, remote sockaddr.Addr
	// holds is the id's entry in the manager's bound table, if any.
	holds service
	// acceptedOn is the service of the listener that the id came from, if any.
	acceptedOn service
	// device is nil until an address other than the wildcard is chosen.
	device     *devicePort
	route      route
	connection *connection

	backlog, waiting int
	memberships      []*membership
	events           eventList
	reported         uint32

	// lastCall is where the program last resolved or connected, under --strict.
	lastCall *ib.Stack

	options
}

type options struct {
	trafficClass uint8
	reuse        bool
	// dualStack lets the IPv6 wildcard stand for IPv4 too.
	dualStack  bool
	ackTimeout *roce.Timeout
}

func (id *endpoint) manager() *Manager { return id.channel.client.m }
func (id *endpoint) owner() *ib.Owner  { return id.channel.client.owner }

func (id *endpoint) deviceName() string {
	if id.device == nil {
		return ""
	}
	return id.device.Name
}

func (id *endpoint) wrongState() *ib.Refusal {
	return ib.Refuse(syscall.EINVAL, "the id %v", id.state).WithID(ib.IDCMState)
}

func (ch *channel) findID(handle abi.Handle) (*endpoint, error) {
	id := ch.client.ids.table[handle]
	switch {
	case id == nil:
		return nil, ib.Refuse(syscall.ENOENT, "the process has no id %d", handle)
	case id.channel != ch:
		return nil, ib.Refuse(syscall.EINVAL, "id %d belongs to another event channel", handle)
	default:
		return id, nil
	}
}

// findLiveID is findID for the commands that need the id's device.
func (ch *channel) findLiveID(handle abi.Handle) (*endpoint, error) {
	id, err := ch.findID(handle)
	if err == nil && id.state == removed {
		return nil, ib.Refuse(syscall.ENXIO, "%s has been removed, or has failed", id.device.Name).Blamed(ib.Normal)
	}
	return id, err
}

func (ch *channel) findConnection(handle abi.Handle) (*connection, error) {
	id, err := ch.findLiveID(handle)
	if err != nil {
		return nil, err
	}
	if id.connection == nil {
		return nil, id.wrongState()
	}
	return id.connection, nil
}

func (ch *channel) newID(space abi.PortSpace, qpType ib.QPType) *endpoint {
	id := &endpoint{channel: ch, space: space, qpType: qpType, events: eventList{kind: ofID}}
	id.manager().everIDs++
	id.serial = id.manager().everIDs
	id.handle = ch.client.ids.add(id)
	ch.ids[id.handle] = id
	return id
}

func (ch *channel) createID(call *call, cmd *abi.CMCreateID) error {
	qpType := ib.QPType(cmd.QPType)
	switch cmd.PS {
	case abi.PortSpaceTCP:
		qpType = ib.RC
	case abi.PortSpaceUDP, abi.PortSpaceIPoIB:
		qpType = ib.UD
	case abi.PortSpaceIB:
	default:
		return ib.Refuse(syscall.EINVAL, "%#x is not a port space", cmd.PS).
			Hint("Use RDMA_PS_TCP, RDMA_PS_UDP or RDMA_PS_IB.")
	}
	if refusal := ch.client.roomForID(); refusal != nil {
		return refusal
	}
	id := ch.newID(cmd.PS, qpType)
	m := ch.client.m
	id.uid, id.fromGo = cmd.UID, cmd.PS == abi.PortSpaceTCP && cmd.QPType == 0 && m.Accommodations.GoCMUnchanged
	id.dualStack = !m.IPv6Only || id.fromGo
	respond(call, cmd.Response, id.handle)
	return nil
}

func (ch *channel) destroyID(call *call, cmd *abi.CMRequest) error {
	id, err := ch.findID(cmd.ID)
	if err != nil {
		return err
	}
	id.destroy()
	ch.client.awaitAcks(node.AckWait{Counter: node.CMIDAcks, Addr: id.uid, Handle: id.handle, Events: id.reported})
	respond(call, cmd.Response, id.reported)
	return nil
}

func (id *endpoint) destroy() {
	client := id.channel.client
	for _, e := range id.takeEvents() {
		e.discard()
	}
	for _, m := range id.memberships {
		delete(client.memberships.table, m.handle)
	}
	if id.connection != nil {
		id.connection.abandon()
	}
	id.releasePort()
	id.uncountAccepted()
	delete(id.channel.ids, id.handle)
	delete(client.ids.table, id.handle)
}

func (ch *channel) setOption(_ *call, cmd *abi.CMSetOption) error {
	id, err := ch.findLiveID(cmd.ID)
	if err != nil {
		return err
	}
	const longestOption = 4096
	if cmd.OptLen == 0 || cmd.OptLen > longestOption {
		return ib.Refuse(syscall.EINVAL, "no option has %d bytes", cmd.OptLen)
	}
	value := make([]byte, cmd.OptLen)
	if _, err := ch.client.memory.Read([]memory.Span{{Addr: cmd.OptVal, Data: value}}); err != nil {
		return ib.Refuse(syscall.EFAULT, "the value at %#x cannot be read", cmd.OptVal)
	}
	switch {
	case cmd.Level == abi.CMLevelIB && cmd.OptName == abi.CMOptionPath:
		return id.setPath(value)
	case cmd.Level == abi.CMLevelID && cmd.OptName <= abi.CMOptionAckTimeout:
		return id.setOption(cmd.OptName, value)
	}
	return ib.Refuse(syscall.ENOSYS, "level %d has no option %d", cmd.Level, cmd.OptName).Blamed(ib.Normal)
}

func (id *endpoint) setOption(name uint32, value []byte) error {
	size := wordSize
	if name == abi.CMOptionTOS || name == abi.CMOptionAckTimeout {
		size = 1
	}
	if len(value) != size {
		return ib.Refuse(syscall.EINVAL, "option %d takes %d bytes, not %d", name, size, len(value))
	}
	on := abi.Decode[uint32](value) != 0
	switch name {
	case abi.CMOptionTOS:
		id.trafficClass = value[0]
	case abi.CMOptionReuseAddr:
		if id.state != idle && (!on || id.state == listening) {
			return id.wrongState().Hint("Set RDMA_OPTION_ID_REUSEADDR before binding.")
		}
		id.reuse = on
	case abi.CMOptionAFOnly:
		if id.state != idle && id.state != bound {
			return id.wrongState().Hint("Set RDMA_OPTION_ID_AFONLY before binding.")
		}
		id.dualStack = !on
	case abi.CMOptionAckTimeout:
		if id.qpType != ib.RC && id.qpType != ib.XRCInitiator {
			return ib.Refuse(syscall.EINVAL, "%v queue pairs have no ACK time-out", id.qpType)
		}
		id.ackTimeout = new(roce.Timeout(value[0]))
	}
	return nil
}
