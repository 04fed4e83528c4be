package erdma

import (
	"encoding/binary"
	"testing"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/erdmaring"
)

// FuzzRingsAndDoorbells lets a client scribble on one QP's rings and record, and on the doorbells.
// The device must stay within its limits, and serve a second QP that shares the send doorbell exactly.
func FuzzRingsAndDoorbells(f *testing.F) {
	f.Add([]byte("\x00\x60\x00\x01\x08\x00\x09\x00\x00\x0a\x00\x00"))
	f.Add([]byte("\x00\x20\x00\x02\x07\xff\x09\x00\x00\x01\x00\x00\x03\x00\x09\x09\x00\x00"))
	f.Add([]byte("\x04\x01\x80\x05\x01\x80\x0a\x00\x00\x09\x00\x00\x06\x00\x00\x00\x11\x00"))
	f.Add([]byte("\x07\x00\x00\x0a\x00\x00\x08\x03\xc0\x09\x00\x00\x07\x00\x00\x0a\x00\x00"))
	f.Fuzz(func(t *testing.T, script []byte) {
		m := newDevice(t, "entry")
		c := open(t, m)
		q, bystander, cq := c.newQP(2), c.newQP(64), c.newCQ(1)
		var (
			resume func() uint64
			posted []uint64
		)
		for script = script[:min(len(script), 3*64)]; len(script) >= 3; script = script[3:] {
			at, value := script[1], script[2]
			switch script[0] % 11 {
			case 0:
				q.post(int(at) % (erdmaring.MaxInline + 1))
			case 1:
				q.postReceive(erdmaring.SGE{Length: uint32(at)})
			case 2:
				q.block(uint16(at / erdmaring.BlockSize))[at%erdmaring.BlockSize] = value
			case 3:
				c.Memory.At(q.at.BufferAddr+uint64(q.ReceiveOffset), 64)[at%64] = value
			case 4:
				c.Memory.At(q.at.RecordAddr, erdmaring.RecordSize)[at%erdmaring.RecordSize] = value
			case 5:
				q.ringSends(binary.LittleEndian.Uint16(script[1:]))
			case 6:
				q.Reset()
			case 7:
				if resume == nil {
					resume = m.DropDoorbells()
				} else {
					resume()
					resume = nil
				}
			case 8:
				c.receivePage.Bytes[erdmaring.ReceiveOffset(q.qpn)+int(at%4)] = value
				c.armPage.Bytes[erdmaring.ArmOffset(cq.number)+int(at%8)] = value
			case 9:
				c.Poll()
				drain(t, q, cq)
			case 10:
				posted = append(posted, bystander.post(int(at)%(erdmaring.MaxInline+1)))
			}
		}
		if resume != nil {
			resume()
		}
		c.Process.Collect()
		drain(t, q, cq)
		bystander.yields(posted...)
	})
}

func drain(t *testing.T, q *testQP, cq *testCQ) {
	if sends, receives := q.Waiting(); sends > q.SendBlocks || receives > q.Receives {
		t.Fatalf("%d sends and %d receives are waiting in %+v", sends, receives, q.Geometry)
	}
	taken := q.serve()
	// One lot comes from the doorbell, and one from the record.
	if len(taken) > 2*int(q.SendBlocks+erdmaring.MaxBlocks) {
		t.Fatalf("%d blocks gave %d sends", q.SendBlocks, len(taken))
	}
	for _, r := range taken {
		if len(r.SGEs) > erdmaring.MaxSGEs || len(r.Inline) > erdmaring.MaxInline {
			t.Fatalf("a send passes the limits: %+v", r)
		}
		cq.complete(ib.Completion{ID: r.ID, Opcode: r.Opcode})
	}
	for n := uint32(0); q.NextReceive(&ib.ReceiveRequest{}); n++ {
		if n > 2*q.Receives {
			t.Fatalf("%d entries gave %d receives", q.Receives, n)
		}
	}
}
