package verbstest_test

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

// write moves n bytes from a to b, and returns the error of the post or of its completion.
func write(tb testing.TB, a, b *verbstest.Peer, n int) error {
	if err := a.QP.PostSend(verbs.SendWR{Op: verbs.OpWrite, Local: a.MR.SGE(0, n), Remote: b.MR.Remote(0, n)}); err != nil {
		return err
	}
	_, err := a.CQ.Next(tb.Context())
	return err
}

func wantError(t *testing.T, err, target error, rule string) {
	t.Helper()
	if !errors.Is(err, target) || err != nil && !strings.Contains(err.Error(), rule) {
		t.Fatalf("got %v, want %v with the words %q", err, target, rule)
	}
}

func wantEvent(t *testing.T, device *verbs.Device, want verbs.EventType) {
	t.Helper()
	if got, err := device.NextEvent(t.Context()); got.Type != want {
		t.Fatalf("got the event %v and %v, want %v", got, err, want)
	}
}

func onEachModel(t *testing.T, test func(t *testing.T, f *verbstest.Fabric, a, b *verbstest.Peer)) {
	for _, model := range []string{"rxe", "mlx4", "mlx5", "erdma"} {
		for name, inProcess := range map[string]bool{model: false, model + " in process": true} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				f := verbstest.Config{Devices: []string{model}, InProcess: inProcess}.NewFabric(t)
				a, b := f.Pair("", verbs.RC)
				test(t, f, a, b)
			})
		}
	}
}

func TestTheNthCallOfAVerbFails(t *testing.T) {
	onEachModel(t, func(t *testing.T, f *verbstest.Fabric, a, _ *verbstest.Peer) {
		const rule = "fail=alloc_pd,nth=2,errno=ENOSPC"
		f.Inject(rule)
		for _, want := range []error{nil, syscall.ENOSPC, nil} {
			pd, err := a.Device.AllocPD()
			if wantError(t, err, want, rule); err == nil {
				defer pd.Close()
			}
		}
	})
}

func TestTheNthRequestGetsItsStatus(t *testing.T) {
	onEachModel(t, func(t *testing.T, f *verbstest.Fabric, a, b *verbstest.Peer) {
		f.Inject("complete=REM_ACCESS_ERR,nth=2")
		wantError(t, write(t, a, b, 1), nil, "")
		a.MR.Bytes()[0] = 1
		wantError(t, write(t, a, b, 1), verbs.StatusRemoteAccess, "fault rule")
		if b.MR.Bytes()[0] != 0 {
			t.Error("the failed write landed")
		}
	})
}

func TestAQPIsForcedIntoError(t *testing.T) {
	onEachModel(t, func(t *testing.T, f *verbstest.Fabric, a, b *verbstest.Peer) {
		f.Inject("qp-error,opcode=write,nth=2")
		wantError(t, write(t, a, b, 1), nil, "")
		wantError(t, write(t, a, b, 1), verbs.StatusFlushed, "")
		wantEvent(t, a.Device, verbs.EventQPFatal)
	})
}

func TestALostPacketIsSentAgain(t *testing.T) {
	onEachModel(t, func(t *testing.T, f *verbstest.Fabric, a, b *verbstest.Peer) {
		const size = 5 * 4096
		lost := f.Inject("drop,opcode=write,psn=2,nth=1")
		a.MR.Bytes()[2*4096] = 7
		wantError(t, write(t, a, b, size), nil, "")
		if got := b.MR.Bytes()[2*4096]; got != 7 || lost.Fired() != 1 {
			t.Errorf("the lost packet's byte is %d, and the rule fired %d times", got, lost.Fired())
		}
	})
}

// At its own pace, this QP would retry for nine hours.
func TestTheTimeScaleShortensRetries(t *testing.T) {
	f := verbstest.NewFabric(t, "rxe")
	a, b := f.NewPeer("", verbs.QPConfig{}), f.NewPeer("", verbs.QPConfig{})
	f.Connect(a, b, func(attr *verbs.QPAttr) { attr.Timeout = time.Hour })
	f.Inject("timescale=1000000")
	f.Inject("partition=127.0.0.1-127.0.0.1")
	wantError(t, write(t, a, b, 1), verbs.StatusRetryExceeded, "")
}

func TestAPortGoesDownAndComesBack(t *testing.T) {
	onEachModel(t, func(t *testing.T, f *verbstest.Fabric, a, b *verbstest.Peer) {
		down := f.Inject("port-down")
		wantEvent(t, a.Device, verbs.EventPortError)
		if port, err := a.Device.Port(); err != nil || port.Active {
			t.Errorf("got %+v, %v", port, err)
		}
		down.Remove()
		wantEvent(t, a.Device, verbs.EventPortActive)
		wantError(t, write(t, a, b, 1), nil, "")
	})
}

func TestAFatalEventEndsOpenDevicesOnly(t *testing.T) {
	onEachModel(t, func(t *testing.T, f *verbstest.Fabric, a, _ *verbstest.Peer) {
		f.Inject("fatal")
		wantEvent(t, a.Device, verbs.EventDeviceFatal)
		_, err := a.Device.AllocPD()
		wantError(t, err, verbs.ErrDeviceLost, "")
		c, d := f.Pair("", verbs.RC)
		wantError(t, write(t, c, d, 1), nil, "")
	})
}

func TestIdleAndMistypedRulesFailTheTest(t *testing.T) {
	failure(t, func(tb testing.TB) { verbstest.NewFabric(tb, "rxe").Inject("drop,opcode=read") }, "never fired")
	failure(t, func(tb testing.TB) { verbstest.NewFabric(tb, "rxe").Inject("dorp=5%") }, `unknown action "dorp"; choose from drop`)
}

func TestAFailedTestIsToldItsSeed(t *testing.T) {
	t.Setenv("RXED_SEED", "42")
	failure(t, func(tb testing.TB) {
		f := verbstest.NewFabric(tb, "rxe")
		a, b := f.Pair("", verbs.RC)
		f.Inject("duplicate=5%")
		tb.Errorf("something else, after %v", write(tb, a, b, 8))
	}, "RXED_SEED=42")
}
