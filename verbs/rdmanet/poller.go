package rdmanet

import (
	"context"
	"time"

	"github.com/rxed-project/rxed/verbs"
)

// Completions are taken by one goroutine at a time. A call that would wait polls for itself, because passing each
// completion from one goroutine to another costs more than moving its data. Whenever no call does, the connection's
// own goroutine takes over, so that the peer gets its credits and answers.
const (
	// A call gives up after so many empty polls, or so much time on a busy machine.
	mostPolls, longestPoll = 256, time.Millisecond
	// worstPenalty bounds the chances to poll that calls are denied after polling in vain.
	worstPenalty = 256
	// restTime is how long the connection's goroutine leaves the CQ to calls that do not come.
	restTime = 2 * time.Millisecond
)

// taker says who takes completions.
type taker uint8

const (
	ownGoroutine taker = iota
	nobody
	aCall
)

// poller is guarded by the connection's lock, except for completions, which belongs to the taker.
type poller struct {
	taker       taker
	completions [2 * credits]verbs.Completion
	// sleepers counts the calls that wait for the taker.
	sleepers int
	// polled says that a call has polled since the connection's goroutine last looked.
	polled         bool
	skips, penalty int
	recalled       chan struct{}
}

// serve is the connection's own goroutine.
func (c *Conn) serve(ctx context.Context) {
	defer c.release()
	rest := time.NewTimer(restTime)
	defer rest.Stop()
	for ctx.Err() == nil {
		n, err := c.queues.conn.CQ().Wait(ctx, c.completions[:])
		c.mu.Lock()
		c.take(c.completions[:n], err)
		c.handOver()
		for c.taker != ownGoroutine && c.err == nil {
			c.mu.Unlock()
			rest.Reset(restTime)
			select {
			case <-rest.C:
			case <-c.recalled:
			case <-ctx.Done():
			}
			c.mu.Lock()
			if !c.polled && c.taker == nobody {
				c.taker = ownGoroutine
			}
			c.polled = false
		}
		c.mu.Unlock()
	}
}

// handOver leaves the CQ to the calls that wait. An emulator in this process has nothing to poll for.
func (c *Conn) handOver() {
	switch {
	case c.sleepers == 0 || c.closed || c.inProcess:
	case c.skips > 0:
		c.skips--
	default:
		c.taker = nobody
		c.wakeCalls()
	}
}

// recall gives the CQ back to the connection's goroutine, if no call is polling it.
func (c *Conn) recall() {
	if c.taker == nobody {
		c.taker = ownGoroutine
		raise(c.recalled)
	}
}

// await gives up the lock until something may have changed for a call.
func (c *Conn) await(d *direction) {
	if c.taker != nobody {
		c.sleepers++
		d.wait(&c.mu)
		c.sleepers--
		return
	}
	c.taker = aCall
	c.mu.Unlock()
	n, quick, err := c.poll()
	c.mu.Lock()
	c.take(c.completions[:n], err)
	c.taker, c.polled = nobody, true
	if quick {
		c.penalty -= min(c.penalty, 1)
	} else {
		c.penalty = min(2*c.penalty+1, worstPenalty)
		c.skips = c.penalty
	}
	if !quick || c.closed {
		c.recall()
	} else if c.sleepers > 0 {
		c.wakeCalls()
	}
}

func (c *Conn) poll() (n int, quick bool, err error) {
	start := time.Now()
	for range mostPolls {
		n, err = c.queues.conn.CQ().Poll(c.completions[:])
		quick = time.Since(start) < longestPoll
		if n > 0 || err != nil || !quick {
			return n, quick, err
		}
	}
	return 0, false, nil
}
