// Package transport runs the RC, UC, UD and XRC services for every device model.
// It takes work, packets and the time, and yields packets and completions; it
// owns no socket and reads no clock. Everything in it runs on the event loop.
package transport

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// MaxMessage is the length of the longest message that the specification allows.
	MaxMessage = 1 << 31

	// A turn ends after sliceBytes of payload or burstPackets packets, which keeps its data in the processor's cache.
	sliceBytes   = 256 << 10
	burstPackets = 128
	// freshTurns is how many newly woken QPs are served for each turn of a busy one.
	freshTurns = 16
	// serveTurns bounds the work done for one QP ahead of a command.
	serveTurns = 16
)

// Engine is the transport of one daemon.
type Engine struct {
	// Management, if set, takes the datagrams for QP 1.
	Management func(via *link.Port, path *link.Path, packet *roce.Packet)
	// TimeScale, if set, says how many times faster an owner's time-outs pass.
	TimeScale func(*ib.Owner) float64
	// Intercept, if set, may fail a send request with a status before it starts.
	Intercept func(*QP, *ib.SendRequest) ib.Status

	clock  *clock.Clock
	fabric *link.Fabric
	report ib.Reporter
	random *rand.Rand

	qps     map[roce.QPN]*QP
	srqs    map[roce.SRQN]*SRQ
	numbers numbers
	keys    keyTable
	groups  map[group][]*QP
	members map[group]int
	pacers  []*pacer
	audits  map[*ib.Owner]*audit

	// QPs that were idle go before those with a backlog, so that a ping-pong does not wait behind bulk transfers.
	fresh, backlog fifo[*QP]
	answering      fifo[*QP]
	unpublished    []*CQ
	failed         failedQPs

	burst     burst
	landing   landing
	spareWork *work
	// completion and word are scratch, which keeps what is passed to rings and memory off the heap.
	completion ib.Completion
	word       [atomicSize]byte
	// headers holds the network headers of datagrams until they have landed.
	headers []byte
	// sealed holds a send buffer while it is fingerprinted.
	sealed []byte
}

// NewEngine returns the transport of a fabric. Keys and QP numbers follow from the seed.
func NewEngine(c *clock.Clock, fabric *link.Fabric, report ib.Reporter, seed [32]byte) *Engine {
	e := &Engine{
		clock: c, fabric: fabric, report: report, random: rand.New(rand.NewChaCha8(seed)),
		qps: map[roce.QPN]*QP{}, srqs: map[roce.SRQN]*SRQ{},
		groups: map[group][]*QP{}, members: map[group]int{}, audits: map[*ib.Owner]*audit{},
	}
	e.numbers = newNumbers(e.random.Uint32())
	e.keys = keyTable{live: map[uint32]*Region{}}
	e.failed.timer = c.NewTimer(e.pollFailed)
	e.burst.stage = make([]byte, 0, sliceBytes+ib.MTU4096.Bytes())
	fabric.Receiver = e
	return e
}

// Lookup returns a QP by its number, or nil.
func (e *Engine) Lookup(qpn roce.QPN) *QP { return e.qps[qpn] }

// QPs returns all QPs in the order of their numbers.
func (e *Engine) QPs() []*QP {
	return slices.SortedFunc(maps.Values(e.qps), func(a, b *QP) int { return cmp.Compare(a.QPN, b.QPN) })
}

// Locate implements [link.Receiver].
func (e *Engine) Locate(qpn roce.QPN) (*ib.Owner, *link.Port) {
	if qp := e.qps[qpn]; qp != nil {
		return qp.Owner, qp.Port
	}
	return nil, nil
}

// Scale shortens a time-out by the owner's time scale.
func (e *Engine) Scale(owner *ib.Owner, d time.Duration) time.Duration {
	if e.TimeScale == nil {
		return d
	}
	if scale := e.TimeScale(owner); scale > 0 {
		return time.Duration(float64(d) / scale)
	}
	return d
}

// Work gives a few QPs a turn, and reports whether there was anything to do.
func (e *Engine) Work() bool {
	found := e.answering.len() > 0 || len(e.unpublished) > 0
	e.Settle()
	for _, p := range e.pacers {
		p.admit()
	}
	found = found || !e.Idle()
	for range min(e.fresh.len(), freshTurns) {
		e.takeTurn(e.fresh.pop())
	}
	if e.backlog.len() > 0 {
		e.takeTurn(e.backlog.pop())
	}
	return found
}

// Idle reports whether no QP is waiting for a turn.
func (e *Engine) Idle() bool { return e.fresh.len() == 0 && e.backlog.len() == 0 }

func (e *Engine) takeTurn(qp *QP) {
	qp.queued = false
	if qp.turn() {
		qp.enqueue(&e.backlog)
	}
	e.Settle()
}

// Settle sends the answers that received packets call for, and publishes completions.
func (e *Engine) Settle() {
	for e.answering.len() > 0 {
		qp := e.answering.pop()
		qp.responder.answering = false
		if qp.respond() {
			qp.enqueue(&e.backlog)
		}
	}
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
	for i := range e.fresh.len() {
		if qp := e.fresh.at(i); qp.Owner == owner {
			qp.Serve()
		}
	}
}

// fifo is a queue that stops allocating once it has grown.
type fifo[T any] struct {
	slots       []T
	head, count int
}

func (f *fifo[T]) len() int { return f.count }

func (f *fifo[T]) at(i int) T { return f.slots[(f.head+i)&(len(f.slots)-1)] }

func (f *fifo[T]) push(v T) {
	if f.count == len(f.slots) {
		grown := make([]T, max(2*f.count, 16))
		for i := range f.count {
			grown[i] = f.at(i)
		}
		f.slots, f.head = grown, 0
	}
	f.slots[(f.head+f.count)&(len(f.slots)-1)] = v
	f.count++
}

func (f *fifo[T]) pop() (v T) {
	v, f.slots[f.head] = f.slots[f.head], v
	f.head, f.count = (f.head+1)&(len(f.slots)-1), f.count-1
	return v
}
