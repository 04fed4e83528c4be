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
