package rdmanet

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/verbs"
)

// end is a flow with its messages that the peer has not heard, and those whose sends have not completed.
type end struct {
	flow
	unheard []message
	sending []uint64
}

func (e *end) flush(t *testing.T) {
	if e.due() {
		m, from := e.tell()
		e.unheard, e.sending = append(e.unheard, m), append(e.sending, m.written)
		if m.written-from > min(e.size, e.peerSize) {
			t.Fatalf("one message carries the bytes from %d to %d", from, m.written)
		}
	}
	if len(e.unheard) > credits || len(e.sending) > credits {
		t.Fatalf("%d messages need receives, and %d places in the send queue", len(e.unheard), len(e.sending))
	}
}

// deliver and finishSend report whether there was something to do.
func (e *end) deliver(t *testing.T, to *end) bool {
	if len(e.unheard) == 0 {
		return false
	}
	if err := to.hear(e.unheard[0]); err != nil {
		t.Fatal(err)
	}
	e.unheard = e.unheard[1:]
	to.flush(t)
	return true
}

func (e *end) finishSend(t *testing.T) bool {
	if len(e.sending) <= len(e.unheard) {
		return false
	}
	e.complete(e.sending[0])
	e.sending = e.sending[1:]
	e.flush(t)
	return true
}

// settle lets the network do all that it can. Two ends that kept answering each other would never let it finish.
func settle(t *testing.T, a, b *end) {
	for steps := 0; a.deliver(t, b) || b.deliver(t, a) || a.finishSend(t) || b.finishSend(t); steps++ {
		if steps > 10*credits {
			t.Fatal("the ends never fall silent")
		}
	}
}

func TestNoOrderOfEventsOverrunsOrDeadlocks(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		a, b := &end{flow: newFlow(4096, 5000, dialled)}, &end{flow: newFlow(5000, 4096, accepted)}
		for _, e := range []*end{a, b} {
			const nearWrap = math.MaxUint32 - 40
			e.sent, e.now.received, e.told.received, e.heard.received = nearWrap, nearWrap, nearWrap, nearWrap
		}
		a.flush(t)
		// The slower the network is, the more often the credits run out.
		writes := 1 + random.IntN(40)
		for range 2000 {
			a, b = b, a
			switch random.IntN(4 + writes) {
			case 0:
				a.deliver(t, b)
			case 1:
				a.finishSend(t)
			case 2:
				a.now.read += random.Uint64N(a.readable() + 1)
			case 3:
				a.now.flags |= flagProbe
			default:
				a.now.written += min(random.Uint64N(20), a.writable())
			}
			a.flush(t)
		}
		if closesAtRest := seed%2 == 0; closesAtRest {
			settle(t, a, b)
			if a.heard.written != b.now.written || b.heard.written != a.now.written {
				t.Fatalf("seed %d: bytes are stuck between %+v and %+v", seed, a.flow, b.flow)
			}
		}
		a.now.flags |= lastingFlags
		a.flush(t)
		settle(t, a, b)
		if !a.ended() || !b.ended() {
			t.Fatalf("seed %d: the close is stuck between %+v and %+v", seed, a.flow, b.flow)
		}
	}
}

func TestAPeerThatIsOutOfCreditsCanAnswerAClose(t *testing.T) {
	a, b := &end{flow: newFlow(4096, 4096, dialled)}, &end{flow: newFlow(4096, 4096, accepted)}
	a.flush(t)
	settle(t, a, b)
	write := func(e *end) {
		e.now.written++
		e.flush(t)
	}
	for range credits {
		write(b)
	}
	// Neither of these counts b's messages, and b spends its last credit between them.
	write(a)
	a.now.flags |= lastingFlags
	a.flush(t)
	for a.deliver(t, b) {
		continue
	}
	settle(t, a, b)
	if !a.ended() || !b.ended() {
		t.Errorf("the close is stuck between %+v and %+v", a.flow, b.flow)
	}
}

// FuzzPeer plays a peer's private data and messages to an end that reads and writes all that it may.
func FuzzPeer(f *testing.F) {
	hello := greeting(verbs.RemoteBuffer{Addr: 1 << 40, Length: 5000, Key: 7})
	var first, second [messageSize]byte
	message{written: 4096}.put(&first)
	message{flags: lastingFlags, received: 1, written: 5000, read: 100}.put(&second)
	f.Add(hello, slices.Concat(first[:], second[:], second[:]))
	f.Add(hello[:greetingSize-1], first[:5])
	f.Add(preamble(noBuffers), []byte{})
	f.Fuzz(func(t *testing.T, privateData, messages []byte) {
		_ = parseRejection(privateData)
		ring, err := parseGreeting(privateData)
		if err == nil && !bytes.Equal(greeting(ring)[preambleSize:], privateData[preambleSize:greetingSize]) {
			t.Fatalf("%x was read as %+v", privateData, ring)
		}
		e := end{flow: newFlow(minBufferSize, ring.Length, accepted)}
		for b := range slices.Chunk(messages, messageSize) {
			var m message
			if err == nil {
				m, err = parseMessage(b)
			}
			if err == nil {
				err = e.hear(m)
			}
			if err != nil {
				break
			}
			if e.readable() > e.size || e.writable() > min(e.size, e.peerSize) {
				t.Fatalf("after %+v, %d bytes can be read and %d written", m, e.readable(), e.writable())
			}
			e.now.read += e.readable()
			e.now.written += e.writable()
			e.flush(t)
			e.unheard = nil
			e.finishSend(t)
		}
		if err != nil && !errors.Is(err, syscall.EPROTO) {
			t.Fatal(err)
		}
	})
}
