package verbstest_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

// recorder stands in for a test that is expected to fail.
type recorder struct {
	testing.TB
	failed   bool
	output   strings.Builder
	cleanups []func()
}

func (r *recorder) Failed() bool                    { return r.failed }
func (r *recorder) Cleanup(f func())                { r.cleanups = append(r.cleanups, f) }
func (r *recorder) Logf(format string, args ...any) { fmt.Fprintf(&r.output, format+"\n", args...) }

func (r *recorder) Errorf(format string, args ...any) {
	r.failed = true
	r.Logf(format, args...)
}

func (r *recorder) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}

// failure runs a test, requires it to fail, and checks what it printed.
func failure(t *testing.T, test func(testing.TB), words ...string) {
	t.Helper()
	r, ended := &recorder{TB: t}, make(chan struct{})
	go func() {
		defer close(ended)
		test(r)
	}()
	<-ended
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
	for _, word := range words {
		if !r.failed || !strings.Contains(r.output.String(), word) {
			t.Errorf("want a failure that mentions %q; failed is %t, and the output:\n%s", word, r.failed, &r.output)
		}
	}
}

func TestParallelFabricsCarryMessages(t *testing.T) {
	for i := range 9 {
		kind := []verbs.QPType{verbs.RC, verbs.UC, verbs.UD}[i%3]
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			a, b := verbstest.NewFabric(t).Pair("", kind)
			if err := b.QP.PostRecv(verbs.RecvWR{Local: b.MR.SGE(0, 100)}); err != nil {
				t.Fatal(err)
			}
			if err := a.QP.PostSend(verbs.SendWR{Inline: []byte(t.Name()[20:]), To: a.To}); err != nil {
				t.Fatal(err)
			}
			c, err := b.CQ.Next(t.Context())
			if got := string(b.MR.Bytes()[:c.Length]); err != nil || !strings.HasSuffix(got, t.Name()[20:]) {
				t.Errorf("received %q, %v", got, err)
			}
		})
	}
}

func TestSpecsShapeTheDevices(t *testing.T) {
	fabric := verbstest.NewFabric(t, "rxe,name=rxe7,mtu=1024")
	port, err := fabric.Open("rxe7").Port()
	if err != nil || port.MTU != 1024 || !port.Active {
		t.Errorf("got %+v, %v", port, err)
	}
	failure(t, func(tb testing.TB) { verbstest.NewFabric(tb, "mlx9") }, "mlx9")
}

func TestLeaksAreReported(t *testing.T) {
	failure(t, func(tb testing.TB) {
		a, _ := verbstest.Pair(tb)
		_, _ = a.PD.AllocMR(1, 0)
	}, "leak: MR 0x")

	var device *verbs.Device
	failure(t, func(tb testing.TB) { device, _ = verbstest.NewFabric(tb).Host().Open("rxe0") }, "leak: rxe0")
	if err := device.Close(); err != nil {
		t.Error(err)
	}
}

func TestAFailedTestGetsExplanations(t *testing.T) {
	failure(t, func(tb testing.TB) {
		a, _ := verbstest.Pair(tb)
		_ = a.QP.PostSend(verbs.SendWR{Op: verbs.OpWrite, Inline: []byte{1}, Remote: verbs.RemoteBuffer{Key: 0xbad}})
		_, _ = a.CQ.Next(tb.Context())
		tb.Errorf("the write failed")
	}, "rxed: ", "0xbad")
}
