package erdma

import (
	"fmt"
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/erdmaring"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
	"github.com/rxed-project/rxed/wire/roce"
)

// maxDepth is past every limit of the device, and keeps a request that it will refuse from taking much memory.
const maxDepth = 1 << 16

type qp struct {
	memory   *channel.Memory
	sends    sendQueue
	receives receiveQueue
	cqs      [2]*cq
}

func (c *context) CreateQP(
	spec provider.QPSpec, create func(ib.Capacities, channel.DriverData) (abi.CreateQPResp, error),
) (provider.QP, error) {
	g := erdmaring.NewGeometry(min(spec.Capacities.SendDepth, maxDepth), min(spec.Capacities.ReceiveDepth, maxDepth))
	memory, request, err := c.allocQueue(g.Size())
	if err != nil {
		return nil, err
	}
	var made abi.ErdmaCreateQPResp
	_, err = create(spec.Capacities, channel.DriverData{Request: request, Response: abi.Bytes(&made)})
	got := erdmaring.Geometry{SendBlocks: made.NumSQE, Receives: made.NumRQE, ReceiveOffset: made.RQOffset}
	if err == nil && got != g {
		err = fmt.Errorf("the device lays the rings out as %+v, not %+v", got, g)
	}
	if err != nil {
		memory.Free()
		return nil, err
	}

	qpn, record := roce.QPN(made.QPID), int(g.Size())
	q := &qp{memory: memory}
	q.sends.init(qpn, memory.Bytes[:g.SendBlocks*erdmaring.BlockSize], g.SendBlocks/erdmaring.MaxBlocks, doorbell{
		erdmaring.WordAt(memory.Bytes, record), erdmaring.WordAt(c.sendPage.Bytes, c.sendType.Offset(c.entry, qpn)),
	})
	q.receives.init(qpn, memory.Bytes[g.ReceiveOffset:record], g.Receives, doorbell{
		erdmaring.WordAt(memory.Bytes, record+erdmaring.ReceiveRecord),
		erdmaring.WordAt(c.receivePage.Bytes, erdmaring.ReceiveOffset(qpn)),
	})
	for i, owner := range []provider.CQ{spec.SendCQ, spec.RecvCQ} {
		q.cqs[i], _ = owner.(*cq)
		q.cqs[i].qps.Add(qpn, q)
	}
	return q, nil
}

func (q *qp) Capacities() ib.Capacities {
	return ib.Capacities{
		SendDepth: q.sends.depth(), SendSGEs: erdmaring.MaxSGEs, Inline: erdmaring.MaxInline,
		ReceiveDepth: q.receives.depth(), ReceiveSGEs: 1,
	}
}

func (q *qp) Sends() provider.Queue[provider.Send]       { return &q.sends }
func (q *qp) Receives() provider.Queue[provider.Receive] { return &q.receives }

// Moved frees every slot on a reset. The indices run on, as the device's do.
func (q *qp) Moved(state ib.QPState) {
	if state == ib.Reset {
		q.sends.forget()
		q.receives.forget()
	}
}

func (q *qp) Close() {
	for _, owner := range q.cqs {
		owner.qps.Remove(q.sends.qpn)
	}
	q.memory.Free()
}

// position counts requests, and the blocks that they took.
type position struct {
	requests uint32
	block    uint16
}

// request is what a completion needs of a work request.
type request struct {
	id    uint64
	block uint16
}

// workQueue is filled under the queue's lock and retired under the CQ's; posted and retired order the two.
type workQueue struct {
	qpn               roce.QPN
	blocks            []byte
	bell              doorbell
	requests          []request
	staged, committed position
	posted, retired   atomic.Uint32
}

func (w *workQueue) init(qpn roce.QPN, blocks []byte, depth uint32, bell doorbell) {
	w.qpn, w.blocks, w.requests, w.bell = qpn, blocks, make([]request, depth), bell
}

func (w *workQueue) depth() uint32 { return uint32(len(w.requests)) }

// full counts requests: the ring has room for that many of the largest size.
func (w *workQueue) full() bool { return w.staged.requests-w.retired.Load() == w.depth() }

// tail returns the ring from the next free block to its end.
func (w *workQueue) tail() []byte {
	return w.blocks[int(w.staged.block)*erdmaring.BlockSize&(len(w.blocks)-1):]
}

func (w *workQueue) advance(id uint64, blocks uint32) {
	w.requests[w.staged.requests&(w.depth()-1)] = request{id, w.staged.block}
	w.staged = position{w.staged.requests + 1, w.staged.block + uint16(blocks)}
}

func (w *workQueue) Commit() error {
	w.committed = w.staged
	w.posted.Store(w.staged.requests)
	w.bell.ring(uint64(erdmaring.NewDoorbell(w.qpn, w.staged.block)))
	return nil
}

func (w *workQueue) Abort() { w.staged = w.committed }

func (w *workQueue) forget() { w.retired.Store(w.posted.Load()) }

// retire frees the request that starts at a block, with the unsignalled ones before it.
// It finds none if the completion is a duplicate, or older than a reset.
func (w *workQueue) retire(block uint16) (id uint64, found bool) {
	for n, end := w.retired.Load(), w.posted.Load(); n != end; n++ {
		if r := w.requests[n&(w.depth()-1)]; r.block == block {
			w.retired.Store(n + 1)
			return r.id, true
		}
	}
	return 0, false
}

type sendQueue struct{ workQueue }

var opcodes = [...]erdmaring.Opcode{
	ib.Write: erdmaring.OpWrite, ib.WriteImmediate: erdmaring.OpWriteImmediate, ib.Read: erdmaring.OpRead,
	ib.Send: erdmaring.OpSend, ib.SendImmediate: erdmaring.OpSendImmediate,
	ib.SendInvalidate: erdmaring.OpSendInvalidate,
	ib.CompareSwap:    erdmaring.OpCompareSwap, ib.FetchAdd: erdmaring.OpFetchAdd,
}

func (q *sendQueue) Stage(s *provider.Send) error {
	if q.full() {
		return provider.ErrQueueFull
	}
	sges := make([]erdmaring.SGE, 0, erdmaring.MaxSGEs)
	for _, sge := range s.SGEs {
		sges = append(sges, erdmaring.SGE(sge))
	}
	send := erdmaring.Send{
		Opcode: opcodes[s.Opcode], SGEs: sges, Inline: s.Inline,
		Signaled: s.Flags&abi.SendSignaled != 0, Solicited: s.Flags&abi.SendSolicited != 0,
		Fence:      s.Flags&abi.SendFence != 0,
		RemoteAddr: s.RemoteAddr, RKey: s.RKey, Immediate: s.Immediate, Invalidate: s.Invalidate, SwapAdd: s.SwapAdd,
		Compare: s.Compare,
	}
	var entry [erdmaring.MaxBlocks * erdmaring.BlockSize]byte
	blocks := send.Encode(&entry, q.qpn, q.staged.block)
	used := entry[:blocks*erdmaring.BlockSize]
	copy(q.blocks, used[copy(q.tail(), used):])
	q.advance(s.ID, blocks)
	return nil
}

type receiveQueue struct{ workQueue }

func (q *receiveQueue) Stage(r *provider.Receive) error {
	if q.full() {
		return provider.ErrQueueFull
	}
	var buffer erdmaring.SGE
	if len(r.SGEs) > 0 {
		buffer = erdmaring.SGE(r.SGEs[0])
	}
	erdmaring.EncodeReceive(q.tail(), q.qpn, q.staged.block, buffer)
	q.advance(r.ID, 1)
	return nil
}
