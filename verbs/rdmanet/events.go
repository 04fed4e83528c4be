package rdmanet

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/verbs"
)

// A silent peer is probed halfway through the time-out.
const ticksPerTimeout, ticksBeforeProbe = 4, 2

// take handles what a poll of the CQ has returned. Like most of this file, it is called with the lock.
func (c *Conn) take(completions []verbs.Completion, err error) {
	for i := 0; i < len(completions) && c.err == nil; i++ {
		c.handle(&completions[i])
	}
	c.flush()
	if err != nil {
		c.end(err)
	} else if c.flow.ended() {
		c.end(net.ErrClosed)
	}
}

func (c *Conn) handle(done *verbs.Completion) {
	isReceive := done.ID&receiveID != 0
	switch {
	case done.Status != verbs.StatusSuccess:
		// A failed send can overtake messages that have arrived. The first failed receive comes after them all.
		if c.sendErr == nil || done.Status != verbs.StatusFlushed {
			c.sendErr = failure(done)
		}
		c.writer.wake()
		if isReceive {
			c.end(c.sendErr)
		}
	case isReceive:
		if err := c.receive(done); err != nil {
			c.end(err)
		}
	default:
		c.flow.complete(done.ID)
		c.writer.wake()
	}
}

func (c *Conn) receive(done *verbs.Completion) error {
	m, err := c.queues.message(done)
	if err != nil {
		return err
	}
	last := c.flow.heard
	if err := c.flow.hear(m); err != nil {
		return err
	}
	if !c.closed {
		c.ticks = 0
	}
	if m.written != last.written || m.flags != last.flags {
		c.reader.wake()
	}
	if m.read != last.read || m.flags != last.flags {
		c.writer.wake()
	}
	c.posted(c.queues.postReceive(done.ID))
	return nil
}

// flush sends the message that is due, if any. It follows each change to the flow.
func (c *Conn) flush() {
	if c.sendErr == nil && c.flow.due() {
		c.posted(c.queues.send(c.flow.tell()))
	}
	if c.flow.behind() {
		c.recall() // the program may make no further call
	}
}

// posted takes the result of a post. Some devices refuse work once the QP has failed, while messages that
// arrived before that still wait in the CQ, so the connection ends only with the flush of its receives.
func (c *Conn) posted(err error) {
	if err == nil || c.sendErr != nil {
		return
	}
	c.sendErr = fmt.Errorf("%w: %w", syscall.ECONNRESET, err)
	c.writer.wake()
	if c.queues.conn.QP().Modify(func(attr *verbs.QPAttr) { attr.State = verbs.StateError }) != nil {
		c.end(c.sendErr)
	}
}

// tick watches for a silent peer. A device notices one only while it has something to send.
func (c *Conn) tick() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ticks++
	switch {
	case c.err != nil:
		return
	case c.ticks == ticksPerTimeout:
		c.end(fmt.Errorf("the peer does not answer: %w", syscall.ETIMEDOUT))
		return
	case c.ticks == ticksBeforeProbe:
		c.flow.now.flags |= flagProbe
		c.flush()
	}
	c.watchdog.Reset(c.timeout / ticksPerTimeout)
}

// reset disconnects at once, so that the peer gets an error and not the end of the stream.
func (c *Conn) reset() {
	c.mu.Lock()
	c.end(net.ErrClosed)
	c.mu.Unlock()
	<-c.released
}

// end stops the connection for good. The first cause stands.
func (c *Conn) end(cause error) {
	c.err = cmp.Or(c.err, cause)
	c.sendErr = c.err
	c.watchdog.Stop()
	c.wakeCalls()
	c.stop()
}

func (c *Conn) wakeCalls() {
	c.reader.wake()
	c.writer.wake()
}

// release disconnects and frees the registered memory, once no call is copying. What is unread moves to Go's heap.
func (c *Conn) release() {
	defer close(c.released)
	c.writer.acquire()
	c.writer.buffer = nil
	c.writer.release()

	c.reader.acquire()
	c.mu.Lock()
	var unread []byte
	if !c.closed && c.flow.readable() > 0 {
		unread = slices.Clone(c.reader.buffer)
	}
	c.reader.buffer = unread
	c.mu.Unlock()
	c.reader.release()

	_ = c.queues.conn.Close() // fails only for resources that something else still uses
}
