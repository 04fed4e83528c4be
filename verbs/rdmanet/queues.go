package rdmanet

import (
	"fmt"
	"syscall"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/cm"
)

const (
	// requestsPerMessage is a send and up to three writes, since the send buffer and the peer's ring may both wrap.
	requestsPerMessage = 4
	// receiveID marks the ID of a receive, whose other bits are its slot. A send's ID is its count of written bytes.
	receiveID = 1 << 63
)

// queues is the RDMA side of a connection. It uses plain sends and writes, which every kind of device has.
type queues struct {
	conn *cm.Conn
	size int
	// ring is all that the peer can reach. local holds the send buffer, and then a slot for each receive.
	ring, local *verbs.MR
	peer        verbs.RemoteBuffer
	// encoded is the message being posted, which would otherwise be allocated each time.
	encoded [messageSize]byte
}

// newQueues makes a connection ready for the peer's messages, and returns the greeting for it.
// The memory goes when the connection is closed.
func newQueues(conn *cm.Conn, size int) (q *queues, privateData []byte, err error) {
	q = &queues{conn: conn, size: size}
	if q.ring, err = conn.AllocMR(size, verbs.LocalWrite|verbs.RemoteWrite); err != nil {
		return nil, nil, err
	}
	if q.local, err = conn.AllocMR(size+credits*messageSize, verbs.LocalWrite); err != nil {
		return nil, nil, err
	}
	for slot := range uint64(credits) {
		if err := q.postReceive(receiveID | slot); err != nil {
			return nil, nil, err
		}
	}
	return q, greeting(q.ring.Remote(0, size)), nil
}

func (q *queues) slotOffset(id uint64) int { return q.size + int(id&^receiveID)*messageSize }

func (q *queues) postReceive(id uint64) error {
	return q.conn.QP().PostRecv(verbs.RecvWR{ID: id, Local: q.local.SGE(q.slotOffset(id), messageSize)})
}

// message returns what a receive has brought.
func (q *queues) message(c *verbs.Completion) (message, error) {
	if c.Op != verbs.OpRecv {
		return message{}, violation("the peer sent something other than a plain send (%v)", c.Op)
	}
	return parseMessage(q.local.Bytes()[q.slotOffset(c.ID):][:c.Length])
}

// send writes the stream from a position on into the peer's ring, and then sends the message that says so.
func (q *queues) send(m message, from uint64) error {
	var requests [requestsPerMessage]verbs.SendWR
	batch := requests[:0]
	for from < m.written {
		here, there := from%uint64(q.size), from%q.peer.Length
		n := min(m.written-from, uint64(q.size)-here, q.peer.Length-there)
		batch = append(batch, verbs.SendWR{
			Op: verbs.OpWrite, Flags: verbs.Unsignaled,
			Local: q.local.SGE(int(here), int(n)), Remote: q.peer.Slice(int(there), int(n)),
		})
		from += n
	}
	m.put(&q.encoded)
	return q.conn.QP().PostSend(append(batch, verbs.SendWR{ID: m.written, Op: verbs.OpSend, Inline: q.encoded[:]})...)
}

// failure explains a failed completion in the terms of a stream.
func failure(c *verbs.Completion) error {
	switch c.Status {
	case verbs.StatusFlushed:
		return syscall.ECONNRESET
	case verbs.StatusRetryExceeded:
		return fmt.Errorf("%w: %w", syscall.ETIMEDOUT, c.Err())
	}
	return fmt.Errorf("%w: %w", syscall.ECONNRESET, c.Err())
}
