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
	client *client
	ready  node.Readiness
	ids    map[*endpoint]struct{}
	events []*event
}

// event waits to be fetched. A connection request is an event of its listener.
type event struct {
	abi.CMEvent
	id         *endpoint
	membership *membership
	request    *request
}

func (c *client) newChannel(ready node.Readiness) *channel {
	return &channel{client: c, ready: ready, ids: map[*endpoint]struct{}{}}
}

// Device is empty, because the node belongs to no device.
func (ch *channel) Device() string { return "" }

// Abandoned reports whether the client has closed the channel.
func (ch *channel) Abandoned() bool { return ch.ready.Abandoned() }

// Close destroys the channel's ids.
func (ch *channel) Close() {
	discard(ch.take(func(*event) bool { return true }))
	for _, id := range slices.Collect(maps.Keys(ch.ids)) {
		id.destroy()
	}
	ch.ready.Close()
}

func (ch *channel) push(events ...*event) {
	for _, e := range events {
		e.id.unread++
	}
	ch.client.unread += len(events)
	ch.events = append(ch.events, events...)
	ch.ready.SetLevel(len(ch.events))
}

// take removes the events that match, and returns them.
func (ch *channel) take(match func(*event) bool) (taken []*event) {
	ch.events = slices.DeleteFunc(ch.events, func(e *event) bool {
		if !match(e) {
			return false
		}
		e.id.unread--
		taken = append(taken, e)
		return true
	})
	ch.client.unread -= len(taken)
	ch.ready.SetLevel(len(ch.events))
	return taken
}

func (id *endpoint) takeEvents() []*event {
	if id.unread == 0 {
		return nil
	}
	return id.channel.take(func(e *event) bool { return e.id == id })
}

// discard rejects the requests among events that nobody will fetch.
func discard(events []*event) {
	for _, e := range events {
		if e.request != nil {
			e.id.dequeueRequest()
			e.request.connection.abandon()
		}
	}
}

// raise queues an event for the program. An id that has been neither created nor accepted by it gets none.
func (id *endpoint) raise(e abi.CMEvent) {
	if id != nil && id.uid != 0 {
		e.UID, e.ID = id.uid, id.handle
		id.channel.push(&event{CMEvent: e, id: id})
	}
}

func failure(kind abi.CMEventType, errno syscall.Errno) abi.CMEvent {
	return abi.CMEvent{Event: kind, Status: -abi.LinuxErrno(errno)}
}

func connectionEvent(kind abi.CMEventType, param abi.CMConnParam, data []byte) abi.CMEvent {
	e := abi.CMEvent{Event: kind}
	param.PrivateDataLen = uint8(copy(param.PrivateData[:], data))
	copy(e.Param[:], abi.Bytes(&param))
	return e
}

func datagramEvent(kind abi.CMEventType, param abi.CMUDParam, data []byte) abi.CMEvent {
	e := abi.CMEvent{Event: kind}
	param.PrivateDataLen = uint8(copy(param.PrivateData[:], data))
	copy(e.Param[:], abi.Bytes(&param))
	return e
}

func (ch *channel) getEvent(call *call, cmd *abi.ResponseOnly) error {
	if len(ch.events) == 0 {
		return node.ErrWait
	}
	e := ch.events[0]
	ch.events[0], ch.events = nil, ch.events[1:]
	ch.ready.SetLevel(len(ch.events))
	ch.client.unread--
	e.id.unread--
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
	id, err := ch.lookup(cmd.ID)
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
	id, err := from.lookup(cmd.ID)
	if err != nil {
		return err
	}
	events := id.takeEvents()
	delete(from.ids, id)
	id.channel, ch.ids[id] = ch, struct{}{}
	ch.push(events...)
	respond(call, cmd.Response, id.reported)
	return nil
}
