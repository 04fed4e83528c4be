package nldev

import (
	"encoding/binary"
	"errors"
	"strings"
	"syscall"

	"github.com/mdlayher/netlink"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
)

const (
	headerSize = 16
	// maxDatagram is the room that libmnl and older releases of libnl give an answer.
	maxDatagram = 4096
	// maxReason keeps an error, which may quote the request, within a datagram.
	maxReason = 1024
	// firstClientType follows the types of netlink's own messages.
	firstClientType = 16
	// attrReason is NLMSGERR_ATTR_MSG.
	attrReason = 1
)

type (
	encoder = netlink.AttributeEncoder
	// fields writes attributes.
	fields func(*encoder)
)

// request is a message from the process, and what is left to do about it.
type request struct {
	*Socket
	header  netlink.Header
	payload []byte
	attrs   map[uint16][]byte
	// unfinished says that the answer is left to step, or else to a change that is under way.
	unfinished bool
	step       func()
}

// cutRequest returns the first message of a datagram, or nil, and what follows.
func cutRequest(datagram []byte) (q *request, rest []byte) {
	header := abi.Decode[netlink.Header](datagram)
	if header.Length < headerSize || uint64(header.Length) > uint64(len(datagram)) {
		return nil, nil
	}
	next := min(int(header.Length+3)&^3, len(datagram))
	return &request{header: header, payload: datagram[headerSize:header.Length]}, datagram[next:]
}

// isCommand reports whether the message asks for more than an acknowledgement.
func (q *request) isCommand() bool {
	return q.header.Flags&netlink.Request != 0 && q.header.Type >= firstClientType
}

func (q *request) isDump() bool { return q.header.Flags&netlink.Dump == netlink.Dump && q.isCommand() }

func (q *request) dispatch() error {
	if !q.isCommand() {
		return nil
	}
	if q.header.Type>>abi.NldevCommandBits != abi.NldevClient {
		return ib.Refuse(syscall.EINVAL, "of RDMA netlink, rxed has only the part that describes devices")
	}
	attrs, err := netlink.UnmarshalAttributes(q.payload)
	if err != nil {
		return ib.Refuse(syscall.EINVAL, "the request's attributes are malformed")
	}
	q.attrs = map[uint16][]byte{}
	for _, a := range attrs {
		q.attrs[a.Type&^(netlink.Nested|netlink.NetByteOrder)] = a.Data
	}
	return q.run(abi.NldevCommand(q.header.Type & (1<<abi.NldevCommandBits - 1)))
}

func (q *request) run(command abi.NldevCommand) error {
	switch command {
	case abi.NldevGet:
		return q.getDevices()
	case abi.NldevPortGet:
		return q.getPorts()
	case abi.NldevGetChardev:
		return q.getNode()
	case abi.NldevSysGet:
		return q.getSettings()
	case abi.NldevSysSet:
		return q.setSettings()
	case abi.NldevSet:
		return ib.Refuse(syscall.EOPNOTSUPP, "the name, namespace and moderation of an emulated device are fixed")
	case abi.NldevNewLink:
		return q.addLink()
	case abi.NldevDelLink:
		return q.deleteLink()
	case abi.NldevResGet:
		return q.summarize()
	case abi.NldevStatGet:
		return q.getStatistics()
	case abi.NldevStatGetStatus:
		return q.getCounters()
	case abi.NldevStatSet, abi.NldevStatDel:
		return ib.Refuse(syscall.EOPNOTSUPP, "the device has no optional counters, and none for single QPs")
	}
	if kind, ok := resourceKindOf(command); ok {
		return q.list(kind)
	}
	// The rdma command tries some of these on every device, and would print each reason.
	return syscall.EOPNOTSUPP
}

func (q *request) has(attr uint16) bool {
	_, given := q.attrs[attr]
	return given
}

// number returns an attribute of 32 bits.
func (q *request) number(attr uint16) (value uint32, given bool) {
	if len(q.attrs[attr]) != 4 {
		return 0, false
	}
	return binary.NativeEndian.Uint32(q.attrs[attr]), true
}

func (q *request) text(attr uint16) string {
	text, _, _ := strings.Cut(string(q.attrs[attr]), "\x00")
	return text
}

// device returns the device that the request names.
func (q *request) device() (Device, error) {
	index, given := q.number(abi.NldevAttrDevIndex)
	if !given {
		return Device{}, ib.Refuse(syscall.EINVAL, "the request names no device")
	}
	for _, d := range q.system.Devices() {
		if d.Index == index {
			return d, nil
		}
	}
	return Device{}, ib.Refuse(syscall.EINVAL, "no device has the index %d", index)
}

// port returns the device and the port that the request names.
func (q *request) port() (Device, *link.Port, error) {
	d, err := q.device()
	if err != nil {
		return d, nil, err
	}
	number, _ := q.number(abi.NldevAttrPortIndex)
	if number == 0 || number > uint32(len(d.Ports)) {
		return d, nil, ib.Refuse(syscall.EINVAL, "%s has no port %d", d.Name, number)
	}
	return d, d.Ports[number-1], nil
}

// encode cannot fail: only an attribute of 64 KiB would.
func encode(all ...fields) []byte {
	e := netlink.NewAttributeEncoder()
	for _, f := range all {
		f(e)
	}
	encoded, _ := e.Encode()
	return encoded
}

// nest leaves out NLA_F_NESTED, as RDMA netlink does.
func nest(e *encoder, attr uint16, inside fields) { e.Bytes(attr, encode(inside)) }

// answer queues a message about a device.
func (q *request) answer(d Device, rest fields) {
	q.queue(q.header.Type, 0, encode(func(e *encoder) {
		e.Uint32(abi.NldevAttrDevIndex, d.Index)
		e.String(abi.NldevAttrDevName, d.Name)
	}, rest))
}

// queue adds a message to the answer. The parts of a dump share datagrams.
func (q *request) queue(kind netlink.HeaderType, flags netlink.HeaderFlags, payload []byte) {
	header := netlink.Header{
		Length: uint32(headerSize + len(payload)), Type: kind, Flags: flags, Sequence: q.header.Sequence, PID: q.portID,
	}
	if q.isDump() && kind != netlink.Error {
		header.Flags |= netlink.Multi
	}
	message := append(abi.Bytes(&header), payload...)
	last := len(q.unsent) - 1
	if last >= 0 && q.isDump() && kind == q.header.Type && len(q.unsent[last])+len(message) <= maxDatagram {
		q.unsent[last] = append(q.unsent[last], message...)
	} else {
		q.unsent = append(q.unsent, message)
	}
}

// finish ends the answer. The text of an [ib.Refusal] goes with it, and the rdma command prints that.
func (q *request) finish(err error) {
	q.request = nil
	var status int32
	if err != nil {
		status = -abi.LinuxErrno(ib.RefusalOf(err).Errno)
	}
	switch {
	case err == nil && q.isDump():
		q.queue(netlink.Done, 0, abi.Bytes(&status))
	case err != nil || q.header.Flags&netlink.Acknowledge != 0:
		flags, payload := netlink.Capped, append(abi.Bytes(&status), abi.Bytes(&q.header)...)
		if refusal, ok := errors.AsType[*ib.Refusal](err); ok {
			reason := refusal.Text[:min(len(refusal.Text), maxReason)]
			flags |= netlink.AcknowledgeTLVs
			payload = append(payload, encode(func(e *encoder) { e.String(attrReason, reason) })...)
		}
		q.queue(netlink.Error, flags, payload)
	}
}

// inSteps leaves the answer to a function that does a bounded part of it each time, and at last calls finish.
func (q *request) inSteps(step func()) { q.unfinished, q.step = true, step }

// later leaves the answer to whoever calls done.
func (q *request) later() (done func(error)) {
	q.unfinished = true
	return func(err error) {
		q.finish(err)
		q.resume()
	}
}
