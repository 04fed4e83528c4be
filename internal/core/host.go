package core

import (
	"io"
	"sync"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/link/capture"
)

// Host is what runs a core, as other goroutines see it.
type Host interface {
	// Do calls f in turn with all else that uses the core. It fails once the host has stopped.
	Do(f func(*Core) error) error
}

// Ask is [Host.Do] for a function that has a result.
func Ask[T any](h Host, f func(*Core) (T, error)) (result T, err error) {
	err = h.Do(func(c *Core) (err error) {
		result, err = f(c)
		return err
	})
	return result, err
}

// CaptureTo writes all packets to w as pcapng, from another goroutine. stop
// ends that, even after the host has stopped, and waits for the last write.
func CaptureTo(h Host, w io.Writer) (stop func() (report.CaptureTotals, error), err error) {
	tap, err := Ask(h, func(c *Core) (*capture.Capture, error) { return c.Capture(nil), nil })
	if err != nil {
		return nil, err
	}
	written := make(chan error, 1)
	go func() { written <- tap.Write(w) }()
	return sync.OnceValues(func() (report.CaptureTotals, error) {
		totals, err := Ask(h, func(*Core) (capture.Totals, error) { return tap.Stop(), nil })
		if err != nil {
			totals = tap.Stop() // nothing runs the core any more
		}
		return report.CaptureTotals(totals), <-written
	}), nil
}
