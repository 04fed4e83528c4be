package fault

import (
	"slices"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

func TestAPacketsAttemptsDoNotDependOnWhatIsSentInVain(t *testing.T) {
	// attempts returns how often each packet was the first of a burst, when the sender goes back after each loss.
	attempts := func(window int) (counts [100]int) {
		w := newWorld(t)
		w.add(3, nil, "drop=30%")
		for next := 0; next < len(counts); {
			w.sent, w.arrived = next, nil
			w.send(window)
			for i := 0; i < window && next < len(counts); i++ {
				counts[next]++
				if !slices.Contains(w.arrived, next) {
					break
				}
				next++
			}
		}
		return counts
	}
	if one, many := attempts(1), attempts(16); one != many || slices.Max(one[:]) < 3 {
		t.Errorf("the attempts are\n%v with a window of 1, and\n%v with 16", one, many)
	}
}

func TestCallsAndRequestsDoNotShiftEachOthersLuck(t *testing.T) {
	failures := func(noise int) (failed []bool) {
		w := newWorld(t)
		w.add(3, nil, "fail=reg_mr,chance=50%", "complete=GENERAL_ERR,chance=50%")
		qp, other := w.qps[sender], w.qps[receiver]
		other.Identity = 1
		for range 50 {
			failed = append(failed, w.Verb(qp.Owner, qp.Port, "reg_mr") != nil, w.Request(qp, ib.Send) != ib.Success)
			for range noise {
				_ = w.Verb(other.Owner, other.Port, "reg_mr")
				w.Request(other, ib.Send)
			}
		}
		return failed
	}
	if alone := failures(0); !slices.Equal(alone, failures(3)) || !slices.Contains(alone, true) {
		t.Errorf("another process or QP changed the failures %v", alone)
	}
}

func TestConnectionMessagesAreNamedWithoutTheirContents(t *testing.T) {
	names := func(tid uint64, noise bool) (all []identity) {
		var c messageCounter
		for _, m := range []uint64{0, 0, 1, 0} {
			if noise {
				c.next((&roce.CMMessage{TID: m, Body: new(roce.CMReject)}).Append(nil))
			}
			all = append(all, c.next((&roce.CMMessage{TID: tid + m, Body: new(roce.CMRequest)}).Append(nil)))
		}
		return all
	}
	first := names(10, false)
	if !slices.Equal(first, names(99, true)) || len(slices.Compact(slices.Sorted(slices.Values(first)))) != 4 {
		t.Errorf("the names are %v, and then %v", first, names(99, true))
	}
}

func TestJitterKeepsAQPsPacketsInOrder(t *testing.T) {
	w := newWorld(t)
	w.add(1, nil, "delay=1ms,jitter=1ms")
	w.send(100)
	w.pass(2 * time.Millisecond)
	if len(w.arrived) != 100 || !slices.IsSorted(w.arrived) {
		t.Errorf("%v arrived", w.arrived)
	}
}

func TestALimitedRatePausesItsSender(t *testing.T) {
	w := newWorld(t)
	w.add(1, nil, "rate=8mbit") // a packet a millisecond
	w.send(20)
	room, resume := w.Room(sender, link.Requests)
	if want := 20*time.Millisecond - shortQueue; room != 0 || time.Duration(resume).Round(time.Microsecond) != want {
		t.Errorf("there is room for %d packets until %v, want none until %v", room, time.Duration(resume), want)
	}
	w.pass(time.Second)
	room, _ = w.Room(sender, link.Requests)
	if held := time.Duration(w.HeldUntil(sender)).Round(time.Microsecond); room == 0 || held != 20*time.Millisecond {
		t.Errorf("afterwards there is room for %d packets, and the last was held until %v", room, held)
	}
}
