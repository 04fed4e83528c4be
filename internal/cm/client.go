package cm

import (
	"math"
	"net/netip"
	"slices"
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
	maxUnread   = 65536
	maxSetbacks = 16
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

	ids         handles[endpoint]
	memberships handles[membership]
	requests    int
	unread      int

	setbacks []setback
	accepted bool
}

// handles numbers objects cyclically. librdmacm indexes ids up to 65535.
type handles[T any] struct {
	table map[abi.Handle]*T
	last  abi.Handle
}

func (h *handles[T]) add(object *T) abi.Handle {
	if h.table == nil {
		h.table = map[abi.Handle]*T{}
	}
	for {
		if h.last = h.last%math.MaxUint16 + 1; h.table[h.last] == nil {
			h.table[h.last] = object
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

// setback is a failure to reach a destination. Correct programs retry until
// their server is up, so it is reported only if the process ends without a success.
type setback struct {
	to      netip.AddrPort
	finding ib.Finding
	// refused says that the peer's program chose to reject.
	refused bool
}

func (c *client) log(device string, reason ib.Reason) {
	c.m.Report(ib.Finding{Severity: ib.SeverityLog, Owner: c.owner, Device: device, Reason: reason})
}

func (c *client) noteSetback(id *endpoint, reason ib.Reason, refused bool) {
	c.log(id.deviceName(), reason)
	s := setback{id.remote.AddrPort(), ib.Finding{Severity: ib.SeverityError, Owner: c.owner, Device: id.deviceName(), Reason: reason}, refused}
	c.setbacks = slices.DeleteFunc(c.setbacks, func(old setback) bool { return old.to == s.to })
	if len(c.setbacks) < maxSetbacks {
		c.setbacks = append(c.setbacks, s)
	}
}

// noteSuccess forgives earlier attempts at a destination, and at its port by way of other addresses.
func (c *client) noteSuccess(to netip.AddrPort) {
	c.setbacks = slices.DeleteFunc(c.setbacks, func(s setback) bool { return s.to.Port() == to.Port() })
}

// exit reports the destinations that the process never reached.
func (c *client) exit() {
	for _, s := range c.setbacks {
		// Peers that connect to each other at once keep one connection and refuse the other.
		if !s.refused || !c.accepted {
			c.m.Report(s.finding)
		}
	}
	c.setbacks = nil
}
