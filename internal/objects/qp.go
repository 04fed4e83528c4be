package objects

import (
	"cmp"
	"container/list"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/node"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

const inlineField = "max_inline_data"

// QP is a handle of a queue pair. Only an XRC target can have several.
type QP struct {
	eventSource
	*sharedQP
	uses dependencies
	// pd is nil for an XRC target. onSRQ is the QP's place in srq, if it has one.
	pd    *PD
	srq   *SRQ
	onSRQ *list.Element
}

// sharedQP joins a model's rings to the transport.
type sharedQP struct {
	transport *transport.QP
	// rings is nil for an XRC target.
	rings device.QP
	// postLimit is how many sends the provider takes.
	postLimit uint32
	handles   []*QP
	migration MigrationState
	// users counts the flows of a raw packet QP, and attachments are its MAC addresses.
	users       Counts
	attachments []steered
}

// Number returns the QP's number.
func (s *sharedQP) Number() roce.QPN { return s.transport.QPN }

// KnownNumber returns the number as the program may know it. A DC target's comes with the move to RTR.
func (s *sharedQP) KnownNumber() roce.QPN {
	if s.transport.Type == ib.DCTarget && s.transport.State() < ib.RTR {
		return 0
	}
	return s.Number()
}

// Capacities returns the sizes that the provider is told.
func (s *sharedQP) Capacities() ib.Capacities { return s.transport.Capacities }

func (s *sharedQP) schedule() { s.transport.Ring() }

func (s *sharedQP) raiseOnAll(event ib.Event) {
	for _, handle := range s.handles {
		handle.raise(event)
	}
}

// backlogged tells the client in its bell, unless its posts must wait for the daemon.
func (s *sharedQP) backlogged(backlogged bool) {
	qp, bell := s.handles[0], proto.BellReady
	if backlogged {
		bell = proto.BellBacklogged
	}
	if !qp.context.Owner.Strict() {
		qp.context.doorbells.SetState(qp.handle, bell)
	}
}

// changed keeps the rings and the client's bell in step with the QP's state.
func (s *sharedQP) changed(state ib.QPState) {
	if s.rings == nil {
		return
	}
	qp, bell := s.handles[0], proto.BellReady
	switch {
	case state == ib.Reset:
		s.rings.Reset()
		bell = proto.BellSlow
	case state < ib.RTS || qp.context.Owner.Strict():
		// Under --strict a post waits, so that its buffer is fingerprinted before the program goes on.
		bell = proto.BellSlow
	case state == ib.Error:
		bell = proto.BellFailed
	}
	qp.context.doorbells.SetState(qp.handle, bell)
}

// QPRequest describes a new queue pair.
type QPRequest struct {
	// User comes back in the QP's events.
	User uint64
	Type ib.QPType
	// Domain is the PD, or the XRCD of an XRC target.
	Domain            abi.Handle
	SendCQ, ReceiveCQ abi.Handle
	// SRQ is nil for a QP that has its own receive queue.
	SRQ        *abi.Handle
	Capacities ib.Capacities
	SignalAll  bool
	// BlockOwnMulticast keeps a UD or raw packet QP from receiving what it sends to a group.
	BlockOwnMulticast bool
}

// CreateQP makes a queue pair in the RESET state.
func (c *Context) CreateQP(r QPRequest, driver *device.DriverData) (*QP, error) {
	kind, err := c.resolveType(r.Type, driver)
	if err != nil {
		return nil, err
	}
	r.Type = kind.Type
	if r.BlockOwnMulticast && !c.Profile.BlocksOwnMulticast {
		return nil, c.Unsupported("QPs with these creation flags")
	}
	place, err := c.client.qps.vacancy(c)
	if err != nil {
		return nil, err
	}
	shared := new(sharedQP)
	config := transport.QPConfig{
		Type: r.Type, Owner: c.Owner, Port: c.Device.Ports[0], SignalAll: r.SignalAll,
		BlockOwnMulticast: r.BlockOwnMulticast, Quirks: c.Profile.Quirks, MaxMessage: c.Profile.MaxMessage,
		Checksums: c.Profile.Checksums(r.Type), Raise: shared.raiseOnAll, Changed: shared.changed, DCKey: kind.DCKey,
		Backlogged: shared.backlogged,
	}
	if config.QPN, err = c.freeNumber(r.Type); err != nil {
		return nil, err
	}
	uses, err := c.findQueues(&r, &config)
	if err != nil {
		return nil, err
	}
	if r.Type != ib.XRCTarget {
		if err := c.makeRings(r.Capacities, shared, &config, driver); err != nil {
			return nil, err
		}
	}
	shared.transport = c.engine.NewQP(config)
	if r.Type == ib.XRCTarget {
		c.client.registry.targets[shared.transport] = shared
	}
	qp := c.addQP(c.newEventSource(place, r.User), shared, uses)
	qp.join(&r)
	qp.pinRanges(memory.Ring, driver.Rings...)
	return qp, nil
}

// resolveType returns the type that a program asks for, if the device has it.
func (c *Context) resolveType(t ib.QPType, driver *device.DriverData) (kind device.DriverQP, err error) {
	kind.Type = t
	if typer, ok := c.model.(device.QPTyper); ok && t == ib.DriverDefined {
		kind, err = typer.DriverQP(driver)
	}
	if err == nil && (kind.Type.InABI() != t || !slices.Contains(c.Profile.QPTypes, kind.Type)) {
		err = c.Unsupported(kind.Type.String() + " QPs")
	}
	return kind, err
}

func (c *Context) freeNumber(t ib.QPType) (roce.QPN, error) {
	qpn, ok := c.engine.FreeNumber(func(candidate roce.QPN) (roce.QPN, bool) { return c.model.FitQPN(t, candidate) })
	if !ok {
		return 0, ib.Refuse(syscall.ENOMEM, "no QP number is left")
	}
	return qpn, nil
}

// findQueues looks up what a new QP is to use, and enters it in config.
func (c *Context) findQueues(r *QPRequest, config *transport.QPConfig) (dependencies, error) {
	if r.Type == ib.XRCTarget {
		xrcd, err := c.client.xrcds.get(c, r.Domain)
		if err != nil {
			return nil, err
		}
		config.XRC = &xrcd.shared.domain
		return dependencies{&xrcd.users}, nil
	}
	pd, pdErr := c.pd(r.Domain)
	sendCQ, err := c.client.cqs.get(c, r.SendCQ)
	if err := cmp.Or(pdErr, err); err != nil {
		return nil, err
	}
	config.Domain, config.SendCQ = &pd.domain, sendCQ.transport
	uses := dependencies{&pd.users, &sendCQ.users}
	if r.Type == ib.XRCInitiator {
		return uses, nil
	}
	receiveCQ, err := c.client.cqs.get(c, r.ReceiveCQ)
	if err != nil {
		return nil, err
	}
	config.ReceiveCQ = receiveCQ.transport
	if receiveCQ != sendCQ {
		uses = append(uses, &receiveCQ.users)
	}
	if r.SRQ == nil && r.Type == ib.DCTarget {
		return nil, ib.Refuse(syscall.EINVAL, "a DC target needs an SRQ")
	}
	if r.SRQ == nil {
		return uses, nil
	}
	srq, err := c.SRQ(*r.SRQ)
	if err != nil {
		return nil, err
	}
	if srq.transport.XRC != nil {
		return nil, ib.Refuse(syscall.EINVAL, "an XRC SRQ serves XRC targets only")
	}
	if r.Type != ib.DCInitiator { // which may name one, and receives nothing
		config.SRQ = &srq.transport
	}
	return append(uses, &srq.users), nil
}

// CheckCapacities refuses sizes that no QP of the device can have.
func (c *Context) CheckCapacities(caps ib.Capacities) error {
	p := c.Profile
	return cmp.Or(
		c.checkLimit("max_send_wr", caps.SendDepth, p.MaxSendDepth),
		c.checkLimit("max_recv_wr", caps.ReceiveDepth, p.MaxReceiveDepth),
		c.checkLimit("max_send_sge", caps.SendSGEs, p.MaxSendSGEs),
		c.checkLimit("max_recv_sge", caps.ReceiveSGEs, p.MaxReceiveSGEs),
		c.checkLimit(inlineField, caps.Inline, p.MaxInline),
	)
}

func (c *Context) makeRings(
	caps ib.Capacities, shared *sharedQP, config *transport.QPConfig, driver *device.DriverData,
) error {
	spec := device.QPSpec{
		QPN: config.QPN, Type: config.Type, Capacities: caps, Schedule: shared.schedule,
		NoReceiveQueue: config.SRQ != nil || config.Type == ib.XRCInitiator || config.Type == ib.DCInitiator,
	}
	if config.Type == ib.DCTarget {
		spec.Capacities = ib.Capacities{}
	}
	if spec.NoReceiveQueue {
		spec.Capacities.ReceiveDepth, spec.Capacities.ReceiveSGEs = 0, 0
	}
	if err := c.CheckCapacities(spec.Capacities); err != nil {
		return err
	}
	rings, err := c.model.CreateQP(spec, driver)
	if err != nil {
		return err
	}
	shared.postLimit = rings.Capacities().SendDepth
	if packed, ok := rings.(device.PackedQP); ok {
		shared.postLimit = packed.PostLimit()
	}
	rings = auditQP(rings, config)
	shared.rings, config.Capacities = rings, rings.Capacities()
	if config.Type != ib.DCTarget {
		config.Sends = rings
	}
	if !spec.NoReceiveQueue {
		config.Receives = rings
	}
	return nil
}

func (c *Context) addQP(source eventSource, shared *sharedQP, uses dependencies) *QP {
	qp := &QP{eventSource: source, sharedQP: shared, uses: uses}
	shared.handles = append(shared.handles, qp)
	c.client.qps.put(qp)
	c.doorbells.AddQP(qp.handle, shared.rings)
	uses.add(KindQP, +1)
	return qp
}

// QP returns the queue pair with a handle.
func (c *Context) QP(handle abi.Handle) (*QP, error) { return c.client.qps.get(c, handle) }

// QPAttributes are what a query of a QP gives.
type QPAttributes struct {
	ib.Attributes
	Port                uint8
	Migration           MigrationState
	Draining, SignalAll bool
}

// Attributes returns the QP's present attributes.
func (qp *QP) Attributes() QPAttributes {
	t := qp.transport
	return QPAttributes{t.Query(), t.Port.Number, qp.migration, t.Draining(), t.SignalAll}
}

// QPStatus is a queue pair with what its rings hold.
type QPStatus struct {
	*transport.QP
	// WaitingSends and WaitingReceives are posted and not yet taken.
	WaitingSends, WaitingReceives uint32
}

// QPs returns the context's queue pairs.
func (c *Context) QPs() []*QP { return slices.Collect(c.client.qps.all(c)) }

// Status looks into the QP's rings. It returns false if the QP has been destroyed.
func (qp *QP) Status() (status QPStatus, exists bool) {
	if qp.context.client.qps.at(qp.handle) != qp {
		return status, false
	}
	status.QP = qp.transport
	if qp.rings != nil && qp.transport.State() != ib.Reset {
		status.WaitingSends, status.WaitingReceives = qp.rings.Waiting()
	}
	return status, true
}

// DestroyQP destroys a handle of a QP, and the QP with its last. It returns how many of its events the program
// has read.
func (c *Context) DestroyQP(handle abi.Handle) (events uint32, err error) {
	qp, err := c.QP(handle)
	if err != nil {
		return 0, err
	}
	if groups := qp.transport.Groups() + len(qp.attachments); groups > 0 {
		return 0, inUse("QP", plural(groups, "multicast group"))
	}
	if err := qp.users.refuseIfAny("QP"); err != nil {
		return 0, err
	}
	qp.destroy()
	return qp.withdrawEvents(node.QPAcks), nil
}

func (qp *QP) destroy() {
	c := qp.context
	if len(qp.handles) == 1 {
		if run := c.Owner.Run; run != nil {
			addTraffic(run.TrafficOn(c.Device.FullName()), qp.transport)
		}
		for _, attachment := range qp.attachments {
			attachment.remove()
		}
		qp.transport.Close(c.client.process.Exited())
		delete(c.client.registry.targets, qp.transport)
		delete(c.client.registry.awaitingCM, qp.transport)
		if qp.rings != nil {
			qp.rings.Close()
		}
	}
	qp.handles = slices.DeleteFunc(qp.handles, func(other *QP) bool { return other == qp })
	if len(qp.handles) > 0 {
		qp.transport.Owner = qp.handles[0].context.Owner
	}
	qp.uses.add(KindQP, -1)
	if qp.srq != nil {
		qp.srq.qps.Remove(qp.onSRQ)
	}
	c.doorbells.RemoveQP(qp.handle)
	c.client.qps.remove(qp)
}
