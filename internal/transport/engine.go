// Package transport runs the RC, UC, UD and XRC services for every device model, as chapter 9 of the
// InfiniBand specification defines them, DC, and raw packet QPs. It takes work requests, packets and the time, and
// yields packets and completions. It owns no socket and reads no clock, and all of it runs on the event loop.
//
// A [QP] joins parts that share its context and do not call each other:
//
//   - the requester turns send requests into packets;
//   - the completer matches responses with requests, and completes those;
//   - the retransmitter decides when to send again, and when to give up;
//   - the responder carries out the peer's requests and answers them;
//   - a controller of package congestion limits what is in flight, and its throttles answer CNPs.
//
// The [Engine] gives QPs their turns and their packets. An [Observer] watches all of it.
package transport

import (
	"math/rand/v2"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/fifo"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/transport/congestion"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// MaxMessage is the length of the longest message that the specification allows.
	MaxMessage = 1 << 31

	// freshTurns is how many newly woken QPs are served for each turn of a busy one.
	freshTurns = 16
)

// Config is what an engine is made of. All of it is required.
type Config struct {
	Clock *clock.Clock
	// Fabric must hand what it receives to [Engine.Receive].
	Fabric       *link.Fabric
	Backpressure link.Backpressure
	Observer     Observer
	// Management takes the datagrams for QP 1.
	Management func(via *link.Port, path *link.Path, packet *roce.Packet)
	// TimeScale says how many times faster an owner's time-outs pass.
	TimeScale func(*ib.Owner) float64
	// Seed decides keys and QP numbers.
	Seed           [32]byte
	Accommodations ib.Accommodations
}

// Engine is the transport of one daemon.
type Engine struct {
	shared

	qps     map[roce.QPN]*QP
	numbers numbers
	// created counts the QPs of each run.
	created fifo.History[*ib.Run, uint32]
	groups  map[group][]*QP
	members map[group]int
	// networks has an entry for each port whose QPs have sent to a network.
	networks []networkPort

	// QPs that were idle go before those with a backlog, so that a ping-pong does not wait behind bulk transfers.
	fresh, backlog fifo.Queue[*QP]
	responding     fifo.Queue[*QP]
	failed         failedQPs
	burst          burst
	dc             dcExchange
	notifications  fifo.Queue[notification]
	// notifying keeps the CNP that is being sent off the heap.
	notifying notification
	// recipients is scratch space, for those of two frames.
	recipients [2][]link.Recipient
}

// shared is what the parts of all QPs have in common. One QP runs at a time, so they share their scratch space too.
type shared struct {
	config      Config
	keys        keyTable
	srqs        map[roce.SRQN]*SRQ
	unpublished []*CQ
	// epoch counts the calls of Reconsider.
	epoch uint64

	stores storeBatch
	spare  wqePool
	// These keep what is passed to rings and memory off the heap.
	completion ib.Completion
	word       [atomicSize]byte
	wordSpan   [1]memory.Span
}

type networkPort struct {
	port       *link.Port
	congestion *congestion.Port
}

// NewEngine returns a transport with no queues.
func NewEngine(config Config) *Engine {
	random := rand.New(rand.NewChaCha8(config.Seed))
	e := &Engine{
		shared: shared{config: config, keys: newKeyTable(random), srqs: map[roce.SRQN]*SRQ{}},
		qps:    map[roce.QPN]*QP{}, numbers: newNumbers(random.Uint32()),
		groups: map[group][]*QP{}, members: map[group]int{}, dc: newDCExchange(config.Seed),
	}
	e.failed.timer = config.Clock.NewTimer(e.failed.poll)
	return e
}

// Lookup returns a QP by its number, or nil.
func (e *Engine) Lookup(qpn roce.QPN) *QP { return e.qps[qpn] }

// Locate implements [link.Receiver].
func (e *Engine) Locate(qpn roce.QPN) (*ib.Owner, *link.Port) {
	if qp := e.qps[qpn]; qp != nil {
		return qp.Owner, qp.Port
	}
	return nil, nil
}

// Scale shortens a time-out by the owner's time scale.
func (s *shared) Scale(owner *ib.Owner, d time.Duration) time.Duration {
	if scale := s.config.TimeScale(owner); scale != 1 {
		return time.Duration(float64(d) / scale)
	}
	return d
}

func (e *Engine) congestionOf(port *link.Port) *congestion.Port {
	for _, n := range e.networks {
		if n.port == port {
			return n.congestion
		}
	}
	n := networkPort{port, congestion.NewPort(e.config.Clock, port.Link)}
	e.networks = append(e.networks, n)
	return n.congestion
}

// Work gives a few QPs a turn, and reports whether there was anything to do.
func (e *Engine) Work() bool {
	found := e.config.Fabric.RunDeferred() || e.responding.Len() > 0 || len(e.unpublished) > 0 ||
		e.dc.outbox.Len() > 0 || e.notifications.Len() > 0
	e.Settle()
	for _, n := range e.networks {
		n.congestion.Admit()
	}
	found = found || e.fresh.Len() > 0 || e.backlog.Len() > 0
	for range min(e.fresh.Len(), freshTurns) {
		e.takeTurn(e.fresh.Pop())
	}
	if e.backlog.Len() > 0 {
		e.takeTurn(e.backlog.Pop())
	}
	return found
}

func (e *Engine) takeTurn(qp *QP) {
	qp.queued = false
	if qp.turn() {
		qp.enqueue(&e.backlog)
	}
	e.Settle()
}

// Settle sends the responses and CNPs that received packets call for, and publishes completions.
func (e *Engine) Settle() {
	for e.responding.Len() > 0 || e.notifications.Len() > 0 {
		if e.notifications.Len() > 0 {
			e.sendCNP()
			continue
		}
		qp := e.responding.Pop()
		qp.responding = false
		if qp.respond() {
			qp.enqueue(&e.backlog)
		}
	}
	e.dc.flush(e.config.Fabric)
	for i, cq := range e.unpublished {
		e.unpublished[i] = nil
		cq.publish()
	}
	e.unpublished = e.unpublished[:0]
}

// Serve carries out, within bounds, the work that an owner has newly posted.
// It comes before a command, because on a real device the post would.
func (e *Engine) Serve(owner *ib.Owner) {
	e.Settle()
	for i := range e.fresh.Len() {
		if qp := e.fresh.At(i); qp.Owner == owner {
			qp.Serve()
		}
	}
}

// Quiesce publishes all of an owner's completions. It comes before one of its rings is replaced or closed.
func (e *Engine) Quiesce(owner *ib.Owner) {
	e.config.Observer.Release(owner)
	e.Settle()
}

// Forget drops what is kept for a process whose queues are all closed.
func (e *Engine) Forget(owner *ib.Owner) { e.config.Observer.Forget(owner) }
