package udp

import (
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// Linux's limits on one segmented send.
	maxSegments = 64
	maxSend     = 0xffff - 40 - 8

	sendBatch = 64
	// stagingSize is small enough to stay in the cache between encoding and the kernel's copy.
	stagingSize = 4 * maxSend
)

// sender holds one batch of messages. A message is a train: packets of one
// size, but for a shorter last, that the kernel cuts into datagrams.
type sender struct {
	staging  []byte
	messages [sendBatch]message
	parts    [sendBatch]parts
	packets  [sendBatch]int // in each message
}

func (s *sender) init() { s.staging = make([]byte, 0, stagingSize) }

// Send transmits a burst with as few system calls as its packets' sizes allow.
func (n *network) Send(from *link.Port, path *link.Path, packets []roce.Packet) {
	e := n.endpoints[path.Src]
	if e == nil || path.Src.Is4() != path.Dst.Is4() {
		from.Counters.Drops[link.DropNoRoute] += uint64(len(packets))
		return
	}
	m, envelope := n.member(from), path.Outbound()
	var fd int
	fd, envelope.SrcPort = e.socketFor(envelope.SrcPort)
	peer := rocePortOf(path.Dst, e.ifindex)

	sent, errno := n.sender.send(fd, &envelope, &peer, packets, m.gso && e.canGSO)
	if errno == unix.EIO || errno == unix.EINVAL {
		// The route may be unable to segment, or a flow label may need a lease.
		packets, envelope.FlowLabel = packets[sent:], 0
		cause := errno
		sent, errno = n.sender.send(fd, &envelope, &peer, packets, false)
		if errno == 0 && cause == unix.EIO {
			e.canGSO = false
			n.fabric.Log.Info("the network interface cannot segment UDP; sending packets one by one", "address", e.addr)
		}
	}
	if errno != 0 {
		n.failed(m, path, len(packets)-sent, errno)
	}
}

// send returns how many packets the kernel took before the first error.
func (s *sender) send(
	fd int, envelope *roce.Envelope, peer *sockaddr, packets []roce.Packet, gso bool,
) (sent int, _ unix.Errno) {
	for sent < len(packets) {
		staged := s.stage(envelope, peer, packets[sent:], gso)
		for done := 0; done < staged; {
			n, errno := transfer(unix.SYS_SENDMMSG, fd, s.messages[done:staged])
			if errno != 0 {
				return sent, errno
			}
			for _, count := range s.packets[done : done+n] {
				sent += count
			}
			done += n
		}
	}
	return sent, 0
}

// stage encodes as many packets as fit in one batch, and returns the number of messages.
func (s *sender) stage(envelope *roce.Envelope, peer *sockaddr, packets []roce.Packet, gso bool) (staged int) {
	b := s.staging
	for ; len(packets) > 0 && staged < sendBatch && cap(b)-len(b) >= maxSend; staged++ {
		count, start := 1, len(b)
		if gso {
			count = trainLength(packets)
		}
		for i := range count {
			envelope.ID = uint16(i)
			b = envelope.AppendDatagram(b, &packets[i])
		}
		p := &s.parts[staged]
		control := appendHeaderFields(p.control[:0], envelope)
		if count > 1 {
			var size []byte
			control, size = appendControl(control, unix.IPPROTO_UDP, unix.UDP_SEGMENT, 2)
			binary.NativeEndian.PutUint16(size, uint16(datagramLen(&packets[0])))
		}
		p.peer = *peer
		s.messages[staged].point(p, b[start:], len(control))
		s.packets[staged], packets = count, packets[count:]
	}
	return staged
}

func datagramLen(p *roce.Packet) int { return p.Len() + roce.ICRCLen }

// trainLength returns how many of the packets one segmented send can carry.
func trainLength(packets []roce.Packet) int {
	size := datagramLen(&packets[0])
	limit := min(len(packets), maxSegments, maxSend/size)
	for i := 1; i < limit; i++ {
		switch next := datagramLen(&packets[i]); {
		case next > size:
			return i
		case next < size:
			return i + 1
		}
	}
	return max(limit, 1)
}

func appendHeaderFields(control []byte, e *roce.Envelope) []byte {
	if e.Dst.Is4() {
		if e.TrafficClass != 0 {
			control = appendControlInt(control, unix.IPPROTO_IP, unix.IP_TOS, e.TrafficClass)
		}
		return appendControlInt(control, unix.IPPROTO_IP, unix.IP_TTL, e.HopLimit)
	}
	if e.FlowLabel != 0 {
		var label []byte
		control, label = appendControl(control, unix.IPPROTO_IPV6, ipv6FlowInfo, 4)
		binary.BigEndian.PutUint32(label, e.FlowLabel)
	}
	control = appendControlInt(control, unix.IPPROTO_IPV6, unix.IPV6_TCLASS, e.TrafficClass)
	return appendControlInt(control, unix.IPPROTO_IPV6, unix.IPV6_HOPLIMIT, e.HopLimit)
}

// failed counts packets that the kernel refused, and logs each new cause.
func (n *network) failed(m *member, path *link.Path, packets int, errno unix.Errno) {
	cause, remedy := link.DropSendFailed, ""
	switch errno {
	case unix.ENETUNREACH, unix.EHOSTUNREACH, unix.EINVAL:
		cause = link.DropNoRoute
		remedy = "check \"ip route get DESTINATION from SOURCE\"; a loopback address reaches only this machine"
	case unix.EMSGSIZE:
		remedy = "the route's MTU is too small for the path MTU; give the devices a smaller mtu="
	case unix.EPERM:
		remedy = "a firewall on this machine drops UDP to port 4791"
	case unix.EAGAIN, unix.ENOBUFS:
		remedy = "the network is slower than the sender; RC recovers, UC and UD lose packets"
	}
	m.port.Counters.Drops[cause] += uint64(packets)
	if !errors.Is(m.lastFailure, errno) {
		m.lastFailure = errno
		n.fabric.Log.Warn("packets could not be sent", "device", m.port.Name,
			"source", path.Src, "destination", path.Dst, "error", errno.Error(), "remedy", remedy)
	}
}
