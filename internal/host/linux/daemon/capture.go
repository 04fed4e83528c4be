package daemon

import (
	"fmt"
	"io"
	"time"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/control/admin"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/link/capture"
)

// captureGrace is how long a stopping daemon waits for the readers of its captures.
const captureGrace = 2 * time.Second

// captures holds the captures whose connections are open. It belongs to the event loop.
type captures struct {
	open map[int]*streamedCapture
	last int
}

type streamedCapture struct {
	*capture.Capture
	// written closes when the connection has taken all of it, or has ended.
	written chan struct{}
}

func (d *Daemon) serveCaptures() {
	d.captures.open = map[int]*streamedCapture{}
	admin.Capture.Handle(d.mux, d.beginCapture)
	admin.EndCapture.Handle(d.mux, func(_ *admin.Session, number int) (totals report.CaptureTotals, err error) {
		err = d.Do(func(*core.Core) error {
			c := d.captures.open[number]
			if c == nil {
				return fmt.Errorf("the daemon has no capture %d", number)
			}
			totals = report.CaptureTotals(c.Stop())
			return nil
		})
		return totals, err
	})
}

func (d *Daemon) beginCapture(s *admin.Session, token string) (number int, err error) {
	c := &streamedCapture{written: make(chan struct{})}
	err = d.Do(func(emulator *core.Core) error {
		run, err := emulator.Run(token)
		if err != nil {
			return err
		}
		d.captures.last++
		number, c.Capture = d.captures.last, emulator.Capture(run)
		d.captures.open[number] = c
		return nil
	})
	if err != nil {
		return 0, err
	}
	forget := func() {
		_ = d.loop.Do(func() {
			c.Stop()
			delete(d.captures.open, number)
		})
	}
	s.OnClose(forget)
	s.Stream(func(w io.Writer, gone <-chan struct{}) {
		defer close(c.written)
		go func() {
			<-gone
			forget()
		}()
		_ = c.Write(w) // only the reader's departure makes it fail
	})
	return number, nil
}

// finish lets the readers have the last packets. The loop is not running.
func (all *captures) finish() {
	for _, c := range all.open {
		c.Stop()
	}
	deadline := time.After(captureGrace)
	for _, c := range all.open {
		select {
		case <-c.written:
		case <-deadline:
			return
		}
	}
}
