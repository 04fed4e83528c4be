package verbs

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
	"github.com/rxed-project/rxed/wire/roce"
)

type (
	// QPN is the number of a queue pair.
	QPN = roce.QPN
	// PSN is a packet sequence number.
	PSN = roce.PSN
	// QKey admits a datagram to a UD queue pair.
	QKey = roce.QKey
)

// MulticastQPN is the QPN to which datagrams for a group are sent.
const MulticastQPN = roce.MulticastQPN

// QPType is the transport service of a queue pair.
type QPType uint8

// The queue pair types.
const (
	RC        QPType = iota // reliable connection
	UC                      // unreliable connection: sends and writes
	UD                      // unreliable datagrams: sends of one packet
	XRCSend                 // XRC initiator, which has only a send queue
	XRCRecv                 // XRC target, from [XRCD.CreateQP]
	RawPacket               // whole Ethernet frames, which [QP.CreateFlow] steers to it
)

var qpTypes = [...]ib.QPType{
	RC: ib.RC, UC: ib.UC, UD: ib.UD, XRCSend: ib.XRCInitiator, XRCRecv: ib.XRCTarget, RawPacket: ib.RawPacket,
}

func (t QPType) connected() bool { return qpTypes[t].Connected() }

func (t QPType) String() string {
	if int(t) < len(qpTypes) {
		return qpTypes[t].String()
	}
	return fmt.Sprintf("QPType(%d)", uint8(t))
}

const (
	defaultDepth  = 128
	defaultInline = 64
)

// NoInline is the value of [QPConfig.Inline] that asks for no room for inline data, which keeps a send queue small.
const NoInline = -1

// QPConfig describes a queue pair. Only SendCQ must be set.
type QPConfig struct {
	Type QPType
	// RecvCQ is SendCQ if nil.
	SendCQ, RecvCQ *CQ
	// SRQ, if set, takes the place of the QP's own receive queue.
	SRQ *SRQ
	// SendDepth and RecvDepth bound the outstanding work requests. They are 128 if 0.
	SendDepth, RecvDepth int
	// SendSGEs and RecvSGEs bound the ranges of one work request. They are 1 if 0.
	SendSGEs, RecvSGEs int
	// Inline bounds [SendWR.Inline]. If 0, it is 64, or [DeviceInfo.MaxInline] if that is less. See also [NoInline].
	Inline int
	// QKey is what datagrams must carry to reach a UD QP.
	QKey QKey
	// Source is the GID in the QP's [Endpoint]. If zero, it is the port's first IPv4 one, failing that any.
	Source netip.Addr
	// Port is the number of the QP's port. If 0, it is the first that has Source, or else 1.
	Port int
}

// QP is a queue pair.
type QP struct {
	resource
	config   QPConfig
	endpoint Endpoint
	// state is the last one known. The device may since have moved on to an error.
	state atomic.Uint32
	// groups is guarded by the device's lock.
	groups []netip.Addr

	// rings is nil for an XRC target.
	rings    provider.QP
	sends    workQueue[provider.Send]
	receives workQueue[provider.Receive]
	// inline is room for the inline bytes of the entry being staged.
	inline []byte
}

// CreateQP creates a queue pair. A UD or raw packet one is ready for use. The others take
// receives at once, and sends after [QP.Connect].
func (pd *PD) CreateQP(config QPConfig) (*QP, error) {
	d, op := pd.device, fmt.Sprintf("create a %s QP", config.Type)
	if config.SendCQ == nil {
		return nil, failed(op, invalid("SendCQ is missing"))
	}
	qp := &QP{config: config.withDefaults(&d.info)}
	needs := []*resource{&pd.resource, &config.SendCQ.resource}
	if qp.config.RecvCQ != nil {
		needs = append(needs, &qp.config.RecvCQ.resource)
	}
	if config.SRQ != nil {
		needs = append(needs, &config.SRQ.resource)
	}
	return started(create(d, op, kindQP, qp, func() error {
		if err := d.checkQP(&qp.config); err != nil {
			return err
		}
		if err := qp.locate(); err != nil {
			return err
		}
		return qp.createRings(pd)
	}, needs...))
}

func (c QPConfig) withDefaults(info *DeviceInfo) QPConfig {
	c.SendDepth = cmp.Or(c.SendDepth, defaultDepth)
	c.SendSGEs = cmp.Or(c.SendSGEs, 1)
	c.Inline = cmp.Or(c.Inline, min(defaultInline, info.MaxInline))
	if c.Inline == NoInline {
		c.Inline = 0
	}
	c.RecvDepth = cmp.Or(c.RecvDepth, defaultDepth)
	c.RecvSGEs = cmp.Or(c.RecvSGEs, 1)
	c.RecvCQ = cmp.Or(c.RecvCQ, c.SendCQ)
	if !c.hasReceiveQueue() {
		c.RecvDepth, c.RecvSGEs = 0, 0
	}
	if c.Type == XRCSend {
		c.RecvCQ = nil
	}
	return c
}

func (c QPConfig) hasReceiveQueue() bool { return c.SRQ == nil && c.Type != XRCSend }

// checkQP leaves the exact limits to the device, but keeps sizes from wrapping on their way to it.
func (d *Device) checkQP(c *QPConfig) error {
	const most = 1 << 24
	switch {
	case !slices.Contains(d.info.QPTypes, c.Type):
		return d.lacks(c.Type.String() + " QPs")
	case c.Type == XRCRecv:
		return invalid("an XRC target belongs to no PD; use XRCD.CreateQP")
	case c.SRQ != nil && (c.Type == XRCSend || c.SRQ.cq != nil):
		return invalid("XRC QPs and SRQs are not attached to each other; each send names its SRQ")
	}
	for _, size := range []int{c.SendDepth, c.RecvDepth, c.SendSGEs, c.RecvSGEs} {
		if size < 0 || size > most {
			return invalid("%d is no valid depth or number of SGEs", size)
		}
	}
	return checkSize("Inline", c.Inline, 0, d.inlineLimit)
}

// locate fills in the endpoint, all but its QPN.
func (qp *QP) locate() error {
	qp.config.Port = qp.device.choosePort(qp.config.Port, qp.config.Source)
	port, err := qp.device.port(qp.config.Port)
	if err != nil {
		return err
	}
	source := plain(qp.config.Source)
	if !source.IsValid() {
		source = defaultSource(port.GIDs)
	} else if !slices.Contains(port.GIDs, source) {
		return notAmong(source, port.GIDs)
	}
	qp.config.Source = source
	qp.endpoint = Endpoint{
		GID: source, LID: port.LID, PSN: qp.device.host.source().RandomPSN(),
		MTU: port.MTU, MaxReads: min(defaultReads, qp.device.info.MaxReads),
	}
	return nil
}

func (qp *QP) createRings(pd *PD) (err error) {
	c := &qp.config
	spec := provider.QPSpec{Type: qpTypes[c.Type], PD: pd.number, SendCQ: c.SendCQ.ring, Capacities: ib.Capacities{
		SendDepth: uint32(c.SendDepth), SendSGEs: uint32(c.SendSGEs), Inline: uint32(c.Inline),
		ReceiveDepth: uint32(c.RecvDepth), ReceiveSGEs: uint32(c.RecvSGEs),
	}}
	request := abi.QPInit{PDHandle: pd.handle, SendCQHandle: c.SendCQ.handle}
	if c.RecvCQ != nil {
		spec.RecvCQ, request.RecvCQHandle = c.RecvCQ.ring, c.RecvCQ.handle
	}
	if c.SRQ != nil {
		spec.SRQ, request.SRQHandle, request.IsSRQ = c.SRQ.ring, c.SRQ.handle, 1
	}
	qp.rings, err = qp.device.context.CreateQP(spec, func(sizes ib.Capacities, driver channel.DriverData) (abi.CreateQPResp, error) {
		request.MaxSendWR, request.MaxSendSGE, request.MaxInlineData = sizes.SendDepth, sizes.SendSGEs, sizes.Inline
		request.MaxRecvWR, request.MaxRecvSGE = sizes.ReceiveDepth, sizes.ReceiveSGEs
		return qp.createIn(request, driver)
	})
	if err != nil {
		return err
	}
	got := qp.rings.Capacities()
	c.SendDepth, c.SendSGEs, c.Inline = int(got.SendDepth), int(got.SendSGEs), int(got.Inline)
	qp.inline = make([]byte, 0, max(got.Inline, atomicSize))
	qp.sends.init("post a send on "+qp.name, qp.rings.Sends(), got.SendSGEs)
	if c.hasReceiveQueue() {
		c.RecvDepth, c.RecvSGEs = int(got.ReceiveDepth), int(got.ReceiveSGEs)
		qp.receives.init("post a receive on "+qp.name, qp.rings.Receives(), got.ReceiveSGEs)
	}
	return nil
}

func (qp *QP) createIn(request abi.QPInit, driver channel.DriverData) (abi.CreateQPResp, error) {
	request.UserHandle, request.QPType = qp.id, uint8(qpTypes[qp.config.Type])
	made, err := ask[abi.CreateQPResp](qp.device, abi.CmdCreateQP, abi.CreateQP{QPInit: request}, driver)
	if err == nil {
		qp.numbered(made)
	}
	return made, err
}

func (qp *QP) numbered(made abi.CreateQPResp) {
	qp.created(made.QPHandle, "QP %#x", made.QPN)
	qp.endpoint.QPN = QPN(made.QPN)
}

// started takes a new QP as far as it can go without a peer.
func started(qp *QP, err error) (*QP, error) {
	if err != nil {
		return nil, err
	}
	attr, last := qp.defaults(), StateInit
	if !qp.config.Type.connected() {
		last = StateRTS
	}
	if err := qp.advance(QPAttr{}, attr, last); err != nil {
		return nil, errors.Join(err, qp.Close())
	}
	return qp, nil
}

// Number returns the QP's number.
func (qp *QP) Number() QPN { return qp.endpoint.QPN }

// Config returns the QP's configuration, with the sizes that the device granted.
func (qp *QP) Config() QPConfig { return qp.config }

// Join makes a UD QP receive the datagrams of a multicast group.
func (qp *QP) Join(group netip.Addr) error {
	group = plain(group)
	return qp.device.do(fmt.Sprintf("join %s to group %v", qp, group), func() error {
		err := qp.multicast(abi.CmdAttachMcast, group)
		if err == nil && !slices.Contains(qp.groups, group) {
			qp.groups = append(qp.groups, group)
		}
		return err
	}, &qp.resource)
}

// Leave undoes [QP.Join].
func (qp *QP) Leave(group netip.Addr) error {
	return qp.device.do(fmt.Sprintf("take %s out of group %v", qp, group),
		func() error { return qp.leave(plain(group)) }, &qp.resource)
}

func (qp *QP) leave(group netip.Addr) error {
	err := qp.multicast(abi.CmdDetachMcast, group)
	if err == nil {
		qp.groups = slices.DeleteFunc(qp.groups, func(joined netip.Addr) bool { return joined == group })
	}
	return err
}

func (qp *QP) multicast(command abi.Command, group netip.Addr) error {
	return tell(qp.device, command, abi.Multicast{GID: group.As16(), QPHandle: qp.handle, MLID: multicastLID})
}

// Close leaves the QP's groups and destroys it. Outstanding work never completes,
// and unread completions may vanish. To get them all, first move it to [StateError].
func (qp *QP) Close() error { return closeObject(qp) }

func (qp *QP) lock() func() {
	locks := []*sync.Mutex{&qp.sends.mu, &qp.receives.mu}
	for _, cq := range []*CQ{qp.config.SendCQ, qp.config.RecvCQ} {
		if cq != nil && !slices.Contains(locks, &cq.mu) {
			locks = append(locks, &cq.mu)
		}
	}
	if srq := qp.config.SRQ; srq != nil {
		locks = append(locks, &srq.receives.mu)
	}
	return lockAll(locks...)
}

func (qp *QP) destroy() error {
	for len(qp.groups) > 0 {
		if err := qp.leave(qp.groups[0]); err != nil {
			return err
		}
	}
	return destroyQueue[abi.DestroyResp](&qp.resource, abi.CmdDestroyQP)
}

func (qp *QP) release() {
	if qp.rings != nil {
		qp.rings.Close()
	}
}
