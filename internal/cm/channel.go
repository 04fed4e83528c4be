package cm

import (
	"maps"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/node"
)

// channel is one open of the node: an event channel with its ids.
type channel struct {
	client    *client
	readiness node.Readiness
	ids       map[abi.Handle]*endpoint
	events    eventList
	used      bool
}

func (c *client) newChannel(readiness node.Readiness) *channel {
	c.unusedChannels++
	return &channel{
		client: c, readiness: readiness, ids: map[abi.Handle]*endpoint{}, events: eventList{kind: ofChannel},
	}
}

// Device is empty, because the node belongs to no device.
func (ch *channel) Device() string { return "" }

// Abandoned reports whether the client has closed the channel.
func (ch *channel) Abandoned() bool { return ch.readiness.Abandoned() }

// Close destroys the channel's ids.
func (ch *channel) Close() {
	for e := ch.events.first; e != nil; e = ch.events.first {
		ch.unlink(e)
		e.discard()
	}
	ch.announce()
	for _, handle := range slices.Sorted(maps.Keys(ch.ids)) {
		ch.ids[handle].destroy()
	}
	ch.markUsed()
	ch.readiness.Close()
}

func (ch *channel) getEvent(call *call, cmd *abi.ResponseOnly) error {
	e := ch.events.first
	switch {
	case e == nil:
		return node.ErrWait
	case cmd.Response == 0:
		ch.announce() // The program may have used up the readiness to get here.
		return ib.Refuse(syscall.EFAULT, "the command has no address for the event")
	}
	ch.unlink(e)
	ch.announce()
	e.id.reported++
	if e.membership != nil {
		e.membership.reported++
	}
	if e.request != nil {
		e.ID = e.id.adopt(e.request).handle
	}
	respond(call, cmd.Response, e.CMEvent)
	return nil
}

func (ch *channel) writeEvent(_ *call, cmd *abi.CMWriteEvent) error {
	id, err := ch.findID(cmd.ID)
	if err != nil {
		return err
	}
	if cmd.Event != abi.CMUserEvent && cmd.Event != abi.CMInternalEvent {
		return ib.Refuse(syscall.EINVAL, "event type %d is not RDMA_CM_EVENT_USER", cmd.Event)
	}
	if err := ch.client.roomForEvent(); err != nil {
		return err
	}
	e := abi.CMEvent{Event: cmd.Event, Status: cmd.Status}
	copy(e.Param[:], abi.Bytes(&cmd.Arg))
	id.raise(e)
	return nil
}

func (ch *channel) migrate(call *call, cmd *abi.CMRequest) error {
	file, err := ch.client.fileOf(call.Call, int32(cmd.Arg))
	if err != nil {
		return err
	}
	from, ok := file.(*channel)
	if !ok || from.client != ch.client {
		return ib.Refuse(syscall.EINVAL, "descriptor %d is not an event channel of this process", cmd.Arg)
	}
	id, err := from.findID(cmd.ID)
	if err != nil {
		return err
	}
	events := id.takeEvents()
	delete(from.ids, id.handle)
	id.channel, ch.ids[id.handle] = ch, id
	ch.markUsed()
	ch.push(events...)
	respond(call, cmd.Response, id.reported)
	return nil
}
