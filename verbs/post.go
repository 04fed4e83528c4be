package verbs

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs/internal/provider"
)

const (
	maxMessage = 1 << 31
	atomicSize = 8

	// The operands of a flush.
	placeGlobal, placePersistent = 1, 2
	selectWholeRegion            = 1
)

// workQueue is a ring with its lock. Requests are copied into entry, so that the caller's need not escape to the heap.
type workQueue[Entry any] struct {
	mu    sync.Mutex
	ring  provider.Queue[Entry]
	entry Entry
	// sges has the capacity of the queue's limit.
	sges []provider.SGE
	op   string
	// full is made once, because a busy program meets it all the time.
	full error
}

func (q *workQueue[Entry]) init(op string, ring provider.Queue[Entry], sges uint32) {
	q.op, q.ring, q.sges, q.full = op, ring, make([]provider.SGE, 0, sges), failed(op, ErrQueueFull)
}

// abort takes a batch back because of the request at index i.
func (q *workQueue[Entry]) abort(i, batch int, err error) error {
	q.ring.Abort()
	switch {
	case errors.Is(err, ErrQueueFull):
		return q.full
	case batch > 1:
		return failed(fmt.Sprintf("%s: request %d of %d", q.op, i+1, batch), err)
	}
	return failed(q.op, err)
}

func (q *workQueue[Entry]) commit() error {
	racePosted()
	if err := q.ring.Commit(); err != nil {
		return q.abort(0, 1, err)
	}
	return nil
}

// gather lists the ranges that are not empty, and adds them up.
func (q *workQueue[Entry]) gather(first SGE, more []SGE) (sges []provider.SGE, length uint32, err error) {
	sges, total := q.sges, uint64(first.Length)
	if first.Length > 0 {
		sges = append(sges, provider.SGE(first))
	}
	for _, sge := range more {
		if sge.Length > 0 {
			sges, total = append(sges, provider.SGE(sge)), total+uint64(sge.Length)
		}
	}
	switch {
	case len(sges) > cap(q.sges):
		return nil, 0, invalid("it has %d SGEs, and the queue takes %d", len(sges), cap(q.sges))
	case total > maxMessage:
		return nil, 0, invalid("its %d bytes are more than the 2 GiB of the longest message", total)
	}
	return sges, uint32(total), nil
}

func postReceives(q *workQueue[provider.Receive], wrs []RecvWR) error {
	for i := range wrs {
		sges, length, err := q.gather(wrs[i].Local, wrs[i].More)
		if err == nil {
			q.entry = provider.Receive{ID: wrs[i].ID, SGEs: sges, Length: length}
			err = q.ring.Stage(&q.entry)
		}
		if err != nil {
			return q.abort(i, len(wrs), err)
		}
	}
	if len(wrs) == 0 {
		return nil
	}
	return q.commit()
}

// PostRecv posts all the requests or, on an error, none. It does not allocate, and does not retain wrs.
func (qp *QP) PostRecv(wrs ...RecvWR) error {
	q := &qp.receives
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.ring == nil {
		return failed("post a receive on "+qp.name, invalid("it has no receive queue of its own; post to an SRQ"))
	}
	if err := qp.reached(StateInit); err != nil {
		return failed(q.op, err)
	}
	if err := postReceives(q, wrs); err != nil {
		return err
	}
	qp.device.file.RingIfFailed(qp.handle)
	return nil
}

// PostSend posts all the requests under one doorbell or, on an error, none. It
// does not allocate, and does not retain wrs.
func (qp *QP) PostSend(wrs ...SendWR) error {
	q := &qp.sends
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.ring == nil {
		return failed("post a send on "+qp.name, invalid("an XRC target has no send queue"))
	}
	if err := qp.reached(StateRTS); err != nil || len(wrs) == 0 {
		return failed(q.op, err)
	}
	qp.device.file.Posting(qp.handle)
	for i := range wrs {
		if err := qp.stage(&wrs[i]); err != nil {
			for j := range i {
				if wrs[j].Op == OpBind {
					wrs[j].Window.turnKey(-1)
				}
			}
			return q.abort(i, len(wrs), err)
		}
	}
	if err := q.commit(); err != nil {
		return err
	}
	return failed(q.op, qp.device.file.Ring(qp.handle))
}

// reached checks that the QP has got as far as a state. A connection manager may have moved it there.
func (qp *QP) reached(least State) error {
	if err := qp.usable(); err != nil || State(qp.state.Load()) >= least {
		return err
	}
	attributes, err := qp.query()
	if err != nil {
		return err
	}
	state := State(attributes.QPState)
	switch {
	case state == StateReset && State(qp.state.Load()) != StateReset:
		state = least // no QP goes back by itself: this is an iWARP driver that does not tell
	case state < least:
		return invalid("it is in %s and must first reach %s; call Connect", state, least)
	}
	qp.state.Store(uint32(state))
	return nil
}

func (qp *QP) stage(wr *SendWR) error {
	switch {
	case int(wr.Op) >= len(operations):
		return invalid("%s cannot be posted", wr.Op)
	case qp.device.ops&(1<<wr.Op) == 0:
		return qp.device.lacks(wr.Op.String())
	case operations[wr.Op].types&(1<<qp.config.Type) == 0:
		return invalid("a %s QP cannot do a %s", qp.config.Type, wr.Op)
	}
	if wr.Flags&Checksum != 0 || qp.config.Type == RawPacket {
		if err := qp.checkFrame(wr); err != nil {
			return err
		}
	}
	s := &qp.sends.entry
	*s = provider.Send{ID: wr.ID, Opcode: operations[wr.Op].opcode, Flags: wr.Flags.abi(), SRQ: wr.To.SRQ}
	if qp.config.Type == UD {
		if wr.To.AH == nil {
			return invalid("a datagram needs an address handle in To.AH")
		}
		if err := qp.mayUse(&wr.To.AH.resource, "address handle"); err != nil {
			return err
		}
		if port := int(wr.To.AH.dest.PortNum); port != qp.config.Port {
			return invalid("the address handle is on port %d, and the QP on port %d", port, qp.config.Port)
		}
		s.Datagram = provider.Datagram{
			Address: wr.To.AH.address(), AH: wr.To.AH.number, QPN: wr.To.QPN, QKey: wr.To.QKey,
		}
	}
	if wr.Op == OpBind {
		return qp.stageBind(wr)
	}
	if err := qp.setOperands(s, wr); err != nil {
		return err
	}
	return qp.sends.ring.Stage(s)
}

func (f SendFlags) abi() (flags uint32) {
	if f&Unsignaled == 0 {
		flags |= abi.SendSignaled
	}
	if f&Fence != 0 {
		flags |= abi.SendFence
	}
	if f&Solicited != 0 {
		flags |= abi.SendSolicited
	}
	if f&Checksum != 0 {
		flags |= abi.SendChecksum
	}
	return flags
}

func (qp *QP) mayUse(r *resource, what string) error {
	switch {
	case r.device != qp.device:
		return invalid("the %s belongs to another open device", what)
	case r.closed.Load():
		return fmt.Errorf("the %s is %w", what, ErrClosed)
	}
	return nil
}

func (qp *QP) setOperands(s *provider.Send, wr *SendWR) error {
	switch wr.Op {
	case OpSend, OpSendImm, OpSendInvalidate:
		if wr.Op == OpSendImm {
			s.Immediate = wr.Imm
		}
		s.Invalidate = wr.Invalidate
		return qp.setPayload(s, wr)
	case OpInvalidate:
		s.Invalidate = wr.Invalidate
		return nil
	case OpFlush:
		return setFlush(s, wr)
	case OpAtomicWrite:
		s.Inline, s.Length = binary.NativeEndian.AppendUint64(qp.inline[:0], wr.Value), atomicSize
	default:
		if err := qp.setPayload(s, wr); err != nil {
			return err
		}
	}
	switch wr.Op {
	case OpWriteImm:
		s.Immediate = wr.Imm
	case OpRead:
		if limit := qp.device.info.MaxReadSGEs; len(s.SGEs) > limit {
			return invalid("it has %d SGEs, and a read takes %d", len(s.SGEs), limit)
		}
	case OpCompareSwap, OpFetchAdd:
		if len(s.SGEs) != 1 || s.Length != atomicSize {
			return invalid("an atomic needs 8 bytes in Local for the old value, not %d", wr.Local.Length)
		}
		s.Compare, s.SwapAdd = wr.Compare, wr.Value
	}
	if wr.Remote.Length != 0 && uint64(s.Length) > wr.Remote.Length {
		return invalid("its %d bytes do not fit the remote buffer of %d", s.Length, wr.Remote.Length)
	}
	s.RemoteAddr, s.RKey = wr.Remote.Addr, wr.Remote.Key
	return nil
}

func (qp *QP) setPayload(s *provider.Send, wr *SendWR) (err error) {
	if s.SGEs, s.Length, err = qp.sends.gather(wr.Local, wr.More); err != nil || len(wr.Inline) == 0 {
		return err
	}
	switch {
	case wr.Op > OpWriteImm:
		return invalid("a %s cannot be inline", wr.Op)
	case s.Length > 0:
		return invalid("it has both Inline and SGEs")
	case len(wr.Inline) > qp.config.Inline:
		return invalid("it has %d inline bytes, and the queue takes %d", len(wr.Inline), qp.config.Inline)
	}
	qp.inline = append(qp.inline[:0], wr.Inline...)
	s.Inline = qp.inline
	s.Length, s.Flags = uint32(len(wr.Inline)), s.Flags|abi.SendInline
	return nil
}

func setFlush(s *provider.Send, wr *SendWR) error {
	placement := cmp.Or(wr.Access, FlushGlobal)
	switch {
	case placement&^(FlushGlobal|FlushPersistent) != 0:
		return invalid("a flush takes FlushGlobal and FlushPersistent, not %s", placement)
	case wr.Remote.Length > maxMessage:
		return invalid("a flush covers at most 2 GiB, or with no length the whole region")
	case wr.Remote.Length == 0:
		s.Selectivity = selectWholeRegion
	}
	if placement&FlushGlobal != 0 {
		s.Placement |= placeGlobal
	}
	if placement&FlushPersistent != 0 {
		s.Placement |= placePersistent
	}
	s.RemoteAddr, s.RKey, s.Length = wr.Remote.Addr, wr.Remote.Key, uint32(wr.Remote.Length)
	return nil
}

func (qp *QP) stageBind(wr *SendWR) error {
	if wr.Window == nil {
		return invalid("a bind needs a Window")
	}
	if err := qp.mayUse(&wr.Window.resource, "window"); err != nil {
		return err
	}
	s := &qp.sends.entry
	s.Bind = provider.Bind{
		Window: wr.Window.handle, Type2: wr.Window.type2, Access: ib.Access(wr.Access),
		Region: wr.Local.Key, Addr: wr.Local.Addr, Length: uint64(wr.Local.Length),
	}
	s.Bind.OldKey, s.Bind.NewKey = wr.Window.turnKey(1)
	err := qp.sends.ring.Stage(s)
	if err != nil {
		wr.Window.turnKey(-1)
	}
	return err
}
