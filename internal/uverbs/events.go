package uverbs

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/host/linux/server"
	"github.com/rxed-project/rxed/internal/ib"
)

// raise queues an asynchronous event, and reports whether it could.
func (c *Context) raise(element uint64, event ib.Event) bool {
	return c.events != nil && c.events.Push(abi.Bytes(&abi.AsyncEvent{Element: element, EventType: uint32(event)}))
}

// eventSource is an object that asynchronous events name. Destroying it waits, in
// libibverbs, until as many events are acknowledged as we say were delivered.
type eventSource struct {
	object
	// user is the program's pointer to the object.
	user   uint64
	raised uint32
}

func (s *eventSource) raise(event ib.Event) {
	if s.context.raise(s.user, event) {
		s.raised++
	}
}

// withdrawEvents removes the unread events and returns how many were read.
func (s *eventSource) withdrawEvents() uint32 {
	if s.raised == 0 {
		return 0
	}
	return s.raised - s.context.events.Remove(func(record []byte) bool {
		return abi.Decode[abi.AsyncEvent](record).Element == s.user
	})
}

// createChannel makes a completion channel, which lasts as long as the program's descriptor.
func (c *Context) createChannel(x *exchange, _ *abi.ResponseOnly, _ *abi.CreateCompChannelResp) error {
	client := c.client
	var inode uint64
	pipe, fd, err := client.NewPipe(abi.Size[abi.CompletionEvent](), func() {
		client.channels[inode].Close()
		delete(client.channels, inode)
	})
	if err != nil {
		return err
	}
	inode = server.Inode(fd)
	client.channels[inode] = pipe
	x.call.GiveFD(fd, 0)
	return nil
}
