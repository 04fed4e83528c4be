package nldev

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/objects"
)

const (
	// slotsPerStep bounds how long a listing keeps the loop from its other work.
	slotsPerStep = 2048
	// maxEntry is the most that one resource takes, with the headers of its message.
	maxEntry = 1024
)

// resource is an object of a process, described on demand.
type resource struct {
	// id is unique among those of its kind, and port is 0 if it has none.
	id     uint32
	port   uint8
	fields fields
}

// cursor walks the resources of one kind on a device. Those that come or go meanwhile may be missed.
type cursor struct {
	kind      *resourceKind
	device    *device.Device
	processes []Process
	slot      int
}

// advance visits resources until visit returns false, or it has done one step's work. It reports whether it is through.
func (c *cursor) advance(visit func(Process, resource) bool) (through bool) {
	for range slotsPerStep {
		if len(c.processes) == 0 {
			break
		}
		p, slot := c.processes[0], c.slot
		if slot >= c.kind.slots(p) {
			c.processes, c.slot = c.processes[1:], 0
			continue
		}
		c.slot++
		if r, ok := c.kind.at(p, slot, c.device); ok && !visit(p, r) {
			return false
		}
	}
	return len(c.processes) == 0
}

// list answers with the resources of a kind, or with the one that the request names.
func (q *request) list(kind *resourceKind) error {
	d, err := q.device()
	if err != nil {
		return err
	}
	var port uint8
	if kind.hasPort && q.has(abi.NldevAttrPortIndex) {
		_, named, err := q.port()
		if err != nil {
			return err
		}
		port = named.Number
	}
	c := &cursor{kind: kind, device: d.Device, processes: q.system.Processes()}
	if q.isDump() {
		q.inSteps(func() { q.dumpSome(d, port, c) })
		return nil
	}
	id, given := q.number(kind.id)
	if !given {
		return syscall.EINVAL
	}
	q.inSteps(func() { q.search(d, port, id, c) })
	return nil
}

func (r resource) isOn(port uint8) bool { return port == 0 || r.port == port }

func (kind *resourceKind) describe(p Process, r resource) fields {
	return func(e *encoder) {
		if r.port != 0 {
			e.Uint32(abi.NldevAttrPortIndex, uint32(r.port))
		}
		e.Uint32(kind.id, r.id)
		e.Uint32(abi.NldevAttrResPID, uint32(p.Owner().PID))
		r.fields(e)
	}
}

// dumpSome makes one message at most.
func (q *request) dumpSome(d Device, port uint8, c *cursor) {
	var entries []byte
	through := c.advance(func(p Process, r resource) bool {
		if r.isOn(port) {
			entries = append(entries, encode(func(e *encoder) { nest(e, c.kind.entry, c.kind.describe(p, r)) })...)
		}
		return len(entries) <= maxDatagram-maxEntry
	})
	if len(entries) > 0 {
		q.answer(d, func(e *encoder) { e.Bytes(c.kind.table, entries) })
	}
	if through {
		q.finish(nil)
	}
}

func (q *request) search(d Device, port uint8, id uint32, c *cursor) {
	var found fields
	through := c.advance(func(p Process, r resource) bool {
		if r.id == id && r.isOn(port) {
			found = c.kind.describe(p, r)
		}
		return found == nil
	})
	switch {
	case found != nil:
		q.answer(d, found)
		q.finish(nil)
	case through:
		q.finish(syscall.ENOENT)
	}
}

// summarize answers with the number of resources of each kind. Only rdma_cm ids must be visited to be counted.
func (q *request) summarize() error {
	devices, err := q.chosenDevices()
	if err != nil || len(devices) == 0 {
		return err
	}
	kind, _ := resourceKindOf(abi.NldevResCMIDGet)
	processes, ids := q.system.Processes(), 0
	c := cursor{kind: kind, device: devices[0].Device, processes: processes}
	count := func(Process, resource) bool {
		ids++
		return true
	}
	q.inSteps(func() {
		if !c.advance(count) {
			return
		}
		q.answer(devices[0], func(e *encoder) { nest(e, abi.NldevAttrResSummary, summary(c.device, processes, ids)) })
		devices, ids = devices[1:], 0
		if len(devices) == 0 {
			q.finish(nil)
			return
		}
		c = cursor{kind: kind, device: devices[0].Device, processes: processes}
	})
	return nil
}

func summary(d *device.Device, processes []Process, ids int) fields {
	var counts objects.Counts
	contexts := 0
	for _, p := range processes {
		for _, context := range p.Objects().Contexts() {
			if context.Device != d {
				continue
			}
			contexts++
			for kind, n := range context.Counts() {
				counts[kind] += n
			}
		}
	}
	return func(e *encoder) {
		add := func(name string, n int) {
			nest(e, abi.NldevAttrResSummaryEntry, func(e *encoder) {
				e.String(abi.NldevAttrResSummaryEntryName, name)
				e.Uint64(abi.NldevAttrResSummaryEntryCurr, uint64(n))
			})
		}
		add("pd", counts[objects.KindPD])
		add("cq", counts[objects.KindCQ])
		add("qp", counts[objects.KindQP])
		add("cm_id", ids)
		add("mr", counts[objects.KindMR])
		add("ctx", contexts)
		add("srq", counts[objects.KindSRQ])
	}
}
