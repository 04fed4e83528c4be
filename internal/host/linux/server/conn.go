package server

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/host/linux/limits"
	"github.com/rxed-project/rxed/internal/host/linux/loop"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/nldev"
)

// conn is one client's connection.
type conn struct {
	server    *Server
	fd, pidfd int
	peer      *unix.Ucred
	watch     *loop.Watch
	exitWatch *loop.Watch
	// process is nil until the greeting.
	process *process
	// netlink is set instead of process on a netlink socket. awaited is the state that its watch is for.
	netlink *nldev.Socket
	awaited nldev.State
	// waiting says that a request is being served off the loop.
	waiting bool
}

// request is a message taken apart. Its descriptors are closed once it is served.
type request struct {
	proto.Request
	payload []byte
	fds     []int
}

// response is a reply under construction. Its descriptors are closed once it is sent.
type response struct {
	proto.Reply
	data []byte
	text string
	fds  []int
}

// serve answers one request, so that every client gets its turn.
func (c *conn) serve() {
	if c.netlink != nil {
		c.serveNetlink()
		return
	}
	if c.waiting { // Only a hang-up is reported meanwhile.
		c.close()
		return
	}
	message, fds, err := proto.Receive(c.fd, c.server.buffer[:])
	header := abi.Size[proto.Request]()
	q := request{abi.Decode[proto.Request](message), message[min(header, len(message)):], fds}
	var r response
	switch {
	case errors.Is(err, unix.EAGAIN):
		return
	case errors.Is(err, unix.EMSGSIZE):
		err = ib.Refuse(unix.EINVAL, "a request is longer than %d bytes", proto.MaxMessage)
	case errors.Is(err, proto.ErrTooManyFDs):
		err = ib.Refuse(unix.EMFILE, "a request carries more descriptors than the daemon can take")
	case errors.Is(err, unix.EMFILE):
		err = c.refuse(limits.Explain(limits.Daemon, err, 0))
	case err != nil:
		c.close()
		return
	case len(message) < header:
		err = ib.Refuse(unix.EINVAL, "a request of %d bytes is shorter than its header", len(message))
	case c.process != nil:
		c.process.memory.TakeMoves()
		err = c.handleCall(&q, &r)
		c.process.memory.ListMoves()
	default:
		err = c.admit(&q, &r)
	}
	for _, fd := range q.fds {
		descriptor(fd).Close()
	}
	if !c.waiting && c.open() {
		c.finish(&r, err)
	}
}

// refuse reports a failure of the host to the client's run, if it is known, and returns it.
func (c *conn) refuse(err error) error {
	if c.process == nil {
		return err
	}
	return c.process.client.Refuse(err)
}

// finish sends the reply.
func (c *conn) finish(r *response, err error) {
	if err != nil {
		refusal := ib.RefusalOf(err)
		r.Errno, r.text, r.Arg = uint32(refusal.Errno), refusal.Text, int32(len(refusal.Subject))
	}
	sent := c.send(r)
	switch {
	case !sent, c.process == nil && err != nil:
		c.close()
	case !c.greeted():
		c.forget()
		c.server.config.Admin(c.fd)
	}
}

// send never waits: a client that leaves its replies unread is cut off.
func (c *conn) send(r *response) bool {
	defer proto.CloseAll(r.fds...)
	r.Length = uint32(len(r.data))
	message := append(append(abi.Bytes(&r.Reply), r.data...), r.text...)
	return proto.Send(c.fd, message[:min(len(message), proto.MaxMessage)], r.fds...) == nil
}

// postpone holds back the reply, and later requests, until another goroutine
// calls the returned function. Its error, if any, is reported as a refusal.
func (c *conn) postpone() (done func(error)) {
	c.waiting = true
	c.watch.Change(0)
	return func(err error) {
		c.server.config.Loop.Post(func() {
			if !c.open() {
				return
			}
			c.waiting = false
			c.watch.Change(unix.EPOLLIN)
			if err != nil {
				err = c.refuse(err)
			}
			c.finish(&response{}, err)
		})
	}
}

func (c *conn) open() bool {
	_, open := c.server.conns[c]
	return open
}

func (c *conn) greeted() bool { return c.process != nil || c.netlink != nil }

func (c *conn) markGreeted() {
	c.server.ungreeted = slices.DeleteFunc(c.server.ungreeted, func(other *conn) bool { return other == c })
}

func (c *conn) forget() {
	c.watch.Stop()
	c.markGreeted()
	delete(c.server.conns, c)
}

func (c *conn) close() {
	if !c.open() {
		return
	}
	c.forget()
	if c.exitWatch != nil {
		c.exitWatch.Stop()
	}
	if c.process != nil {
		c.process.end()
	}
	proto.CloseAll(c.fd, c.pidfd)
	c.server.config.Left()
}
