package transport_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

func TestInlineBytesComeBeforeThoseOfSGEs(t *testing.T) {
	for _, inline := range []int{1, 255, 256, 257, 700} {
		s := newSim(t, 1)
		a, b := s.pair(ib.RC, 2048, nil)
		head := bytes.Repeat([]byte{7}, inline)
		want := slices.Concat(head, s.noise(a)[5:905])
		// The requester goes back to the second packet.
		s.inject(1, "drop,opcode=send_middle,nth=1")
		b.expect(b.sge(0, 2048))
		a.post(ib.SendRequest{Opcode: ib.Send, Inline: head, SGEs: s.scatter(a, 5, 900)})
		a.finish()
		if got := b.memory.Bytes[:b.received[0].Length]; !bytes.Equal(got, want) {
			t.Errorf("%d inline bytes: got %x, want %x", inline, got, want)
		}
	}
}

func TestNopCompletesInItsTurnAndSendsNothing(t *testing.T) {
	for _, service := range []ib.QPType{ib.RC, ib.UC} {
		s := newSim(t, 1)
		a, b := s.pair(service, 8, nil)
		s.lose(func(p *roce.Packet) bool { return p.Opcode.IsResponse() && s.clock.Now() == 0 })
		nop := ib.SendRequest{Opcode: ib.Nop}
		a.post(nop, a.request(ib.Write, b, 0, 8), nop)
		a.finish()
		if sent := a.Snapshot().Sent; a.sent[2].Opcode != ib.Nop || sent.Bytes != 8*sent.Packets {
			t.Errorf("%v: sent %+v, and completed %+v", service, sent, a.sent)
		}
	}
}
