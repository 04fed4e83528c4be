package mlx5

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/entries/mlx5entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/transport"
)

// The steps of a fuzzed script. Each is a byte, a 16-bit place and a 32-bit value.
const (
	postWell = iota
	storeInRings
	storeInWQE
	storeInRecord
	storeInUAR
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
	for variant := range uint8(4) {
		f.Add(variant, tour)
		f.Add(variant, []byte{postWell, 0, 200, 0, 0, 0, 0, storeInWQE, 0, 0, 0, 0, 0, abi.Mlx5OpUMR, takeSends, 20: 0})
	}
	f.Fuzz(func(t *testing.T, variant uint8, script []byte) {
		r := newRig(t)
		bystander := r.newQP(ib.RC)
		start := r.used
		q := r.newQP([]ib.QPType{ib.RC, ib.UD, ib.XRCInitiator, ib.DCInitiator}[variant&3])
		q.format.InfiniBand = variant&4 != 0
		cq := r.newCQ(device.CQSpec{Depth: 7, IgnoreOverrun: variant&8 != 0})
		addr, _ := r.alloc(8 * 64)
		recordAddr, record := r.alloc(mlx5entry.RecordSize)
		srq, err := r.CreateSRQ(device.SRQSpec{Depth: 7, SGEs: 3},
			request(abi.Mlx5CreateSRQ{BufAddr: addr, DBAddr: recordAddr}))
		r.check(err)
		spare, _ := r.alloc(4096)
		whole, records := r.memory.Bytes, [][]byte{q.counts, q.counts[4:], record, cq.record, cq.record[4:]}
		doorbells := [][]byte{r.uar[abi.Mlx5CQDoorbell+4:], r.uar[mlx5entry.RegistersOffset+4:]}

		for ; len(script) >= stepSize; script = script[stepSize:] {
			place, value := int(binary.BigEndian.Uint16(script[1:])), script[3:stepSize]
			n := uint32(value[3])
			switch script[0] % numSteps {
			case postWell:
				q.post(make([]byte, place%900))
			case storeInRings:
				copy(whole[start:r.used][place%int(r.used-start):], value)
			case storeInWQE:
				copy(q.ring[place%mlx5entry.BindSize:], value)
			case storeInRecord:
				copy(records[place%len(records)], value)
			case storeInUAR:
				copy(doorbells[place%len(doorbells)], value)
			case takeSends:
				drainSends(t, q)
			case takeReceives:
				drainReceives(t, q, testReceives, testStride/mlx5entry.Unit)
				drainReceives(t, srq, 7, 3)
			case complete:
				cq.Push(&ib.Completion{QPN: q.format.QPN, Status: ib.Status(n % ib.NumStatuses), Receive: place&1 != 0})
				cq.Publish()
			case resize:
				_ = cq.Resize(1+n%63, request(abi.Mlx5ResizeCQ{BufAddr: spare, CQESize: 64})) // may be refused
			case reset:
				q.Reset()
			case unmap:
				r.memory.Bytes = whole[:start+uint64(place)%(r.used-start)]
			}
			r.Poll()
			r.time.Advance(r.time.Now().Add(time.Microsecond))
		}

		bystander.post([]byte("intact"))
		q.announce(q.posted)
		binary.BigEndian.PutUint32(doorbells[1], uint32(q.format.QPN)<<8|1)
		r.process.Collect()
		if got := bystander.take(); string(got.Inline) != "intact" {
			t.Fatalf("the bystander got %+v", got)
		}
	})
}

func drainSends(t *testing.T, q *testQP) {
	if waiting, _ := q.Waiting(); waiting > testBlocks {
		t.Fatalf("%d sends wait in a ring of %d blocks", waiting, testBlocks)
	}
	// What was found earlier may be followed by a lap of what is there now.
	for range 2*testBlocks + 2 {
		var s ib.SendRequest
		if !q.NextSend(&s) {
			return
		}
		if size := len(s.Inline) + len(s.SGEs)*mlx5entry.Unit; size > mlx5entry.MaxSendSize {
			t.Fatalf("a WQE had a payload of %d bytes", size)
		}
	}
	t.Fatal("a send queue that stands still never runs dry")
}

func drainReceives(t *testing.T, q transport.ReceiveQueue, depth, sges int) {
	for range 2*depth + 2 {
		var r ib.ReceiveRequest
		if !q.NextReceive(&r) {
			return
		}
		if len(r.SGEs) > sges {
			t.Fatalf("a receive has %d SGEs, above the queue's %d", len(r.SGEs), sges)
		}
	}
	t.Fatal("a receive queue that stands still never runs dry")
}
