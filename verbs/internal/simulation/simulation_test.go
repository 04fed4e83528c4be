// Package simulation_test drives the whole core on virtual time, with random
// verbs, connections, faults and deaths, and checks every byte and completion against a simple model.
package simulation_test

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"testing"
	"testing/synctest"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/core"
)

var onlySeed = flag.Uint64("seed", 0, "run only the simulation with this seed")

const steps = 400

// simulate runs one history. If packets is not nil, it gets the capture.
func simulate(t *testing.T, seed uint64, packets io.Writer) {
	synctest.Test(t, func(t *testing.T) {
		defer func() {
			if t.Failed() {
				t.Logf("to replay: go test ./verbs/internal/simulation -v -run TestSimulation -seed %d", seed)
			}
		}()
		w := newWorld(t, seed, packets)
		for range steps {
			w.step()
		}
		w.finish()
	})
}

func TestSimulation(t *testing.T) {
	if *onlySeed != 0 {
		simulate(t, *onlySeed, nil)
		return
	}
	for seed := range uint64(40) {
		t.Run(fmt.Sprint(seed+1), func(t *testing.T) { simulate(t, seed+1, nil) })
	}
}

// No seed need meet a given rule, so this history has one throughout.
func TestMarksOnlySlowAHistoryDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 1, nil)
		w.addFault("ecn=50%")
		for range steps {
			w.step()
		}
		w.finish()
		total := map[string]uint64{}
		for _, device := range must(core.Status(w.host, true))(w).Devices {
			for name, count := range device.Counters {
				total[name] += count
			}
		}
		marked, sent, handled := total[report.MarkedPackets], total[report.CNPsSent], total[report.CNPsHandled]
		if handled == 0 || handled > sent || sent > marked {
			t.Errorf("%d marks drew %d CNPs, of which %d were handled", marked, sent, handled)
		}
	})
}

func TestASeedReplaysItsHistory(t *testing.T) {
	for seed := range uint64(3) {
		var first, second bytes.Buffer
		simulate(t, seed+1, &first)
		simulate(t, seed+1, &second)
		if first.Len() < 1<<16 || !bytes.Equal(first.Bytes(), second.Bytes()) {
			t.Errorf("seed %d gave captures of %d and %d bytes, which differ or hold too little", seed+1, first.Len(), second.Len())
		}
	}
}

func FuzzSimulation(f *testing.F) {
	f.Add(uint64(1 << 32))
	f.Fuzz(func(t *testing.T, seed uint64) { simulate(t, max(seed, 1), nil) })
}
