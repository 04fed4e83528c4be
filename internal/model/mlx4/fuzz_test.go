package mlx4

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/queue/mlx4ring"
)

// The steps of a fuzzed script. Each is a byte, a 16-bit place and a 32-bit value.
const (
	storeInRings = iota
	storeInWQE
	storeInRecord
	storeInUAR
	postWell
	takeSends
	takeReceives
	complete
	resize
	reset
	unmap
	numSteps

	stepSize = 7
)

// FuzzRingsAndDoorbells lets a client store anything in its rings, records and doorbells.
// The device must stay within bounds, and go on serving a queue that was left alone.
func FuzzRingsAndDoorbells(f *testing.F) {
	var tour []byte
	for step := range byte(numSteps) {
		tour = append(tour, step, 0, 4*step, 0, 0, step, 3)
	}
	for variant := range uint8(8) {
		f.Add(variant, tour)
		f.Add(variant, []byte{postWell, 0, 0, 0, 0, 0, 3, storeInWQE, 0, 0, 0, 0, 0, 0x0a, storeInWQE, 0, 4, 0, 0, 0, 4,
			storeInWQE, 0, 16, 0x80, 0, 0, 44, takeSends, 0, 0, 0, 0, 0, 0})
	}
	f.Fuzz(func(t *testing.T, variant uint8, script []byte) {
		r := newRig(t, 1<<16, nil)
		bystander := r.newQP(ib.RC, small)
		start := r.used
		want := small
		want.Inline = uint32(variant>>2&1) * 900
		q := r.newQP([]ib.QPType{ib.RC, ib.UC, ib.UD, ib.XRCInitiator}[variant&3], want)
		cq := r.newCQ(device.CQSpec{Depth: 7, Timestamps: variant&1 != 0})
		addr, _ := r.alloc(mlx4ring.SharedShape(7, 3).Size())
		recordAddr, record := r.alloc(mlx4ring.CompletionRecordSize)
		srq, err := r.CreateSRQ(device.SRQSpec{Depth: 7, SGEs: 3},
			request(abi.Mlx4CreateQueue{BufAddr: addr, DBAddr: recordAddr}))
		r.check(err)
		spare, _ := r.alloc(4096)
		whole, records := r.memory.Bytes, [][]byte{q.record, record, cq.record, cq.record[4:]}

		for ; len(script) >= stepSize; script = script[stepSize:] {
			place, value := int(binary.BigEndian.Uint16(script[1:])), script[3:stepSize]
			n := uint32(value[3])
			switch script[0] % numSteps {
			case storeInRings:
				copy(whole[start:r.used][place%int(r.used-start):], value)
			case storeInWQE:
				copy(q.sendRing[place%int(q.sends.Stride):], value)
			case storeInRecord:
				copy(records[place%len(records)], value)
			case storeInUAR:
				copy(r.uar[place%64:], value)
			case postWell:
				q.post(1 + n%16)
			case takeSends:
				drainSends(t, q)
			case takeReceives:
				drainReceives(t, q, q.receives.Count, q.receives.ReceiveSGEs())
				drainReceives(t, srq, 7, 3)
			case complete:
				cq.Push(&ib.Completion{Status: ib.Status(n % ib.NumStatuses), Solicited: place&1 != 0})
				cq.Publish()
			case resize:
				_ = cq.Resize(1+n%63, request(spare)) // may be refused
			case reset:
				q.Reset()
			case unmap:
				r.memory.Bytes = whole[:start+uint64(place)%(r.used-start)]
			}
			r.Poll()
			r.clock.Advance(r.clock.Now().Add(time.Microsecond))
		}

		bystander.post(2)
		r.uar.RingSend(q.qpn)
		r.process.Collect()
		bystander.expectSends(0, 2)
	})
}

func drainSends(t *testing.T, q *testQP) {
	if waiting, _ := q.Waiting(); waiting > q.sends.Count {
		t.Fatalf("%d sends wait in a ring of %d", waiting, q.sends.Count)
	}
	// What was found earlier may be followed by a lap of what is there now.
	for range 2*q.sends.Count + 2 {
		var s ib.SendRequest
		if !q.NextSend(&s) {
			return
		}
		if size := len(s.Inline) + len(s.SGEs)*abi.Size[abi.Mlx4Data](); size > int(q.sends.Stride) {
			t.Fatalf("a payload of %d bytes came from a slot of %d", size, q.sends.Stride)
		}
	}
	t.Fatal("a send queue that stands still never runs dry")
}

func drainReceives(t *testing.T, q transport.ReceiveQueue, depth, sges uint32) {
	for range 2*depth + 2 {
		var r ib.ReceiveRequest
		if !q.NextReceive(&r) {
			return
		}
		if len(r.SGEs) > int(sges) {
			t.Fatalf("a receive has %d SGEs, above the queue's %d", len(r.SGEs), sges)
		}
	}
	t.Fatal("a receive queue that stands still never runs dry")
}
