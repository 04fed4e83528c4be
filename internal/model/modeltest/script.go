package modeltest

import (
	"encoding/binary"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/doorbell"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

// The steps of a fuzzed script. Each is a byte, a 16-bit place and a 32-bit value.
const (
	StoreInRings = iota
	StoreInWQE
	StoreInRecord
	StoreInUAR
	PostWell
	TakeSends
	TakeReceives
	Complete
	Resize
	Reset
	Unmap
	numSteps

	stepSize = 7
)

// The shape of the SRQ in [Queues].
const (
	SRQDepth = 7
	SRQSGEs  = 3
)

// Tours returns scripts that take every step: one stores before the first post, and one after it.
func Tours() [][]byte {
	var tour []byte
	for step := range byte(numSteps) {
		tour = append(tour, step, 0, 4*step, 0, 0, step, 3)
	}
	return [][]byte{tour, append([]byte{PostWell, 0, 0, 0, 0, 0, 3}, tour...)}
}

// Queues is the queues of a ConnectX that a script acts on.
type Queues struct {
	// Start is the offset in the client's memory from which on all that is allocated is theirs.
	Start uint64
	QPN   roce.QPN
	QP    device.QP
	SRQ   device.SRQ
	CQ    device.CQ

	// MaxWQE is the size of the longest send WQE.
	SendSlots, MaxWQE         uint32
	ReceiveDepth, ReceiveSGEs uint32

	// SendRing, Records and Doorbells are where to store. WQESpan is how much of the ring's start is aimed at.
	SendRing           []byte
	WQESpan            int
	Records, Doorbells [][]byte

	// PostWell posts valid sends, which it derives from a step's operands.
	PostWell func(place int, n uint32)
	// Resized is the driver's part of a resize of the CQ.
	Resized []byte
	Poller  doorbell.Poller
}

// Play lets the client store anything in its rings, records and doorbells. The device must stay within bounds.
func (c *Client) Play(q *Queues, script []byte) {
	whole, size := c.Memory.Bytes, int(c.Used-q.Start)
	for ; len(script) >= stepSize; script = script[stepSize:] {
		place, value := int(binary.BigEndian.Uint16(script[1:])), script[3:stepSize]
		n := uint32(value[3])
		switch script[0] % numSteps {
		case StoreInRings:
			copy(whole[q.Start:c.Used][place%size:], value)
		case StoreInWQE:
			copy(q.SendRing[place%q.WQESpan:], value)
		case StoreInRecord:
			copy(q.Records[place%len(q.Records)], value)
		case StoreInUAR:
			copy(q.Doorbells[place%len(q.Doorbells)], value)
		case PostWell:
			q.PostWell(place, n)
		case TakeSends:
			c.drainSends(q)
		case TakeReceives:
			c.drainReceives(q.QP, q.ReceiveDepth, q.ReceiveSGEs)
			c.drainReceives(q.SRQ, SRQDepth, SRQSGEs)
		case Complete:
			q.CQ.Push(&ib.Completion{
				QPN: q.QPN, Status: ib.Status(n % ib.NumStatuses), Receive: place&1 != 0, Solicited: place&2 != 0,
			})
			q.CQ.Publish()
		case Resize:
			_ = q.CQ.Resize(1+n%63, &device.DriverData{Request: q.Resized}) // may be refused
		case Reset:
			q.QP.Reset()
		case Unmap:
			c.Memory.Bytes = whole[:int(q.Start)+place%size]
		}
		q.Poller.Poll()
		c.Clock.Advance(c.Clock.Now().Add(time.Microsecond))
	}
}

func (c *Client) drainSends(q *Queues) {
	if waiting, _ := q.QP.Waiting(); waiting > q.SendSlots {
		c.Fatalf("%d sends wait in a ring of %d", waiting, q.SendSlots)
	}
	// What was found earlier may be followed by a lap of what is there now.
	for range 2*q.SendSlots + 2 {
		var s ib.SendRequest
		if !q.QP.NextSend(&s) {
			return
		}
		if size := len(s.Inline) + len(s.SGEs)*abi.Size[abi.Mlx4Data](); size > int(q.MaxWQE) {
			c.Fatalf("a payload of %d bytes came from a WQE of at most %d", size, q.MaxWQE)
		}
	}
	c.Fatal("a send queue that stands still never runs dry")
}

func (c *Client) drainReceives(q transport.ReceiveQueue, depth, sges uint32) {
	for range 2*depth + 2 {
		var r ib.ReceiveRequest
		if !q.NextReceive(&r) {
			return
		}
		if len(r.SGEs) > int(sges) {
			c.Fatalf("a receive has %d SGEs, above the queue's %d", len(r.SGEs), sges)
		}
	}
	c.Fatal("a receive queue that stands still never runs dry")
}
