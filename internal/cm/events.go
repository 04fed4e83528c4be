package cm

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
)

// event waits to be fetched. A connection request is an event of its listener.
type event struct {
	abi.CMEvent
	id         *endpoint
	membership *membership
	request    *request
	// links places the event in two lists, so that an id's events are found without reading the others.
	links [2]struct{ prev, next *event }
}

// listKind says which of an event's links a list uses.
type listKind int

const (
	ofChannel listKind = iota
	ofID
)

// eventList holds unread events, oldest first.
type eventList struct {
	kind        listKind
	first, last *event
	length      int
}

func (l *eventList) add(e *event) {
	e.links[l.kind].prev, e.links[l.kind].next = l.last, nil
	if l.last == nil {
		l.first = e
	} else {
		l.last.links[l.kind].next = e
	}
	l.last = e
	l.length++
}

func (l *eventList) remove(e *event) {
	prev, next := e.links[l.kind].prev, e.links[l.kind].next
	if prev == nil {
		l.first = next
	} else {
		prev.links[l.kind].next = next
	}
	if next == nil {
		l.last = prev
	} else {
		next.links[l.kind].prev = prev
	}
	l.length--
}

// push queues events of the channel's ids.
func (ch *channel) push(events ...*event) {
	for _, e := range events {
		ch.events.add(e)
		e.id.events.add(e)
		if e.membership != nil {
			e.membership.unread = e
		}
	}
	ch.client.unread += len(events)
	ch.announce()
}

// unlink takes an event off its lists. The caller announces the change.
func (ch *channel) unlink(e *event) {
	ch.events.remove(e)
	e.id.events.remove(e)
	ch.client.unread--
	if e.membership != nil {
		e.membership.unread = nil
	}
}

func (ch *channel) announce() { ch.readiness.SetLevel(ch.events.length) }

// takeEvents removes the id's unread events, and returns them.
func (id *endpoint) takeEvents() (taken []*event) {
	for e := id.events.first; e != nil; e = id.events.first {
		id.channel.unlink(e)
		taken = append(taken, e)
	}
	if taken != nil {
		id.channel.announce()
	}
	return taken
}

// discard rejects the request, if any, of an event that nobody will fetch.
func (e *event) discard() {
	if e.request != nil {
		e.id.dequeueRequest()
		e.request.connection.abandon()
	}
}

// raise queues an event for the program. As on Linux, an id that it has neither created nor accepted gets none.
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
