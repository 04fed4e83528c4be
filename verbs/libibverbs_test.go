//go:build libibverbs && cgo && linux

package verbs_test

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

// The daemon's own description shows what libibverbs should have found out.
func TestLibibverbsDescribesDevicesAsTheDaemonDoes(t *testing.T) {
	if !onStock || *onKernel {
		t.Skip(`it needs "rxed run"`)
	}
	daemon := verbs.Host{Socket: os.Getenv("RXED_SOCKET"), Token: os.Getenv("RXED_TOKEN")}
	wanted := devicesOf(t, daemon)
	for _, got := range devicesOf(t, verbs.DefaultHost()) {
		want := wanted[slices.IndexFunc(wanted, func(d verbs.DeviceInfo) bool { return d.Name == got.Name })]
		// This is what docs/go.md says that the stock providers lack, or do not tell.
		want.MaxInline = 96
		want.Timestamps = want.Timestamps && want.Model != "rxe"
		want.Ops = slices.DeleteFunc(want.Ops, func(op verbs.Op) bool {
			return op == verbs.OpFlush && !slices.Contains(got.Ops, op) || op == verbs.OpSendInvalidate && want.Model == "erdma"
		})
		equal(t, "the description", fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want))
	}
}

func TestWaitingHoldsNoThread(t *testing.T) {
	const waiters = 200
	device := verbstest.Attach(t, defaultHost(t)).Open("")
	threads := func() int { return len(must(os.ReadDir("/proc/self/task"))(t)) }
	before := threads()
	var waits []func() error
	for range waiters {
		cq := must(device.CreateCQ(1))(t)
		waits = append(waits, func() error { return errOf(cq.Next(t.Context())) })
	}
	ended := asleep(t, waits...)
	eventually(t, "all sleep", func() bool {
		stacks := make([]byte, 1<<22)
		return bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte("[select]:\ngithub.com/rxed-project/rxed/verbs.(*CQ).wait")) == waiters
	})
	if added := threads() - before; added >= waiters/2+runtime.GOMAXPROCS(0) {
		t.Errorf("%d waiters took %d threads", waiters, added)
	}
	check(t, device.Close())
	ended(verbs.ErrClosed)
}

func TestABatchIsOneCall(t *testing.T) {
	if !onStock {
		t.Skip(`it needs "rxed run" or the kernel`)
	}
	const batch = 20
	// Other goroutines call C now and then, so the least of several counts is the true one.
	callsOf := func(f func()) int64 {
		before := runtime.NumCgoCall()
		f()
		return runtime.NumCgoCall() - before
	}
	onEachDevice(t, func(s *scene, a, b *peer) {
		least := [3]int64{batch, batch, batch}
		for range 5 {
			least[0] = min(least[0], callsOf(func() { check(s, b.QP.PostRecv(make([]verbs.RecvWR, batch)...)) }))
			least[1] = min(least[1], callsOf(func() { a.send(make([]verbs.SendWR, batch)...) }))
			for range batch {
				a.completes(0, verbs.OpSend)
			}
			a.do(verbs.SendWR{Op: verbs.OpRead}) // it follows the last receive's completion
			least[2] = min(least[2], callsOf(func() {
				equal(s, "the number polled", must(b.CQ.Poll(make([]verbs.Completion, 2*batch)))(s), batch)
			}))
		}
		equal(s, "the calls to post receives, post sends and poll", least, [3]int64{1, 1, 1})
	})
}
