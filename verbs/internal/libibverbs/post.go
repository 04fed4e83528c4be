//go:build libibverbs && cgo && linux

package libibverbs

// #include "calls.h"
import "C"

import (
	"encoding/binary"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
)

// scatterLists is room for the SGEs of each request of a batch.
type scatterLists struct {
	sges []C.struct_ibv_sge
	each uint32
}

// newScatterLists gives each request at least one SGE, since erdma reads the first of an empty list.
func newScatterLists(depth, each uint32) scatterLists {
	return scatterLists{array[C.struct_ibv_sge](depth * max(each, 1)), max(each, 1)}
}

func (l scatterLists) put(request uint32, sges []provider.SGE) (first *C.struct_ibv_sge, count C.int) {
	list := l.sges[request*l.each:][:l.each]
	list[0] = C.struct_ibv_sge{}
	for i, sge := range sges {
		list[i] = C.struct_ibv_sge{
			addr: C.uint64_t(sge.Addr), length: C.uint32_t(sge.Length), lkey: C.uint32_t(sge.Key),
		}
	}
	return &list[0], C.int(len(sges))
}

// postError explains why a provider refused a request that package verbs had let through.
func postError(result C.struct_posted, batch uint32) error {
	if result.error == 0 {
		return nil
	}
	errno := syscall.Errno(max(result.error, -result.error))
	why := errno.Error()
	switch {
	case uint32(result.count) == batch:
		return refusal(errno)
	case errno == syscall.EIO: // erdma's answer, where others flush the request
		errno, why = syscall.EINVAL, "it takes no work on a QP in ERR"
	case result.count == 0 && (errno == syscall.ENOMEM || result.error == -1):
		return provider.ErrQueueFull
	}
	if result.count == 0 {
		return channel.Refuse(errno, "the provider refused it: %s", why)
	}
	return channel.Refuse(errno, "the provider posted %d of %d requests, and refused the next: %s",
		result.count, batch, why)
}

type sendQueue struct {
	file   *file
	qp     *C.struct_ibv_qp
	ledger *sendLedger
	handle abi.Handle

	batch     []C.struct_send
	lists     scatterLists
	inline    []byte
	maxInline uint32
	staged    uint32
	// holding says that the batch has the file's lock.
	holding bool
}

func (f *file) newSendQueue(qp *C.struct_ibv_qp, sizes ib.Capacities) *sendQueue {
	q := &sendQueue{
		file: f, qp: qp, ledger: newSendLedger(sizes.SendDepth),
		batch: array[C.struct_send](sizes.SendDepth), lists: newScatterLists(sizes.SendDepth, sizes.SendSGEs),
		inline: array[byte](sizes.SendDepth * sizes.Inline), maxInline: sizes.Inline,
	}
	q.handle = f.add(q.ledger)
	return q
}

// renew forgets the outstanding requests.
func (q *sendQueue) renew() {
	q.file.remove(q.handle)
	q.ledger = newSendLedger(q.ledger.depth)
	q.handle = q.file.add(q.ledger)
}

func (q *sendQueue) Stage(s *provider.Send) error {
	entry, ok := q.ledger.reserve(q.staged, s.ID)
	if !ok {
		return provider.ErrQueueFull
	}
	send := &q.batch[q.staged]
	*send = C.struct_send{remote_addr: C.uint64_t(s.RemoteAddr), rkey: C.uint32_t(s.RKey), srqn: C.uint32_t(s.SRQ)}
	wr := &send.wr
	wr.wr_id, wr.opcode, wr.send_flags = C.uint64_t(newTicket(q.handle, entry)), uint32(s.Opcode), C.uint(s.Flags)
	wr.sg_list, wr.num_sge = q.lists.put(q.staged, s.SGEs)
	if s.Flags&abi.SendInline != 0 {
		room := q.inline[q.staged*q.maxInline:]
		wr.sg_list.addr, wr.sg_list.length, wr.num_sge = addressIn(&room[0]), C.uint32_t(copy(room, s.Inline)), 1
	}
	if err := q.setOperands(send, s); err != nil {
		return err
	}
	q.staged++
	return nil
}

func (q *sendQueue) setOperands(send *C.struct_send, s *provider.Send) error {
	switch s.Opcode {
	case ib.SendImmediate, ib.WriteImmediate:
		binary.BigEndian.PutUint32(abi.Bytes(&send.operand), s.Immediate)
	case ib.SendInvalidate, ib.LocalInvalidate:
		send.operand = C.uint32_t(s.Invalidate)
	case ib.CompareSwap:
		send.compare_add, send.swap = C.uint64_t(s.Compare), C.uint64_t(s.SwapAdd)
	case ib.FetchAdd:
		send.compare_add = C.uint64_t(s.SwapAdd)
	case ib.AtomicWrite:
		copy(abi.Bytes(&send.swap), s.Inline)
	case ib.Flush:
		send.length = C.uint64_t(s.Length)
		send.placement, send.selectivity = C.uint8_t(s.Placement), C.uint8_t(s.Selectivity)
	case ib.BindWindow:
		return q.setBind(send, &s.Bind)
	}
	switch q.qp.qp_type {
	case C.IBV_QPT_UD:
		return q.setDestination(send, &s.Datagram)
	case C.IBV_QPT_RAW_PACKET:
		return q.checkFrame(s.SGEs)
	}
	return nil
}

// checkFrame keeps a wrong SGE from ending the program: providers read a frame's headers at its address.
func (q *sendQueue) checkFrame(sges []provider.SGE) error {
	q.hold()
	for _, sge := range sges {
		if r := q.file.regions[sge.Key]; r == nil || !r.holdsInPlace(sge) {
			return channel.Refuse(syscall.EINVAL,
				"a frame must lie in an open region that has the addresses of its memory")
		}
	}
	return nil
}

// hold keeps the file's objects alive until the batch has ended.
func (q *sendQueue) hold() {
	if !q.holding {
		q.file.mu.RLock()
		q.holding = true
	}
}

func (q *sendQueue) setDestination(send *C.struct_send, to *provider.Datagram) error {
	q.hold()
	send.ah, _ = q.file.objects[abi.Handle(to.AH)].(*C.struct_ibv_ah)
	if send.ah == nil {
		return channel.ErrClosed
	}
	send.qpn, send.qkey = C.uint32_t(to.QPN), C.uint32_t(to.QKey)
	return nil
}

func (q *sendQueue) setBind(send *C.struct_send, b *provider.Bind) error {
	q.hold()
	send.mw, _ = q.file.objects[b.Window].(*C.struct_ibv_mw)
	switch r := q.file.regions[b.Region]; {
	case send.mw == nil:
		return channel.ErrClosed
	case r != nil:
		send.mr = r.mr
	case b.Length > 0:
		return channel.Refuse(syscall.EINVAL, "no open region has the key %#x", b.Region)
	}
	send.rkey, send.operand, send.access = C.uint32_t(b.OldKey), C.uint32_t(b.NewKey), C.uint32_t(b.Access)
	send.remote_addr, send.length = C.uint64_t(b.Addr), C.uint64_t(b.Length)
	return nil
}

func (q *sendQueue) Commit() error {
	defer q.Abort()
	// The first request may complete, and be polled, before the call returns.
	head := q.ledger.head.Load()
	q.ledger.head.Store(head + q.staged)
	result := C.post_sends(q.qp, &q.batch[0], C.int(q.staged))
	q.ledger.head.Store(head + uint32(result.count))
	return postError(result, q.staged)
}

func (q *sendQueue) Abort() {
	q.staged = 0
	if q.holding {
		q.holding = false
		q.file.mu.RUnlock()
	}
}

func (q *sendQueue) Close() {
	q.file.remove(q.handle)
	free(q.batch)
	free(q.lists.sges)
	free(q.inline)
}

// receiveQueue belongs to either a QP or an SRQ.
type receiveQueue struct {
	file   *file
	qp     *C.struct_ibv_qp
	shared *C.struct_ibv_srq
	ledger *receiveLedger
	handle abi.Handle

	batch  []C.struct_ibv_recv_wr
	lists  scatterLists
	staged uint32
}

func (f *file) newReceiveQueue(qp *C.struct_ibv_qp, shared *C.struct_ibv_srq, depth, sges uint32) *receiveQueue {
	q := &receiveQueue{file: f, qp: qp, shared: shared, ledger: new(receiveLedger), lists: scatterLists{each: sges}}
	q.handle = f.add(q.ledger)
	q.resize(depth)
	return q
}

func (q *receiveQueue) resize(depth uint32) {
	free(q.batch)
	free(q.lists.sges)
	q.batch, q.lists = array[C.struct_ibv_recv_wr](depth), newScatterLists(depth, q.lists.each)
	q.ledger.resize(depth)
}

// renew forgets the outstanding requests.
func (q *receiveQueue) renew() {
	q.file.remove(q.handle)
	q.ledger = new(receiveLedger)
	q.ledger.resize(uint32(len(q.batch)))
	q.handle = q.file.add(q.ledger)
}

func (q *receiveQueue) Stage(r *provider.Receive) error {
	entry, ok := q.ledger.reserve(r.ID)
	if !ok {
		return provider.ErrQueueFull
	}
	wr := &q.batch[q.staged]
	wr.wr_id = C.uint64_t(newTicket(q.handle, entry))
	wr.sg_list, wr.num_sge = q.lists.put(q.staged, r.SGEs)
	q.staged++
	return nil
}

func (q *receiveQueue) Commit() error {
	batch := q.staged
	result := C.post_receives(q.qp, q.shared, &q.batch[0], C.int(batch))
	q.takeBack(uint32(result.count))
	return postError(result, batch)
}

func (q *receiveQueue) Abort() { q.takeBack(0) }

// takeBack ends a batch of which the provider has posted so many requests.
func (q *receiveQueue) takeBack(posted uint32) {
	for i := posted; i < q.staged; i++ {
		q.ledger.retire(uint32(q.batch[i].wr_id))
	}
	q.staged = 0
}

func (q *receiveQueue) Close() {
	q.file.remove(q.handle)
	free(q.batch)
	free(q.lists.sges)
}
