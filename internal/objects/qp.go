package objects

import (
	"container/list"
	"slices"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/node"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

// QP is a handle of a queue pair. Only an XRC target can have several.
type QP struct {
	eventSource
	*sharedQP
	qpParts
	// onSRQ is the QP's place in its SRQ's list.
	onSRQ *list.Element
}

// qpParts is the objects that a handle of a QP uses.
type qpParts struct {
	uses dependencies
	// pd is nil for an XRC target, and srq unless the QP receives from one.
	pd  *PD
	srq *SRQ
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
