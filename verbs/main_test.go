package verbs_test

import (
	"context"
	"errors"
	"flag"
	"strings"
	"testing"
	"time"

	"github.com/rxed-project/rxed/verbs"
)

var (
	// docs/go.md lists each difference that onKernel allows for.
	onKernel = flag.Bool("kernel", false, "use the kernel's Soft-RoCE as the default host, instead of an emulator")
	hung     = flag.Duration("hung", time.Minute, "how long a test may wait for a device")
)

// onStock says that the default host is libibverbs with devices: the kernel's, or those of "rxed run".
var onStock bool

// outside says that the default host is not an emulator that the tests have started.
func outside() bool { return *onKernel || onStock }

func orOnKernel[T any](emulated, kernel T) T {
	if *onKernel {
		return kernel
	}
	return emulated
}

// must returns a function that returns v, or ends the test because of err.
func must[T any](v T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		check(tb, err)
		return v
	}
}

func check(tb testing.TB, err error) {
	if err != nil {
		tb.Helper()
		tb.Fatal(err)
	}
}

// errOf drops the value of a call that should fail.
func errOf[T any](_ T, err error) error { return err }

func wantError(tb testing.TB, err, want error, words ...string) {
	tb.Helper()
	if !errors.Is(err, want) {
		tb.Fatalf("got the error %q, want %q", err, want)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			tb.Errorf("the error %q does not mention %q", err, word)
		}
	}
}

func equal[T comparable](tb testing.TB, what string, got, want T) {
	if got != want {
		tb.Helper()
		tb.Errorf("%s is %v, want %v", what, got, want)
	}
}

// patience is a context that ends only if the test has hung.
func patience(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), *hung)
	tb.Cleanup(cancel)
	return ctx
}

func eventually(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for ctx := patience(tb); !done(); time.Sleep(time.Millisecond) {
		if ctx.Err() != nil {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}

// devicesOf describes every device of a host.
func devicesOf(tb testing.TB, host verbs.Host) (infos []verbs.DeviceInfo) {
	tb.Helper()
	for _, name := range must(host.Devices())(tb) {
		device := must(host.Open(name))(tb)
		infos = append(infos, device.Info())
		check(tb, device.Close())
	}
	if len(infos) == 0 {
		tb.Fatal("the host has no devices")
	}
	return infos
}
