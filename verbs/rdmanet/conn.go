package rdmanet

import (
	"context"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// chunkSize bounds one copy, so that the device and the peer can work on a piece while the next is copied.
const chunkSize = 64 << 10

// Conn is a byte stream over an RDMA connection. Its methods may be called from several goroutines.
//
// A connection that breaks first gives Read what has arrived. Then its errors match [syscall.ECONNRESET] if the peer
// has gone, [syscall.ETIMEDOUT] if it does not answer, or [syscall.EPROTO] if it broke the protocol.
type Conn struct {
	queues  *queues
	timeout time.Duration
	// inProcess says that the device is an emulator in this process.
	inProcess bool
	// stop ends the goroutine that serves the connection, and released is closed once that has freed its resources.
	stop     context.CancelFunc
	released chan struct{}

	reader, writer *direction

	mu   sync.Mutex
	flow flow
	poller
	// watchdog ticks, and ticks counts since the peer's last message, or since Close.
	watchdog *time.Timer
	ticks    int
	closed   bool
	// sendErr says why nothing more can be sent, and err why nothing more can arrive either.
	sendErr, err error
}

func newConn(q *queues, timeout time.Duration, r role) *Conn {
	ctx, stop := context.WithCancel(context.Background())
	c := &Conn{
		queues: q, timeout: timeout, stop: stop, released: make(chan struct{}),
		reader: newDirection(q.ring.Bytes()), writer: newDirection(q.local.Bytes()[:q.size]),
		flow: newFlow(uint64(q.size), q.peer.Length, r), poller: poller{recalled: make(chan struct{}, 1)},
		inProcess: q.conn.PD().Device().Host().InProcess != nil,
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchdog = time.AfterFunc(timeout/ticksPerTimeout, c.tick)
	c.flush()
	go c.serve(ctx)
	return c
}

// LocalAddr returns this end's [Addr].
func (c *Conn) LocalAddr() net.Addr { return Addr{c.queues.conn.LocalAddr()} }

// RemoteAddr returns the peer's [Addr].
func (c *Conn) RemoteAddr() net.Addr { return Addr{c.queues.conn.RemoteAddr()} }

func (c *Conn) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: network, Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

// Read implements [net.Conn].
func (c *Conn) Read(p []byte) (int, error) {
	r := c.reader
	r.acquire()
	defer r.release()
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		n := min(uint64(len(p)), c.flow.readable(), chunkSize)
		switch {
		case c.closed:
			return 0, c.opError("read", net.ErrClosed)
		case r.expired():
			return 0, c.opError("read", os.ErrDeadlineExceeded)
		case len(p) == 0:
			return 0, nil
		case n > 0:
			from := r.span(c.flow.now.read, n)
			c.mu.Unlock()
			copy(p, from)
			c.mu.Lock()
			c.flow.now.read += uint64(len(from))
			c.flush()
			return len(from), nil
		case c.flow.heard.flags&flagFinished != 0:
			return 0, io.EOF
		case c.err != nil:
			return 0, c.opError("read", c.err)
		}
		c.await(r)
	}
}

// Write implements [net.Conn]. It waits while the peer's buffer is full. What it has taken may still be on its
// way, so call Close before the program ends.
func (c *Conn) Write(p []byte) (written int, err error) {
	w := c.writer
	w.acquire()
	defer w.release()
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		if err := c.checkWritable(); err != nil {
			return written, c.opError("write", err)
		}
		if w.expired() {
			return written, c.opError("write", os.ErrDeadlineExceeded)
		}
		if n := min(uint64(len(p)-written), c.flow.writable(), chunkSize); n > 0 {
			to := w.span(c.flow.now.written, n)
			c.mu.Unlock()
			copy(to, p[written:])
			c.mu.Lock()
			if err := c.checkWritable(); err != nil {
				return written, c.opError("write", err)
			}
			written += len(to)
			c.flow.now.written += uint64(len(to))
			c.flush()
		} else if written < len(p) {
			c.await(w)
		}
		if written == len(p) {
			return written, nil
		}
	}
}

func (c *Conn) checkWritable() error {
	switch {
	case c.closed:
		return net.ErrClosed
	case c.flow.now.flags&flagFinished != 0:
		return syscall.EPIPE
	}
	return c.sendErr
}

// CloseWrite ends this direction of the stream: the peer reads what was written, and then [io.EOF].
func (c *Conn) CloseWrite() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.opError("close", net.ErrClosed)
	}
	if c.flow.now.flags&flagFinished != 0 {
		return nil
	}
	if c.sendErr != nil {
		return c.opError("close", c.sendErr)
	}
	c.flow.now.flags |= flagFinished
	c.writer.wake()
	c.flush()
	return nil
}

// Close ends waiting calls at once. It returns when all that was written is in the peer's buffer, whether or not
// its program is reading, and at the latest after [Config.Timeout]. An error says that some may not have arrived.
//
// With an emulator in this process, Close returns at once and delivers in the background. Callers such as net/http
// hold a mutex meanwhile, and that would stop the clock of a synctest bubble.
func (c *Conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.opError("close", net.ErrClosed)
	}
	c.closed = true
	c.flow.now.flags |= lastingFlags
	c.wakeCalls()
	c.flush()
	c.recall()
	// From here on, the watchdog counts the time that the peer takes to confirm.
	c.ticks = 0
	if c.inProcess {
		return nil
	}

	c.mu.Unlock()
	<-c.released
	c.mu.Lock()
	if c.flow.delivered < c.flow.now.written && c.flow.heard.flags&flagClosed == 0 {
		return c.opError("close", c.err)
	}
	return nil
}

// SetDeadline implements [net.Conn].
func (c *Conn) SetDeadline(t time.Time) error { return c.setDeadline(t, c.reader, c.writer) }

// SetReadDeadline implements [net.Conn].
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(t, c.reader) }

// SetWriteDeadline implements [net.Conn].
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(t, c.writer) }

func (c *Conn) setDeadline(t time.Time, directions ...*direction) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.opError("set", net.ErrClosed)
	}
	for _, d := range directions {
		d.deadline = t
		d.wake()
	}
	return nil
}
