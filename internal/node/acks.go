package node

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"runtime"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
)

// Patience is how long a program may seem to hang before that is explained.
const Patience = 3 * time.Second

const (
	// condSize is that of a pthread_cond_t.
	condSize = 48
	// identitySize covers the two pointers that each structure starts with.
	identitySize = 16
)

// AckCounter is where one of rdma-core's structures counts acknowledged events.
// The call that destroys it waits on its condition variable until it has counted all that were read.
type AckCounter struct {
	call, ack string
	// These are offsets.
	handle, cond, count int
}

func mutexSize() int {
	if runtime.GOARCH == "arm64" {
		return 48
	}
	return 40
}

// verbsCounter describes a structure of libibverbs, which has a mutex, a condition variable and its counters in a row.
func verbsCounter(call, ack string, handle, mutex, counter int) AckCounter {
	cond := mutex + mutexSize()
	return AckCounter{call: call, ack: ack, handle: handle, cond: cond, count: cond + condSize + 4*counter}
}

// The counters. librdmacm's structures are private, and have been the same in every release of rdma-core.
var (
	CQCompletionAcks = verbsCounter("ibv_destroy_cq", "ibv_ack_cq_events", 24, 32, 0)
	CQAsyncAcks      = verbsCounter("ibv_destroy_cq", "ibv_ack_async_event", 24, 32, 1)
	QPAcks           = verbsCounter("ibv_destroy_qp", "ibv_ack_async_event", 48, 64, 0)
	SRQAcks          = verbsCounter("ibv_destroy_srq", "ibv_ack_async_event", 24, 32, 0)

	CMIDAcks = AckCounter{
		call: "rdma_destroy_id", ack: "rdma_ack_cm_event", count: 440, cond: 456, handle: 456 + condSize + mutexSize(),
	}
	MulticastAcks = AckCounter{call: "rdma_leave_multicast", ack: "rdma_ack_cm_event", count: 24, cond: 32, handle: 80}
)

// AckWait is a destroyed object whose events have to be acknowledged.
type AckWait struct {
	Counter AckCounter
	// Addr is the library's structure, which holds Handle.
	Addr   uint64
	Handle abi.Handle
	// Events is how many the program has read.
	Events uint32
	Device string
}

// look returns a copy of the structure, and how many events it lacks. It lacks none if it is not what it should be.
func (w *AckWait) look(space memory.Space) (structure []byte, missing int32) {
	at := w.Counter
	structure = make([]byte, max(at.handle+4, at.cond+condSize, at.count+4))
	_, err := space.Read([]memory.Span{{Addr: w.Addr, Data: structure}})
	if err != nil || abi.Handle(binary.NativeEndian.Uint32(structure[at.handle:])) != w.Handle {
		return nil, 0
	}
	return structure, int32(w.Events - binary.NativeEndian.Uint32(structure[at.count:]))
}

// ExplainAckWait reports the call that is destroying an object, if it still waits for an acknowledgement after a time.
func (p *Process) ExplainAckWait(w AckWait, c *clock.Clock, after time.Duration) {
	if w.Events == 0 {
		return
	}
	before, missing := w.look(p.Memory())
	if missing <= 0 {
		return
	}
	call := p.Owner.Call
	var timer *clock.Timer
	timer = c.NewTimer(func() {
		if p.exited {
			return
		}
		now, missing := w.look(p.Memory())
		if missing <= 0 || !bytes.Equal(now[:identitySize], before[:identitySize]) {
			return
		}
		// No thread waits on it: the memory holds another object by now, or a scaled time was too short for a
		// busy machine.
		if cond := w.Counter.cond; bytes.Equal(now[cond:][:condSize], before[cond:][:condSize]) {
			after = max(2*after, time.Millisecond)
			if after < 2*Patience {
				timer.Set(after)
			}
			return
		}
		reason := ib.Because("%s is stuck: it waits for %s on %d of the %d events that were read",
			w.Counter.call, w.Counter.ack, missing, w.Events).WithID(ib.IDUnackedEvent).
			Hint(fmt.Sprintf("Call %s for every event before %s.", w.Counter.ack, w.Counter.call))
		reason.Cause, reason.Sites.Call = w.Counter.call+w.Counter.ack, call
		p.table.report(ib.Finding{Severity: ib.SeverityError, Owner: p.Owner, Device: w.Device, Reason: reason})
	})
	timer.Set(after)
}
