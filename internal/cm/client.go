package cm

import (
	"math"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/node"
)

// The limits of one process.
const (
	// maxIDs includes the requests that wait to be fetched.
	maxIDs         = 16384
	maxMemberships = 1024
	// maxUnread bounds the events that a program can cause at will. Each id adds only a few others.
	maxUnread        = 65536
	maxConnectErrors = 16
)

// client is the state of one process.
type client struct {
	m      *Manager
	owner  *ib.Owner
	memory memory.Space
	// fileOf returns the node behind one of the process's descriptors, or nil.
	fileOf func(call *node.Call, number int32) (node.File, error)
	// progressed says that the process's earlier refusals were only probes.
	progressed func()
	// awaitAcks explains a destroy call that hangs.
	awaitAcks func(node.AckWait)

	ids            handles[endpoint]
	memberships    handles[membership]
	requests       int
	unread         int
	unusedChannels int

	connectErrors []connectError
	// acceptedFrom holds the peers whose connections the process has accepted.
	acceptedFrom map[peer]bool
}

// handles numbers objects cyclically. librdmacm indexes ids up to 65535.
type handles[T any] struct {
	table         map[abi.Handle]*T
	last, highest abi.Handle
}

func (h *handles[T]) add(object *T) abi.Handle {
	if h.table == nil {
		h.table = map[abi.Handle]*T{}
	}
	for {
		h.last = h.last%math.MaxUint16 + 1
		if h.table[h.last] == nil {
			h.table[h.last], h.highest = object, max(h.highest, h.last)
			return h.last
		}
	}
}

func (c *client) roomForID() *ib.Refusal {
	if len(c.ids.table)+c.requests >= maxIDs {
		return ib.Refuse(syscall.ENOMEM, "the process has reached the limit of %d rdma_cm ids", maxIDs).
			Hint("Call rdma_destroy_id for each id, including those of connection requests.")
	}
	return nil
}

func (c *client) roomForEvent() error {
	if c.unread >= maxUnread {
		return ib.Refuse(syscall.ENOMEM, "the process has reached the limit of %d unread rdma_cm events", maxUnread).
			Hint("Read them with rdma_get_cm_event.")
	}
	return nil
}
