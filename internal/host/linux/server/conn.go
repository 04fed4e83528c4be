package server

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/host/linux/loop"
	"github.com/rxed-project/rxed/internal/ib"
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
}

// response is a reply under construction. Its descriptors are closed once it is sent.
type response struct {
	proto.Reply
	data []byte
	text string
	fds  []int
}

// serve answers one request.
func (c *conn) serve() {
	message, fds, err := proto.Receive(c.fd, c.server.buffer[:])
	defer func() { proto.CloseAll(fds...) }()
	var r response
	header := abi.Size[proto.Request]()
	request := abi.Decode[proto.Request](message)
	switch {
	case errors.Is(err, unix.EAGAIN):
		return
	case errors.Is(err, unix.EMSGSIZE):
		err = ib.Refuse(unix.EINVAL, "a request is longer than %d bytes", proto.MaxMessage)
	case errors.Is(err, unix.EMFILE):
		err = ib.Refuse(unix.EMFILE, "a request carries more descriptors than the daemon can take")
	case err != nil:
		c.close()
		return
	case len(message) < header:
		err = ib.Refuse(unix.EINVAL, "a request of %d bytes is shorter than its header", len(message))
	case c.process != nil:
		err = c.process.handle(request, message[header:], fds, &r)
	default:
		if err = c.server.admit(c.peer, request); err == nil && request.Op == proto.OpHello {
			err = c.greet(string(message[header:]), fds, &r)
			fds = fds[min(len(fds), 2):]
		}
	}
	if err != nil {
		refusal := ib.RefusalOf(err)
		r.Errno, r.text, r.Arg = uint32(refusal.Errno), refusal.Text, int32(len(refusal.Subject))
	}
	switch {
	case !c.reply(&r) || c.process == nil && err != nil:
		c.close()
	case c.process == nil:
		c.forget()
		c.server.config.Admin(c.fd)
	}
}

// reply never waits: a client that leaves its replies unread is cut off.
func (c *conn) reply(r *response) bool {
	defer proto.CloseAll(r.fds...)
	r.Length = uint32(len(r.data))
	message := append(append(abi.Bytes(&r.Reply), r.data...), r.text...)
	return proto.Send(c.fd, message[:min(len(message), proto.MaxMessage)], r.fds...) == nil
}

func (c *conn) forget() {
	c.watch.Stop()
	delete(c.server.conns, c)
}

func (c *conn) close() {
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
