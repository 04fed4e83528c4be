package provider_test

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs/internal/provider"
)

func TestTheDeviceReadsWhatWasStaged(t *testing.T) {
	list := []ib.SGE{{Addr: 1, Length: 8, Key: 2}, {Addr: 3, Length: 4, Key: 5}}
	forProviders(t, func(r *rig) {
		for _, s := range []provider.Send{
			{Opcode: ib.SendImmediate, Flags: abi.SendSolicited, SGEs: list, Length: 12, Immediate: 0x01020304},
			{Opcode: ib.Write, Flags: abi.SendInline, Inline: []byte("inline"), Length: 6, RemoteAddr: 8, RKey: 9},
			{Opcode: ib.Read, Flags: abi.SendFence | abi.SendSignaled, SGEs: list[:1], Length: 8, RemoteAddr: 8,
				RKey: 9},
			{Opcode: ib.CompareSwap, SGEs: list[:1], Length: 8, RemoteAddr: 8, RKey: 9, SwapAdd: 6, Compare: 7},
		} {
			check(r.T, r.qp.Sends().Stage(&s))
			check(r.T, r.qp.Sends().Commit())
			got := r.takeSends()[0]
			want := ib.SendRequest{
				ID: got.ID, Opcode: s.Opcode, SGEs: s.SGEs, Inline: s.Inline, Immediate: s.Immediate,
				Invalidate: got.Invalidate,
				RemoteAddr: s.RemoteAddr, RKey: s.RKey, SwapAdd: s.SwapAdd, Compare: s.Compare,
				Fence:    s.Flags&abi.SendFence != 0,
				Signaled: s.Flags&abi.SendSignaled != 0, Solicited: s.Flags&abi.SendSolicited != 0,
			}
			if !reflect.DeepEqual(got, want) {
				r.Errorf("got %+v, want %+v", got, want)
			}
		}
		if got := r.receive(provider.Receive{SGEs: list[:1], Length: 8}); !slices.Equal(got.SGEs, list[:1]) {
			r.Errorf("got the receive %+v", got)
		}
	})
}

// The rounds take every index of 16 bits across its wrap.
func TestOneCompletionFreesAWholeQueue(t *testing.T) {
	forProviders(t, func(r *rig) {
		sends, depth := r.qp.Sends(), int(r.qp.Capacities().SendDepth)
		for id := uint64(0); id < 70_000; {
			for range depth {
				id++
				check(r.T, sends.Stage(&provider.Send{ID: id, Opcode: ib.Send}))
			}
			if err := sends.Stage(&provider.Send{}); !errors.Is(err, provider.ErrQueueFull) {
				r.Fatalf("one send more than the depth: %v", err)
			}
			check(r.T, sends.Commit())
			taken := r.takeSends()
			r.complete(ib.Completion{ID: taken[depth-1].ID, Opcode: ib.Send})
			if got := r.poll(); got.ID != id || got.Opcode != abi.WCSend || len(taken) != depth {
				r.Fatalf("%d sends gave %+v, want send %d", len(taken), got, id)
			}
		}
	})
}

func TestAnAbortedBatchLeavesNothing(t *testing.T) {
	forProviders(t, func(r *rig) {
		sends := r.qp.Sends()
		for range r.qp.Capacities().SendDepth {
			check(r.T, sends.Stage(&provider.Send{Opcode: ib.Read}))
		}
		if taken := r.takeSends(); len(taken) > 0 {
			r.Fatalf("the device saw %d sends before the commit", len(taken))
		}
		sends.Abort()
		check(r.T, sends.Stage(&provider.Send{Opcode: ib.Send}))
		check(r.T, sends.Commit())
		if taken := r.takeSends(); len(taken) != 1 || taken[0].Opcode != ib.Send {
			r.Errorf("got %+v", taken)
		}
	})
}

func TestAResetEmptiesTheQueues(t *testing.T) {
	forProviders(t, func(r *rig) {
		for id := range uint64(100) {
			check(r.T, r.qp.Sends().Stage(&provider.Send{Opcode: ib.Send}))
			check(r.T, r.qp.Sends().Commit())
			r.receive(provider.Receive{})
			r.deviceQP.Reset()
			r.qp.Moved(ib.Reset)

			request := r.receive(provider.Receive{ID: id})
			r.complete(ib.Completion{ID: request.ID, Receive: true, Opcode: ib.SendImmediate, Immediate: 7, Length: 3})
			got := r.poll()
			if got.ID != id || got.Flags != abi.WCWithImmediate || got.Immediate != 7 || got.Length != 3 {
				r.Fatalf("got %+v, want receive %d", got, id)
			}
			if taken := r.takeSends(); len(taken) > 0 {
				r.Fatal("a send outlived the reset")
			}
		}
	})
}

// The rounds take the sequence number and erdma's count of requests across their wraps.
func TestEachArmRaisesOneEvent(t *testing.T) {
	forProviders(t, func(r *rig) {
		expect := func(solicited, event bool) {
			r.Helper()
			request := r.receive(provider.Receive{})
			if r.complete(ib.Completion{ID: request.ID, Receive: true, Opcode: ib.Send,
				Solicited: solicited}) != event {
				r.Fatalf("solicited: %v: event: %v", solicited, !event)
			}
			r.poll()
			if event {
				r.cq.Notified()
			}
		}
		for range 100 {
			expect(true, false)
			check(r.T, r.cq.Arm(true))
			expect(false, false)
			expect(true, true)
			check(r.T, r.cq.Arm(true))
			check(r.T, r.cq.Arm(false))
			expect(false, true)
		}
	})
}
