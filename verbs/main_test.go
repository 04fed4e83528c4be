//go:build linux

package verbs_test

import (
	"context"
	"errors"
	"flag"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rxed-project/rxed/emulator"
	"github.com/rxed-project/rxed/verbs"
)

var (
	// docs/go.md lists each difference that onKernel allows for.
	onKernel = flag.Bool("kernel", false, "use the kernel's Soft-RoCE as the default host, instead of an emulator")
	hung     = flag.Duration("hung", time.Minute, "how long a test may wait for a device")
)

func orOnKernel[T any](emulated, kernel T) T {
	if *onKernel {
		return kernel
	}
	return emulated
}

// TestMain makes an emulator with every model the default host, as "rxed run" would.
func TestMain(m *testing.M) {
	flag.Parse()
	socket := ""
	if !*onKernel {
		dir, err := os.MkdirTemp("", "verbs")
		if err != nil {
			log.Fatal(err)
		}
		defer func() { _ = os.RemoveAll(dir) }()
		socket = filepath.Join(dir, "rxed.sock")
		daemon, err := emulator.Start(emulator.Config{Socket: socket, Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			log.Panic(err)
		}
		defer daemon.Close()
	}
	if err := errors.Join(os.Setenv("RXED_SOCKET", socket), os.Unsetenv("RXED_TOKEN")); err != nil {
		log.Panic(err)
	}
	m.Run()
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
