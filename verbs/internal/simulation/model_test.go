package simulation_test

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/rxed-project/rxed/verbs"
)

// receiveBit tells the IDs of receives from those of sends.
const receiveBit = 1 << 63

// model is what must come of an end's requests. They take effect in order, each exactly once.
type model struct {
	// requests and receives are posted and unfinished, oldest first.
	requests                  []*request
	receives                  []uint64
	lastRequest, lastReceive  uint64
	sendsFailed, flushStarted bool
	// messages holds all that must use up a receive at the peer. received counts those that came from it.
	messages []message
	received int
	// planned is the peer's target after all that is posted, and done after all that has succeeded.
	planned, done []byte
	// unsure marks the bytes of the target that a failed request may or may not have changed.
	unsure []bool
	// poisoned says that a request with a bad key has been posted, so that no later one may take effect.
	poisoned bool
}

type request struct {
	wr verbs.SendWR
	// stores is what it leaves at offset in the peer's target, and fetches what it brings to its slot.
	offset          int
	stores, fetches []byte
	void            bool
}

type message struct {
	op     verbs.Op
	data   []byte
	length int
}

func newModel() model {
	return model{planned: make([]byte, targetSize), done: make([]byte, targetSize), unsure: make([]bool, targetSize)}
}

func slotOf(id uint64) int { return int(id%depth) * slotSize }

func (e *end) randomBytes(n int) []byte {
	data := make([]byte, n+8)
	for i := 0; i < n; i += 8 {
		binary.LittleEndian.PutUint64(data[i:], e.Uint64())
	}
	return data[:n]
}

// post posts a batch of random requests, whose last is signaled.
func (e *end) post() {
	var batch []verbs.SendWR
	for n := min(1+e.IntN(4), depth-len(e.requests)); n > 0; n-- {
		r := e.plan()
		if n > 1 && e.chance(2) {
			r.wr.Flags |= verbs.Unsignaled
		}
		e.trace("%v posts %d: %v, %d bytes at %d, flags %d", e, r.wr.ID, r.wr.Op, r.wr.Remote.Length, r.offset, r.wr.Flags)
		e.requests, batch = append(e.requests, r), append(batch, r.wr)
	}
	e.check(e.qp.PostSend(batch...))
}

func (e *end) postBadKey() {
	if len(e.requests) < depth {
		e.trace("%v posts a bad key", e)
		e.lastRequest++
		e.poisoned = true
		r := &request{void: true, wr: verbs.SendWR{ID: e.lastRequest, Op: verbs.OpWrite, Inline: []byte{1}, Remote: e.peer.target.Remote(0, 1)}}
		r.wr.Remote.Key ^= 0x55
		e.requests = append(e.requests, r)
		e.check(e.qp.PostSend(r.wr))
	}
}

// plan makes up a request, and works out what it must do.
func (e *end) plan() *request {
	e.lastRequest++
	r := &request{void: e.poisoned, wr: verbs.SendWR{ID: e.lastRequest, Op: verbs.OpSendImm, To: e.to, Imm: uint32(len(e.messages))}}
	size := e.IntN(1 + pick(e.world, 0, 64, 1024, 5000, maxMessage))
	switch e.kind {
	case verbs.RC:
		r.wr.Op = pick(e.world, verbs.OpSend, verbs.OpSendImm, verbs.OpWrite, verbs.OpWrite, verbs.OpWriteImm,
			verbs.OpRead, verbs.OpRead, verbs.OpFetchAdd, verbs.OpCompareSwap)
	case verbs.UD:
		size = min(size, 1024)
	}
	r.offset = e.IntN(targetSize - size)
	if r.wr.Op == verbs.OpFetchAdd || r.wr.Op == verbs.OpCompareSwap {
		// A few words, so that atomics meet each other.
		r.offset, size = 8*e.IntN(4), 8
	}
	r.wr.Local, r.wr.Remote = e.sendSlots.SGE(slotOf(r.wr.ID), size), e.peer.target.Remote(r.offset, size)
	before := bytes.Clone(e.planned[r.offset:][:size])
	switch r.wr.Op {
	case verbs.OpRead:
		r.fetches = before
	case verbs.OpFetchAdd, verbs.OpCompareSwap:
		e.planAtomic(r, before)
	default:
		e.planPayload(r, size)
	}
	if slices.ContainsFunc(e.requests, r.overwritesRead) {
		r.wr.Flags |= verbs.Fence
	}
	copy(e.planned[r.offset:], r.stores)
	return r
}

func (r *request) overwritesRead(earlier *request) bool {
	return earlier.wr.Op == verbs.OpRead && r.offset < earlier.offset+len(earlier.fetches) && earlier.offset < r.offset+len(r.stores)
}

func (e *end) planAtomic(r *request, before []byte) {
	word := binary.NativeEndian.Uint64(before)
	r.fetches, r.wr.Value, r.wr.Compare = before, e.Uint64(), pick(e.world, word, word+1)
	if r.wr.Op == verbs.OpFetchAdd {
		word += r.wr.Value
	} else if word == r.wr.Compare {
		word = r.wr.Value
	}
	r.stores = binary.NativeEndian.AppendUint64(nil, word)
}

func (e *end) planPayload(r *request, size int) {
	data, slot := e.randomBytes(size), slotOf(r.wr.ID)
	copy(e.sendSlots.Bytes()[slot:], data)
	switch split := e.IntN(size + 1); {
	case size <= 64 && e.chance(2):
		r.wr.Local, r.wr.Inline = verbs.SGE{}, data
	case e.chance(3):
		r.wr.Local, r.wr.More = e.sendSlots.SGE(slot, split), []verbs.SGE{e.sendSlots.SGE(slot+split, size-split)}
	}
	var arrives message
	switch r.wr.Op {
	case verbs.OpWrite:
		r.stores = data
		return
	case verbs.OpWriteImm:
		r.stores, arrives = data, message{verbs.OpRecvWriteImm, nil, size}
	case verbs.OpSendImm:
		arrives = message{verbs.OpRecvImm, data, size}
	default:
		arrives = message{verbs.OpRecv, data, size}
	}
	if !r.void {
		e.messages = append(e.messages, arrives)
	}
	// An unreliable message that finds no receive is lost.
	e.lossy = e.lossy || len(e.messages) > int(e.peer.lastReceive)
}

func (e *end) postReceives(n int) {
	for ; n > 0 && len(e.receives) < depth && !e.flushStarted; n-- {
		e.lastReceive++
		slot := slotOf(e.lastReceive)
		clear(e.receiveSlots.Bytes()[slot:][:slotSize])
		wr := verbs.RecvWR{ID: e.lastReceive | receiveBit, Local: e.receiveSlots.SGE(slot, slotSize)}
		e.receives = append(e.receives, wr.ID)
		if e.srq != nil {
			e.check(e.srq.PostRecv(wr))
		} else {
			e.check(e.qp.PostRecv(wr))
		}
	}
}

// poll holds all waiting completions against the model.
func (e *end) poll() {
	var completions [4 * depth]verbs.Completion
	for _, c := range completions[:must(e.cq.Poll(completions[:]))(e.world)] {
		e.trace("%v completes %#x: %v", e, c.ID, c.Status)
		switch {
		case c.QPN != e.qp.Number():
			e.Fatalf("%v got a completion of QP %#x", e, c.QPN)
		case c.Status != verbs.StatusSuccess && !e.doomed:
			e.Fatalf("%v failed for no reason: %v", e, c.Err())
		case c.ID&receiveBit != 0:
			e.completeReceive(c)
		default:
			e.completeSend(c)
		}
	}
}

func (e *end) completeSend(c verbs.Completion) {
	// A completion stands for the unsignaled requests before it, which have succeeded.
	for len(e.requests) > 0 && e.requests[0].wr.ID != c.ID && e.requests[0].wr.Flags&verbs.Unsignaled != 0 {
		e.succeed()
	}
	if len(e.requests) == 0 || e.requests[0].wr.ID != c.ID {
		e.Fatalf("%v completed request %d out of turn", e, c.ID)
	}
	r := e.requests[0]
	if c.Status != verbs.StatusSuccess {
		e.sendsFailed, e.requests = true, e.requests[1:]
		e.markUnsure(r)
		return
	}
	want := r.wr.Op
	if plain, ok := map[verbs.Op]verbs.Op{verbs.OpSendImm: verbs.OpSend, verbs.OpWriteImm: verbs.OpWrite}[want]; ok {
		want = plain
	}
	if c.Op != want || r.wr.Flags&verbs.Unsignaled != 0 {
		e.Fatalf("%v completed request %d, a %v with flags %d, as a %v", e, c.ID, r.wr.Op, r.wr.Flags, c.Op)
	}
	e.succeed()
}

// succeed takes the oldest request as carried out.
func (e *end) succeed() {
	r := e.requests[0]
	e.requests = e.requests[1:]
	if r.void || e.sendsFailed {
		e.Fatalf("request %d of %v succeeded after a failure", r.wr.ID, e)
	}
	if !bytes.HasPrefix(e.sendSlots.Bytes()[slotOf(r.wr.ID):], r.fetches) {
		e.Fatalf("request %d of %v, a %v, fetched the wrong bytes", r.wr.ID, e, r.wr.Op)
	}
	copy(e.done[r.offset:], r.stores)
}

func (e *end) markUnsure(r *request) {
	for i := range r.stores {
		e.unsure[r.offset+i] = e.unsure[r.offset+i] || !r.void
	}
}

func (e *end) completeReceive(c verbs.Completion) {
	if len(e.receives) == 0 || e.receives[0] != c.ID {
		e.Fatalf("%v completed receive %#x out of turn", e, c.ID)
	}
	e.receives = e.receives[1:]
	if c.Status != verbs.StatusSuccess {
		e.flushStarted = true
		return
	}
	index, header := e.received, 0
	if e.kind != verbs.RC && e.lossy {
		index = int(c.Imm)
	}
	if e.kind == verbs.UD {
		header = verbs.GRHSize
	}
	if e.flushStarted || index >= len(e.peer.messages) {
		e.Fatalf("%v received a message that it should not have", e)
	}
	e.received++
	want, slot := e.peer.messages[index], e.receiveSlots.Bytes()[slotOf(c.ID):][header:slotSize]
	if c.Op != want.op || c.Length != header+want.length || c.Op != verbs.OpRecv && int(c.Imm) != index {
		e.Fatalf("%v got %+v for message %d, a %v of %d bytes", e, c, index, want.op, want.length)
	}
	// A UC message that was cut short may have left bytes in the receive that the next one takes.
	rest := slot[len(want.data):]
	if !bytes.HasPrefix(slot, want.data) || e.kind != verbs.UC && bytes.Count(rest, []byte{0}) != len(rest) {
		e.Fatalf("%v got the wrong bytes for message %d", e, index)
	}
}

// checkTarget holds the peer's target against the requests that have succeeded.
func (e *end) checkTarget(target []byte) {
	for _, r := range e.requests { // those of a program that has died
		e.markUnsure(r)
	}
	for i := range target {
		if target[i] != e.done[i] && !e.unsure[i] {
			e.Fatalf("%v left %#x at offset %d of its peer, and should have left %#x", e, target[i], i, e.done[i])
		}
	}
}
