package server

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/node"
)

const (
	// maxHeldEvents bounds the records kept for a process that does not read them.
	maxHeldEvents = 1 << 20
	// maxRecordSize is that of an asynchronous event.
	maxRecordSize = 16
	// pruneEvery is how many records may be written before the queue looks at which have been read.
	pruneEvery = 64
)

type event struct {
	source node.Source
	record [maxRecordSize]byte
}

// eventQueue is a [node.EventQueue] whose oldest records are in a small pipe.
//
// Nothing can be taken from the middle of a pipe. To withdraw a record that is there, the
// queue empties the pipe and writes the others again, which the pipe's size keeps cheap.
// The shim hides that moment from readers; see [proto.Shared].
type eventQueue struct {
	pipe
	inode      node.Inode
	recordSize int

	// written is what went into the pipe. The client may have read some from its start.
	written []event
	pruneAt int
	// held is what did not fit. Those of withdrawn sources stay in it for a while, and are counted by stale.
	held  []event
	stale int
	// counts says how many events of each source are in written and held. Withdrawn sources are absent.
	counts      map[node.Source]uint32
	withholding bool
}

// NewEventQueue implements [node.System].
func (p *process) NewEventQueue(recordSize int, abandoned func()) (node.EventQueue, node.Descriptor, error) {
	q := &eventQueue{recordSize: recordSize, counts: map[node.Source]uint32{}}
	theirs, err := q.open(p, q.flush, func() {
		q.Close()
		if abandoned != nil {
			abandoned()
		}
	})
	if err != nil {
		return nil, nil, err
	}
	q.inode = theirs.ID().Inode
	p.eventQueues[q.inode] = q
	return q, theirs, nil
}

// Push implements [node.EventQueue].
func (q *eventQueue) Push(source node.Source, record []byte) error {
	if q.fd < 0 {
		return node.ErrNoReader
	}
	e := event{source: source}
	copy(e.record[:], record)
	if len(q.held) == 0 {
		_, err := unix.Write(q.fd, record)
		if errors.Is(err, unix.EPIPE) {
			return node.ErrNoReader
		}
		if err == nil {
			q.counts[source]++
			q.noteWritten(e)
			return nil
		}
	}
	if q.process.heldEvents >= maxHeldEvents {
		return fmt.Errorf("%w: a process may have %d", node.ErrBacklogFull, maxHeldEvents)
	}
	q.counts[source]++
	q.process.heldEvents++
	q.held = append(q.held, e)
	q.setWithholding(true)
	return nil
}

func (q *eventQueue) noteWritten(events ...event) {
	q.written = append(q.written, events...)
	if len(q.written) >= q.pruneAt {
		q.keepUnread(q.unread())
		q.pruneAt = 2*len(q.written) + pruneEvery
	}
}

// keepUnread forgets the written events but for the last n bytes of them.
func (q *eventQueue) keepUnread(n int) {
	read := max(len(q.written)-n/q.recordSize, 0)
	for _, e := range q.written[:read] {
		if q.counts[e.source] > 1 {
			q.counts[e.source]--
		} else {
			delete(q.counts, e.source)
		}
	}
	q.written = slices.Delete(q.written, 0, read)
}

// Withdraw implements [node.EventQueue].
func (q *eventQueue) Withdraw(source node.Source) (unread uint32) {
	if q.counts[source] == 0 {
		return 0
	}
	if q.fd < 0 { // Nobody can read any more, so the count stands.
		defer delete(q.counts, source)
		return q.counts[source]
	}
	q.keepUnread(q.unread())
	inPipe := 0
	ofSource := func(e event) bool { return e.source == source }
	if slices.ContainsFunc(q.written, ofSource) {
		inPipe = q.removeFromPipe(ofSource)
	}
	unread = q.counts[source]
	delete(q.counts, source)
	q.stale += int(unread) - inPipe
	q.process.heldEvents -= int(unread) - inPipe
	if q.stale > len(q.held)/2 {
		q.held, q.stale = slices.DeleteFunc(q.held, q.isStale), 0
	}
	if len(q.written) == 0 || len(q.held) == 0 {
		q.flush()
	}
	return unread
}

func (q *eventQueue) isStale(e event) bool { return q.counts[e.source] == 0 }

// removeFromPipe returns how many of the matching events were still unread.
func (q *eventQueue) removeFromPipe(match func(event) bool) int {
	q.setWithholding(true)
	n, err := q.discard(len(q.written) * q.recordSize)
	if err == nil {
		q.keepUnread(n)
	}
	before := len(q.written)
	q.written = slices.DeleteFunc(q.written, match)
	removed := before - len(q.written)
	if err != nil {
		_ = q.process.client.Refuse(fmt.Errorf("a destroyed object's events stay readable: %w", err))
		return removed
	}
	// All fit, unless the client has tampered with the pipe.
	fitted := q.write(q.written)
	q.process.heldEvents += len(q.written) - fitted
	q.written, q.held = q.written[:fitted], slices.Insert(q.held, 0, q.written[fitted:]...)
	return removed
}

// write returns how many of the events the pipe took.
func (q *eventQueue) write(events []event) (fitted int) {
	var buffer [atomicWrite]byte
	for batch := range slices.Chunk(events, atomicWrite/q.recordSize) {
		records := buffer[:0]
		for i := range batch {
			records = append(records, batch[i].record[:q.recordSize]...)
		}
		if _, err := unix.Write(q.fd, records); err != nil {
			break
		}
		fitted += len(batch)
	}
	return fitted
}

// flush moves held events into the pipe while it has room.
func (q *eventQueue) flush() {
	var room [atomicWrite / maxRecordSize]event
	for len(q.held) > 0 {
		batch, taken := room[:0], 0
		for ; taken < len(q.held) && len(batch) < len(room); taken++ {
			if !q.isStale(q.held[taken]) {
				batch = append(batch, q.held[taken])
			}
		}
		if q.write(batch) < len(batch) {
			return
		}
		q.held = q.held[taken:]
		q.stale -= taken - len(batch)
		q.process.heldEvents -= len(batch)
		q.noteWritten(batch...)
	}
	q.held = nil
	q.setWithholding(false)
}

// setWithholding says whether the pipe may be empty while events wait.
func (q *eventQueue) setWithholding(on bool) {
	if on == q.withholding {
		return
	}
	q.withholding = on
	p, awaited := q.process, uint32(0)
	if on {
		p.withholding++
		awaited = unix.EPOLLOUT
	} else {
		p.withholding--
	}
	q.watch.Change(awaited)
	epoch := (p.shared.EventEpoch.Load() | proto.EventsWithheld) + 1
	if p.withholding > 0 {
		epoch |= proto.EventsWithheld
	}
	p.shared.EventEpoch.Store(epoch)
}

// refill serves [proto.OpRefill].
func (p *process) refill(inode node.Inode) error {
	q := p.eventQueues[inode]
	if q == nil {
		return unix.EAGAIN
	}
	q.flush()
	if q.unread() == 0 {
		return unix.EAGAIN
	}
	return nil
}

// Close implements [node.EventQueue].
func (q *eventQueue) Close() {
	if q.fd < 0 {
		return
	}
	q.keepUnread(q.unread())
	q.setWithholding(false)
	q.process.heldEvents -= len(q.held) - q.stale
	q.written, q.held, q.stale = nil, nil, 0
	delete(q.process.eventQueues, q.inode)
	q.pipe.Close()
}
