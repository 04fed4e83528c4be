package mlx5

import (
	"cmp"
	"encoding/binary"
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/entries/mlx5entry"
	"github.com/rxed-project/rxed/queue/mlx4ring"
	"github.com/rxed-project/rxed/verbs/internal/provider/connectx"
)

// lastByte holds a CQE's opcode and its owner bit.
const lastByte = cqeSize - 1

type completions struct{ mlx4ring.Shape }

func (q *completions) Geometry() mlx4ring.Shape { return q.Shape }

func (q *completions) Prepare(ring []byte) {
	for index := range q.Count {
		q.Entry(ring, index)[lastByte] = abi.Mlx5CQEInvalid << mlx5entry.OpcodeShift
	}
}

func (q *completions) Read(c *connectx.CQE, ring []byte, index uint32) bool {
	slot := q.Entry(ring, index)
	var last [4]byte
	binary.NativeEndian.PutUint32(last[:], abi.At[atomic.Uint32](slot, cqeSize-len(last)).Load())
	if !mlx5entry.Ready(last[3], mlx5entry.Owner(index, q.Count)) {
		return false
	}
	got := mlx5entry.CompletionOf(slot)
	c.XRC = got.User != 0
	c.Completion = mlx4ring.Completion{
		QPN: got.QPN, Status: got.Status, VendorError: got.VendorError, Opcode: got.Opcode, Receive: got.Receive,
		Index: uint16(got.ID), Length: got.Length, Immediate: cmp.Or(got.Immediate, uint32(got.Invalidated)),
		Source: cmp.Or(got.User, uint32(got.SrcQP)), GRH: got.GRH, SL: got.SL, SLID: got.SLID, Timestamp: got.Timestamp,
	}
	return true
}

func (q *completions) Move(ring []byte, index uint32, from []byte) {
	slot := q.Entry(ring, index)
	copy(slot, from)
	slot[lastByte] = from[lastByte]&^abi.Mlx5Owner | mlx5entry.Owner(index, q.Count)
}

func (*completions) IsResizeMark(slot []byte) bool {
	return slot[lastByte]>>mlx5entry.OpcodeShift == abi.Mlx5CQEResize
}
