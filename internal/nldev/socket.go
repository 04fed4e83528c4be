// Package nldev is the codec of RDMA netlink: what the rdma command asks of the kernel,
// and how libibverbs finds devices. Everything in it runs on the event loop.
package nldev

import (
	"github.com/rxed-project/rxed/internal/cm"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/objects"
)

// System is the daemon as the process behind one socket may see and change it.
type System interface {
	// Devices returns the devices in the order in which programs list them.
	Devices() []Device
	Processes() []Process
	// InterfaceIndex returns the index of a network interface, or 0.
	InterfaceIndex(name string) uint32
	// AddLink and DeleteLink call done once programs can see the change, or it has failed.
	AddLink(link device.SoftLink, done func(error))
	DeleteLink(d *device.Device, done func(error))
}

// Device is a device with the name of its node in /dev/infiniband.
type Device struct {
	*device.Device
	Node string
}

// Process is a client, whose objects are listed.
type Process interface {
	Owner() *ib.Owner
	Objects() *objects.Client
	IDs() cm.IDTable
}

// State is what a socket needs next.
type State uint8

// The states.
const (
	// Idle needs a datagram, by [Socket.Receive].
	Idle State = iota
	// Busy needs [Socket.Work], once there is room to send.
	Busy
	// Waiting needs nothing until the socket has called its resume function.
	Waiting
)

// Socket is the kernel's end of a NETLINK_RDMA socket. It serves one request at a time,
// and makes a long answer only as fast as it is read.
type Socket struct {
	system System
	portID uint32
	resume func()

	// unread is the rest of the datagram under way.
	unread []byte
	// request is nil once its answer is whole.
	request *request
	unsent  [][]byte
}

// NewSocket returns an idle socket. portID is the address of the process's end.
func NewSocket(system System, portID uint32, resume func()) *Socket {
	return &Socket{system: system, portID: portID, resume: resume}
}

// State says what the socket needs next.
func (s *Socket) State() State {
	switch {
	case len(s.unsent) > 0:
		return Busy
	case s.request != nil && s.request.step == nil:
		return Waiting
	case s.request != nil || len(s.unread) > 0:
		return Busy
	}
	return Idle
}

// Receive gives an idle socket a datagram of requests, which it keeps.
func (s *Socket) Receive(datagram []byte) { s.unread = datagram }

// Work does a bounded amount of work. It passes the answers to send, which returns false if it has no room for one.
func (s *Socket) Work(send func(datagram []byte) bool) {
	if len(s.unsent) == 0 && s.request == nil {
		s.begin()
	}
	if len(s.unsent) == 0 && s.request != nil && s.request.step != nil {
		s.request.step()
	}
	for len(s.unsent) > 0 && send(s.unsent[0]) {
		s.unsent = s.unsent[1:]
	}
}

// begin starts on the next request. Like Linux, it drops what follows a malformed header.
func (s *Socket) begin() {
	q, rest := cutRequest(s.unread)
	s.request, s.unread = q, rest
	if q == nil {
		return
	}
	q.Socket = s
	err := q.dispatch()
	if err != nil || !q.unfinished {
		q.finish(err)
	}
}
