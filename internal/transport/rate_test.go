package transport_test

import (
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/transport"
)

func TestStaticRates(t *testing.T) {
	const rate2500M, rate10G, size, count = 2, 3, 4000, 2500
	for _, c := range []struct {
		kind   ib.QPType
		opcode ib.Opcode
		rate   uint8
		honour bool
		// want is the simulated time that the payload's 80 megabits take.
		want time.Duration
	}{
		{ib.RC, ib.Write, rate2500M, true, 32 * time.Millisecond},
		{ib.RC, ib.Read, rate2500M, true, 32 * time.Millisecond},
		{ib.UC, ib.Write, rate10G, true, 8 * time.Millisecond},
		{ib.UD, ib.Send, rate2500M, true, 32 * time.Millisecond},
		{ib.RC, ib.Write, rate2500M, false, 0},
		{ib.RC, ib.Write, 200, true, 0},
	} {
		s := newSim(t, 1)
		a, b := s.quirkyPair(c.kind, size, transport.Quirks{HasStaticRates: c.honour}, c.rate)
		r := a.request(c.opcode, b, 0, size)
		if c.kind == ib.UD {
			r = a.sendTo(b, size)
			r.More().Address.Rate = c.rate
		}
		for range count {
			a.post(r)
		}
		a.finish()
		// Headers take time too, and the last burst's is not waited for.
		if took := time.Duration(s.clock.Now()); took < c.want*9/10 || took > c.want*11/10 {
			t.Errorf("%+v took %v", c, took)
		}
	}
}
