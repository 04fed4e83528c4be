package objects

import (
	"errors"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/node"
)

// eventSource is an object that events name. Destroying it waits, in libibverbs,
// until as many events are acknowledged as we say were delivered.
type eventSource struct {
	object
	source node.Source
	// user is the program's pointer to the object.
	user   uint64
	raised uint32
}

func (c *Context) newEventSource(place object, user uint64) eventSource {
	c.client.lastSource++
	return eventSource{object: place, source: c.client.lastSource, user: user}
}

func (s *eventSource) raise(event ib.Event) {
	record := abi.AsyncEvent{Element: s.user, EventType: uint32(event)}
	if s.context.deliver(s.context.events, s.source, abi.Bytes(&record)) {
		s.raised++
	}
}

// withdrawEvents removes the unread asynchronous events and returns how many were read.
func (s *eventSource) withdrawEvents(counter node.AckCounter) uint32 {
	if s.raised == 0 {
		return 0
	}
	read := s.raised - s.context.events.Withdraw(s.source)
	s.awaitAcks(counter, read)
	return read
}

// awaitAcks explains a destroy call that hangs.
func (s *eventSource) awaitAcks(counter node.AckCounter, events uint32) {
	c := s.context
	wait := node.AckWait{Counter: counter, Addr: s.user, Handle: s.handle, Events: events, Device: c.Device.Name}
	c.client.process.ExplainAckWait(wait, c.client.registry.config.Clock, c.patience())
}

// patience is how long the program may seem to hang, on its time scale.
func (c *Context) patience() time.Duration { return c.engine.Scale(c.Owner, node.Patience) }

func (c *Context) raiseOnDevice(port uint64, event ib.Event) {
	c.deliver(c.events, node.NoSource, abi.Bytes(&abi.AsyncEvent{Element: port, EventType: uint32(event)}))
}

// deliver queues an event, and reports whether it could.
func (c *Context) deliver(queue node.EventQueue, source node.Source, record []byte) bool {
	if queue == nil {
		return false
	}
	err := queue.Push(source, record)
	if errors.Is(err, node.ErrBacklogFull) {
		c.report(ib.SeverityError, 0, ib.Because("an event was dropped: %v", err).WithID(ib.IDEventDropped).
			Hint("Read them with ibv_get_cq_event or ibv_get_async_event."))
	}
	return err == nil
}

// CreateChannel makes a completion channel, which lasts as long as the descriptor that it returns.
func (c *Context) CreateChannel() (node.Descriptor, error) {
	client := c.client
	var id node.FileID
	channel, descriptor, err := client.process.NewEventQueue(abi.Size[abi.CompletionEvent](), func() {
		client.channels[id].Close()
		delete(client.channels, id)
	})
	if err != nil {
		return nil, err
	}
	id = descriptor.ID()
	client.channels[id] = channel
	return descriptor, nil
}
