package verbs_test

import (
	"context"
	"errors"
	"net/netip"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"
	"weak"

	"github.com/rxed-project/rxed/verbs"
)

// everyCall makes each call that needs an open device, and returns the errors by name.
func everyCall(p *peer) map[string]error {
	calls := map[string]error{
		"AllocPD":    errOf(p.Device.AllocPD()),
		"CreateCQ":   errOf(p.Device.CreateCQ(1)),
		"Port":       errOf(p.Device.Port()),
		"OpenXRCD":   errOf(p.Device.OpenXRCD(nil, 0)),
		"AllocMR":    errOf(p.PD.AllocMR(1, 0)),
		"RegisterMR": errOf(p.PD.RegisterMR([]byte{0}, 0)),
		"AllocMW":    errOf(p.PD.AllocMW(verbs.MWType1)),
		"CreateAH":   errOf(p.PD.CreateAH(verbs.Address{})),
		"CreateSRQ":  errOf(p.PD.CreateSRQ(verbs.SRQConfig{})),
		"CreateQP":   errOf(p.PD.CreateQP(verbs.QPConfig{SendCQ: p.CQ})),
		"Reregister": p.MR.Reregister(nil, nil, 0),
		"Poll":       errOf(p.CQ.Poll(make([]verbs.Completion, 1))),
		"Next":       errOf(p.CQ.Next(p.s.ctx)),
		"Resize":     p.CQ.Resize(1),
		"PostSend":   p.QP.PostSend(verbs.SendWR{}),
		"PostRecv":   p.QP.PostRecv(verbs.RecvWR{}),
		"Query":      errOf(p.QP.Query()),
		"Modify":     p.QP.Modify(func(*verbs.QPAttr) {}),
		"Connect":    p.QP.Connect(verbs.Endpoint{}),
		"Join":       p.QP.Join(netip.MustParseAddr("239.0.0.1")),
	}
	for calls["NextEvent"] == nil {
		calls["NextEvent"] = errOf(p.Device.NextEvent(p.s.ctx))
	}
	return calls
}

func TestCallsAfterCloseFail(t *testing.T) {
	onEachDevice(t, func(s *scene, a, _ *peer) {
		resources := a.Device.Resources()
		check(s, a.Device.Close())
		for name, err := range everyCall(a) {
			if !errors.Is(err, verbs.ErrClosed) {
				s.Errorf("%s returned %v", name, err)
			}
		}
		for _, r := range resources {
			check(s, r.Close())
		}
		equal(s, "the number of open resources", len(a.Device.Resources()), 0)
		equal(s, "the length of a closed region", len(a.MR.Bytes()), 0)
	})
}

func TestResourcesInUseStayOpen(t *testing.T) {
	onEachDevice(t, func(s *scene, a, _ *peer) {
		wantError(s, a.CQ.Close(), syscall.EBUSY, a.QP.String()+" still uses it")
		wantError(s, a.PD.Close(), syscall.EBUSY)
		a.do(verbs.SendWR{Op: verbs.OpWrite})
		for _, r := range a.Device.Resources() {
			check(s, r.Close())
		}
		wantError(s, a.QP.PostSend(verbs.SendWR{}), verbs.ErrClosed)
		wantError(s, errOf(a.CQ.Poll(nil)), verbs.ErrClosed)
		wantError(s, errOf(a.PD.AllocMR(1, 0)), verbs.ErrClosed, a.PD.String())
	})
}

// asleep starts calls that block, and returns a function that requires all to end with an error.
func asleep(t testing.TB, calls ...func() error) (wake func(want error)) {
	errs := make(chan error, len(calls))
	for _, call := range calls {
		go func() { errs <- call() }()
	}
	time.Sleep(5 * time.Millisecond) // the outcome is the same for a call that has not begun
	return func(want error) {
		t.Helper()
		for range calls {
			wantError(t, <-errs, want)
		}
	}
}

func TestWaitersWake(t *testing.T) {
	onEachDevice(t, func(s *scene, a, b *peer) {
		next := func(ctx context.Context, cq *verbs.CQ) func() error {
			return func() error { return errOf(cq.Next(ctx)) }
		}
		event := func(ctx context.Context) func() error {
			return func() error { return errOf(a.Device.NextEvent(ctx)) }
		}

		ctx, cancel := context.WithCancel(s.ctx)
		ended := asleep(s, next(ctx, a.CQ), next(ctx, a.CQ), event(ctx))
		cancel()
		ended(context.Canceled)

		ended = asleep(s, next(s.ctx, a.CQ), next(s.ctx, a.CQ), next(s.ctx, a.CQ))
		a.send(emptyWrites(0, 3)...)
		ended(nil)

		spare := must(b.Device.CreateCQ(1))(s)
		ended = asleep(s, next(s.ctx, spare), next(s.ctx, spare))
		check(s, spare.Close())
		ended(verbs.ErrClosed)

		ended = asleep(s, next(s.ctx, a.CQ), next(s.ctx, a.CQ), event(s.ctx), event(s.ctx))
		check(s, a.Device.Close())
		ended(verbs.ErrClosed)
	})
}

func TestCloseRacesWithEverything(t *testing.T) {
	onEachDevice(t, func(s *scene, a, _ *peer) {
		var busy, started sync.WaitGroup
		for _, call := range []func() error{
			func() error { return a.QP.PostSend(verbs.SendWR{Op: verbs.OpWrite, Flags: verbs.Unsignaled}) },
			func() error { return a.QP.PostRecv(verbs.RecvWR{}) },
			func() error { return errOf(a.CQ.Poll(make([]verbs.Completion, 4))) },
			func() error { return errOf(a.QP.Query()) },
			func() error {
				qp, err := a.PD.CreateQP(verbs.QPConfig{SendCQ: a.CQ})
				if err != nil {
					return err
				}
				return qp.Close()
			},
		} {
			started.Add(1)
			busy.Go(func() {
				err := call()
				started.Done()
				for ; err == nil || errors.Is(err, verbs.ErrQueueFull); err = call() {
					runtime.Gosched()
				}
				if !errors.Is(err, verbs.ErrClosed) {
					s.Error(err)
				}
			})
		}
		started.Wait()
		check(s, a.Device.Close())
		busy.Wait()
	})
}

func TestARegionHoldsItsSliceUntilClosed(t *testing.T) {
	onEachDevice(t, func(s *scene, a, _ *peer) {
		buf := new([1 << 16]byte)
		held := weak.Make(buf)
		must(a.PD.RegisterMR(buf[:], verbs.LocalWrite))(s)
		runtime.GC()
		if held.Value() == nil {
			s.Fatal("the collector took registered memory")
		}
		for _, r := range a.Device.Resources() {
			check(s, r.Close())
		}
		eventually(s, "the slice is collected", func() bool {
			runtime.GC()
			return held.Value() == nil
		})
	})
}
