package erdma

import (
	"encoding/binary"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/entries/erdmaentry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/erdmaring"
	"github.com/rxed-project/rxed/wire/roce"
)

// workRing is the device's end of a send or receive ring.
type workRing struct {
	nic.Prefetch
	doorbell *doorbellWord
	record   uint64
	// The blocks from next up to producer are posted and not yet taken.
	next, producer uint32
}

func (w *workRing) posted() uint32 { return w.producer - w.next }

// advance takes a doorbell's index if it is ahead. It can be behind, if the record was read before the doorbell rang.
func (w *workRing) advance(value erdmaring.Doorbell) (ahead bool) {
	gain := int16(value.Producer() - uint16(w.producer))
	if gain > 0 {
		w.producer += uint32(gain)
	}
	return gain > 0
}

func (w *workRing) takeRecord(record []byte) {
	w.producer = w.next + uint32(erdmaring.Doorbell(binary.LittleEndian.Uint64(record)).Producer()-uint16(w.next))
}

func (w *workRing) readRecord(dma *nic.DMA) {
	if record, err := dma.Record(w.record, erdmaring.DoorbellSize); err == nil {
		w.takeRecord(record)
	}
}

// peek returns a copy of the next n blocks, which are posted. It fetches those after them in the same read.
func (w *workRing) peek(n uint32) ([]byte, error) {
	size := int(n * erdmaring.BlockSize)
	if len(w.From(w.next)) < size {
		if err := w.Load(w.next, w.posted()); err != nil {
			return nil, err
		}
	}
	return w.From(w.next)[:size], nil
}

func (w *workRing) discard() {
	w.next = w.producer
	w.Keep(0)
}

type queuePair struct {
	context         *context
	qpn             roce.QPN
	schedule        func()
	sends, receives workRing
	// unread says that the send record may be ahead of the producer index that is known.
	unread bool
	// outstanding counts the sends that the transport holds.
	outstanding uint32
}

func (c *context) CreateQP(spec device.QPSpec, data *device.DriverData) (device.QP, error) {
	caps := spec.Capacities
	if caps.SendDepth == 0 || caps.ReceiveDepth == 0 {
		return nil, ib.Refuse(syscall.EINVAL, "max_send_wr is %d and max_recv_wr is %d, and erdma takes no empty queue",
			caps.SendDepth, caps.ReceiveDepth).
			Hint("Ask for at least 1 of each.")
	}
	g := erdmaring.NewGeometry(caps.SendDepth, caps.ReceiveDepth)
	at, err := c.adopt(data, g.Size())
	if err != nil {
		return nil, err
	}
	q := &queuePair{context: c, qpn: spec.QPN, schedule: spec.Schedule}
	q.sends = workRing{
		Prefetch: nic.NewPrefetch(c.dma, nic.Ring{
			Base: at.BufferAddr, Count: g.SendBlocks, Stride: erdmaring.BlockSize,
		}),
		doorbell: c.sendDoorbells.join(q, c.sendPage.Bytes, c.sendType.Offset(c.entry, q.qpn)),
		record:   at.RecordAddr,
	}
	q.receives = workRing{
		Prefetch: nic.NewPrefetch(c.dma, nic.Ring{
			Base: at.BufferAddr + uint64(g.ReceiveOffset), Count: g.Receives, Stride: erdmaring.BlockSize,
		}),
		doorbell: c.receiveDoorbells.join(q, c.receivePage.Bytes, erdmaring.ReceiveOffset(q.qpn)),
		record:   at.RecordAddr + erdmaring.ReceiveRecord,
	}
	if len(c.qps) == 0 && c.shared == nil {
		c.env.Doorbells.Watch(c)
	}
	c.qps[q.qpn] = q
	data.Response = abi.Bytes(&abi.ErdmaCreateQPResp{
		QPID: uint32(q.qpn), NumSQE: g.SendBlocks, NumRQE: g.Receives, RQOffset: g.ReceiveOffset,
	})
	return q, nil
}

func (q *queuePair) Capacities() ib.Capacities {
	return ib.Capacities{
		SendDepth: q.sends.Count / erdmaring.MaxBlocks, SendSGEs: erdmaring.MaxSGEs, Inline: erdmaring.MaxInline,
		ReceiveDepth: q.receives.Count, ReceiveSGEs: 1,
	}
}

// Probe implements [doorbell.Queue]. A QP that has work left reads its own record when that runs out.
func (q *queuePair) Probe() (addr uint64, size int) {
	if q.sends.posted() > 0 {
		q.unread = true
		return 0, 0
	}
	return q.sends.record, erdmaring.DoorbellSize
}

// Probed implements [doorbell.Queue].
func (q *queuePair) Probed(record []byte) bool {
	if q.context.model.dropping() {
		return false
	}
	q.sends.takeRecord(record)
	if q.sends.posted() == 0 {
		return false
	}
	q.schedule()
	return true
}

func (q *queuePair) NextSend(r *ib.SendRequest) bool {
	s := &q.sends
	if s.posted() == 0 && q.unread && !q.context.model.dropping() {
		q.unread = false
		s.readRecord(q.context.dma)
	}
	// Only a client that reuses unfinished blocks can have more sends under way than there are blocks.
	if s.posted() == 0 || q.outstanding > s.Count {
		return false
	}
	q.outstanding++
	r.ID = uint64(uint16(s.next))
	entry, fault := q.takeSend()
	if fault != nil {
		r.Reject(ib.LocalQPError, *fault)
		return true
	}
	inline, err := erdmaentry.DecodeSend(r, entry)
	r.Inline = append(r.Inline, inline...)
	if err != nil {
		r.Reject(ib.LocalQPError, ib.Because("the send entry is malformed: %v", err))
	}
	return true
}

// takeSend takes the blocks of the next entry off the ring, or some that hold none.
func (q *queuePair) takeSend() ([]byte, *ib.Reason) {
	s := &q.sends
	// The stock provider asks only whether one block is free, so it can overshoot by the rest of an entry.
	if posted := s.posted(); posted >= s.Count+erdmaring.MaxBlocks {
		s.discard()
		return nil, because("the doorbell claims %d new blocks, and the send ring has %d", posted, s.Count)
	}
	entry, err := s.peek(1)
	if err == nil {
		header := erdmaring.HeaderOf(entry)
		blocks := header.Blocks()
		if !header.Belongs(q.qpn, uint16(s.next)) || blocks > min(s.posted(), erdmaring.MaxBlocks) {
			s.next++
			fault := ib.Because("the send ring holds no entry at that index, so something has overwritten it").
				Hint("Keep at most max_send_wr sends outstanding: " +
					"the erdma provider takes more, and then overwrites the oldest.")
			return nil, &fault
		}
		entry, err = s.peek(blocks)
		if err == nil {
			s.next += blocks
			return entry, nil
		}
	}
	s.discard()
	return nil, because("the send ring at %#x cannot be read: %v", s.Base, err)
}

func because(format string, args ...any) *ib.Reason {
	reason := ib.Because(format, args...)
	return &reason
}

// ReleaseSends frees nothing: the provider does that, when it polls a completion.
func (q *queuePair) ReleaseSends(n uint32) {
	if q.outstanding > q.sends.Count {
		q.schedule()
	}
	q.outstanding -= n
}

func (q *queuePair) NextReceive(r *ib.ReceiveRequest) bool {
	w := &q.receives
	// The doorbell costs no system call, and the record does.
	if w.posted() == 0 {
		other := q.context.takeReceiveDoorbell(w.doorbell)
		if other != nil && other != q {
			other.schedule()
		}
	}
	if w.posted() == 0 {
		w.readRecord(q.context.dma)
	}
	if w.posted() == 0 {
		return false
	}
	index := uint16(w.next)
	r.ID = uint64(index)
	if posted := w.posted(); posted > w.Count {
		w.discard()
		r.Malformed = because("the doorbell claims %d new receives, and the ring has %d", posted, w.Count)
		return true
	}
	entry, err := w.peek(1)
	w.next++
	if err != nil {
		r.Malformed = because("the receive ring at %#x cannot be read: %v", w.Base, err)
	} else if buffer, belongs := erdmaring.DecodeReceive(entry, q.qpn, index); !belongs {
		r.Malformed = because("the receive ring holds no entry at that index, so something has overwritten it")
	} else if buffer.Length > 0 {
		r.SGEs = append(r.SGEs, ib.SGE(buffer))
	}
	return true
}

// Waiting walks copies of the rings' ends, and so changes nothing.
func (q *queuePair) Waiting() (sends, receives uint32) {
	dma := q.context.dma
	s, r := q.sends, q.receives
	s.Prefetch = nic.NewPrefetch(dma, s.Ring)
	s.readRecord(dma)
	r.readRecord(dma)
	for ; s.posted() > 0 && s.posted() <= s.Count; sends++ {
		block, err := s.peek(1)
		if err != nil {
			break
		}
		s.next += min(erdmaring.HeaderOf(block).Blocks(), s.posted())
	}
	return sends, min(r.posted(), r.Count)
}

// Reset keeps the indices, as the provider does.
func (q *queuePair) Reset() {
	for _, w := range []*workRing{&q.sends, &q.receives} {
		w.readRecord(q.context.dma)
		w.discard()
	}
	q.unread, q.outstanding = false, 0
}

func (q *queuePair) Close() {
	c := q.context
	c.sendDoorbells.leave(q, q.sends.doorbell)
	c.receiveDoorbells.leave(q, q.receives.doorbell)
	delete(c.qps, q.qpn)
	if len(c.qps) == 0 && c.shared == nil {
		c.env.Doorbells.Unwatch()
	}
}
