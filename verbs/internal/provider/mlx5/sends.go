package mlx5

import (
	"math/bits"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/entries/mlx5entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/mlx4ring"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
	"github.com/rxed-project/rxed/verbs/internal/provider/connectx"
	"github.com/rxed-project/rxed/wire/roce"
)

// maxInline is what every type of QP can take.
const maxInline = mlx5entry.MaxSendSize - mlx5entry.BindSize - mlx5entry.InlineHeader

// sendQueue is a ring of blocks, of which each WQE takes as many as it needs. It follows the receive queue.
type sendQueue struct {
	connectx.WorkQueue
	format       mlx5entry.SendFormat
	blocks       mlx4ring.Shape
	ring, record []byte
	register     []byte
	// requests has an entry for each, since CQEs count blocks, and show an invalidation as a bind.
	// Its length is a power of two.
	requests []request
	// staged and committed count blocks.
	staged, committed uint32
	// wqe is where each is put together, since it may wrap around the ring's end.
	wqe     [mlx5entry.MaxSendSize]byte
	scratch ib.SendRequest
}

type request struct {
	firstBlock uint16
	opcode     ib.Opcode
}

// NewSends sets aside as much for each send as libmlx5 does, so that a QP which fits here also fits there.
func (g *generation) NewSends(spec *provider.QPSpec) (connectx.Sends, ib.Capacities, error) {
	want, headers := spec.Capacities, uint32(mlx5entry.BindSize)
	if spec.Type == ib.UD {
		headers = uint32(mlx5entry.Unit + mlx5entry.DestinationSize(ib.UD))
	}
	each := mlx5entry.Blocks(int(headers + max(want.SendSGEs*mlx5entry.Unit, mlx5entry.InlineHeader+want.Inline)))
	if limit := g.maxBlocks / each; want.SendDepth > limit {
		return nil, ib.Capacities{}, channel.Refuse(syscall.EINVAL,
			"the send queue holds %d requests with these SGEs and inline bytes, not %d", limit, want.SendDepth)
	}
	q := &sendQueue{
		format:   mlx5entry.SendFormat{Type: spec.Type, InfiniBand: g.InfiniBand},
		blocks:   mlx4ring.Shape{Count: 1 << bits.Len32(want.SendDepth*each-1), Stride: abi.Mlx5Block},
		register: g.UAR[mlx5entry.RegistersOffset:],
	}
	got := ib.Capacities{
		SendDepth: q.blocks.Count / each, SendSGEs: want.SendSGEs,
		Inline: min(each*abi.Mlx5Block-headers-mlx5entry.InlineHeader, maxInline),
	}
	q.requests = make([]request, q.Init(got.SendDepth))
	return q, got, nil
}

func (q *sendQueue) Layout(receives mlx4ring.Shape) (size, receiveOffset int) {
	return receives.Size() + q.blocks.Size(), 0
}

func (q *sendQueue) CreateQP(at connectx.Placement, receives mlx4ring.Shape) []byte {
	return abi.Bytes(&abi.Mlx5CreateQP{
		BufAddr: at.Buffer, DBAddr: at.Record, SQWQECount: q.blocks.Count,
		RQWQECount: receives.Count, RQWQEShift: uint32(bits.Len32(receives.Stride >> 1)),
	})
}

func (q *sendQueue) Start(buffer, record []byte, receives mlx4ring.Shape, qpn roce.QPN) {
	q.ring, q.record = buffer[receives.Size():][:q.blocks.Size()], record[mlx5entry.SendCountOffset:]
	q.format.QPN = qpn
}

func (q *sendQueue) request(index uint32) *request {
	return &q.requests[index&uint32(len(q.requests)-1)]
}

func (q *sendQueue) Stage(s *provider.Send) error {
	if err := connectx.CheckLength(s); err != nil {
		return err
	}
	index, ok := q.Reserve(s.ID)
	if !ok {
		return provider.ErrQueueFull
	}
	*q.request(index) = request{uint16(q.staged), s.Opcode}
	wqe := q.encode(s)
	fitted := copy(q.ring[q.staged&(q.blocks.Count-1)*abi.Mlx5Block:], wqe)
	copy(q.ring, wqe[fitted:])
	q.staged += mlx5entry.Blocks(len(wqe))
	return nil
}

func (q *sendQueue) encode(s *provider.Send) []byte {
	r := &q.scratch
	r.Clear()
	r.Opcode, r.SGEs, r.Inline = s.Opcode, s.SGEs, s.Inline
	r.Signaled, r.Solicited = s.Flags&abi.SendSignaled != 0, s.Flags&abi.SendSolicited != 0
	r.Fence, r.Immediate, r.Invalidate = s.Flags&abi.SendFence != 0, s.Immediate, s.Invalidate
	r.RemoteAddr, r.RKey, r.SwapAdd, r.Compare, r.SRQ = s.RemoteAddr, s.RKey, s.SwapAdd, s.Compare, s.SRQ
	if to := &s.Datagram; q.format.Type == ib.UD {
		detail := r.More()
		detail.Address, detail.DestQP, detail.QKey = to.Address, to.QPN, to.QKey
	} else if b := &s.Bind; s.Opcode == ib.BindWindow {
		r.More().Bind = ib.Bind{NewKey: b.NewKey, Region: b.Region, Addr: b.Addr, Length: b.Length, Access: b.Access}
	}
	size := q.format.Put(q.wqe[:], q.staged, r)
	r.SGEs, r.Inline = nil, nil // which are the caller's
	return q.wqe[:size]
}

func (q *sendQueue) Commit() error {
	q.Publish()
	q.committed = q.staged
	mlx4ring.PutPosted(q.record, q.committed)
	ring(q.register, [8]byte(q.wqe[:]))
	return nil
}

func (q *sendQueue) Abort() {
	q.WorkQueue.Abort()
	q.staged = q.committed
}

func (q *sendQueue) Finish(cqe *connectx.CQE) (id uint64, ok bool) {
	first, end := q.Unfinished()
	for index := first; index != end; index++ {
		if r := q.request(index); r.firstBlock == cqe.Index {
			cqe.Opcode = r.opcode
			return q.Retire(index - first)
		}
	}
	return 0, false
}

func (q *sendQueue) Reset() {
	q.Rewind()
	q.staged, q.committed = 0, 0
	mlx4ring.PutPosted(q.record, 0)
}
