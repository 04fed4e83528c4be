package verbs

import (
	"context"
	"fmt"
	"io"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
)

// EventType is the kind of an asynchronous event.
type EventType uint32

// The events, which are those of enum ibv_event_type.
const (
	EventCQError        = EventType(ib.EventCQError)
	EventQPFatal        = EventType(ib.EventQPFatal)
	EventQPRequestError = EventType(ib.EventQPRequestError)
	EventQPAccessError  = EventType(ib.EventQPAccessError)
	EventEstablished    = EventType(ib.EventEstablished)
	EventSQDrained      = EventType(ib.EventSQDrained)
	EventDeviceFatal    = EventType(ib.EventDeviceFatal)
	EventPortActive     = EventType(ib.EventPortActive)
	EventPortError      = EventType(ib.EventPortError)
	EventSRQError       = EventType(ib.EventSRQError)
	EventSRQLimit       = EventType(ib.EventSRQLimit)
	EventLastWQE        = EventType(ib.EventLastWQE)
	EventGIDChange      = EventType(ib.EventGIDChange)
)

var eventTypes = map[EventType]struct {
	name        string
	hasResource bool
}{
	EventCQError:        {"CQ error", true},
	EventQPFatal:        {"fatal QP error", true},
	EventQPRequestError: {"invalid request", true},
	EventQPAccessError:  {"access violation", true},
	EventEstablished:    {"communication established", true},
	EventSQDrained:      {"send queue drained", true},
	EventDeviceFatal:    {"fatal device error", false},
	EventPortActive:     {"port active", false},
	EventPortError:      {"port down", false},
	EventSRQError:       {"SRQ error", true},
	EventSRQLimit:       {"SRQ limit reached", true},
	EventLastWQE:        {"last WQE reached", true},
	EventGIDChange:      {"GID table changed", false},
}

func (t EventType) String() string {
	if known, ok := eventTypes[t]; ok {
		return known.name
	}
	return fmt.Sprintf("event %d", uint32(t))
}

// Event is an asynchronous event. It needs no acknowledgement.
type Event struct {
	Type EventType
	// Resource is the [*QP], [*CQ] or [*SRQ] concerned, or nil for the device and its ports.
	Resource Resource
	// Port is the number of the port concerned. It is always 0 on a device with only one.
	Port int
}

func (e Event) String() string {
	switch {
	case e.Resource != nil:
		return fmt.Sprintf("%s: %s", e.Resource, e.Type)
	case e.Port != 0:
		return fmt.Sprintf("port %d: %s", e.Port, e.Type)
	}
	return e.Type.String()
}

// NextEvent waits for the device's next asynchronous event. Closing a resource discards its unread events.
func (d *Device) NextEvent(ctx context.Context) (Event, error) {
	for {
		err := d.usable()
		if event, ok := d.events.take(); ok && !d.closed.isSet() {
			raceCompleted()
			return event, nil
		}
		if err != nil {
			return Event{}, failed("wait for an event of "+d.info.Name, err)
		}
		select {
		case <-d.events.ready:
		case <-d.closed.done:
		case <-d.lost.done:
		case <-ctx.Done():
			return Event{}, ctx.Err()
		}
	}
}

// readAsyncEvents reads at once, whether or not the program does, so that waiters hear of failures.
func (d *Device) readAsyncEvents() {
	defer d.lost.set()
	var raw abi.AsyncEvent
	for {
		if _, err := io.ReadFull(d.asyncEvents, abi.Bytes(&raw)); err != nil {
			return
		}
		t := EventType(raw.EventType)
		if !eventTypes[t].hasResource {
			d.events.add(Event{Type: t, Port: d.portOfEvent(t, raw.Element)}, nil)
		} else if o := d.lookup(raw.Element); o != nil {
			d.events.add(Event{Type: t, Resource: o}, o)
			if cq, ok := o.(*CQ); ok {
				cq.overrun.Store(true)
				cq.wakeAll()
			}
		}
		if t == EventDeviceFatal {
			return
		}
	}
}

func (d *Device) portOfEvent(t EventType, element uint64) int {
	if t == EventDeviceFatal || d.info.Ports == 1 || element > uint64(d.info.Ports) {
		return 0
	}
	return int(element)
}

func (d *Device) readCQEvents() {
	var raw abi.CompletionEvent
	for {
		if _, err := io.ReadFull(d.cqEvents, abi.Bytes(&raw)); err != nil {
			return
		}
		if cq, ok := d.lookup(raw.CQHandle).(*CQ); ok {
			cq.notified()
		}
	}
}
