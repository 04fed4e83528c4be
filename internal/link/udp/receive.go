package udp

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	receiveBatch = 32
	// slotSize holds the largest train. The odd part spreads the slots over the cache's sets.
	slotSize = 1<<16 + 320
)

// receiver holds one batch of messages. Pages of a slot that no message reaches are never touched.
type receiver struct {
	inbox    *link.Inbox
	slots    []byte
	messages [receiveBatch]message
	parts    [receiveBatch]parts
}

func (r *receiver) init(f *link.Fabric) {
	r.inbox, r.slots = link.NewInbox(f), make([]byte, receiveBatch*slotSize)
	for i := range r.messages {
		r.reset(i)
	}
}

func (r *receiver) slot(i int) []byte { return r.slots[i*slotSize:][:slotSize] }

func (r *receiver) reset(i int) { r.messages[i].point(&r.parts[i], r.slot(i), len(r.parts[i].control)) }

// receive takes one batch, so that the loop can acknowledge it before the next.
func (n *network) receive(l *listener) {
	r := &n.receiver
	count, _ := transfer(unix.SYS_RECVMMSG, l.fd, r.messages[:])
	overflowed := l.overflowed
	for i := range count {
		m, p := &r.messages[i], &r.parts[i]
		envelope := roce.Envelope{Dst: l.addr}
		envelope.Src, envelope.SrcPort = p.peer.decode()
		train := r.slot(i)[:m.length]
		size := l.readControl(p.control[:m.header.Controllen], &envelope, len(train))
		if l.overflowed != overflowed {
			// The socket is a queue that has been full, so it marks the rest of the batch as a switch would.
			envelope.TrafficClass = link.Mark(envelope.TrafficClass)
		}
		// The fabric has already given our own multicast to our members.
		if !l.addr.IsMulticast() || n.endpoints[envelope.Src] == nil {
			r.split(l.port, &envelope, train, size)
		}
		r.reset(i)
	}
	r.inbox.Flush()
}

// split checks and queues the datagrams of a train.
func (r *receiver) split(at *link.Port, envelope *roce.Envelope, train []byte, size int) {
	var packet roce.Packet
	for more := true; more; more = len(train) > 0 {
		datagram := train[:min(size, len(train))]
		train = train[len(datagram):]
		err := envelope.RecoverID(datagram)
		if err == nil {
			err = packet.Decode(datagram[:len(datagram)-roce.ICRCLen])
		}
		if err == nil {
			r.inbox.Add(at, envelope, &packet)
		} else {
			at.Counters.CountUndecodable(err)
		}
		if envelope.Dst.Is4() {
			envelope.ID++
		}
	}
}

// readControl completes the envelope from control messages, and returns the size of the train's datagrams.
func (l *listener) readControl(control []byte, e *roce.Envelope, size int) int {
	type kind struct{ level, name int32 }
	for len(control) >= unix.CmsgLen(0) {
		header, data, rest, err := unix.ParseOneSocketControlMessage(control)
		if err != nil || len(data) == 0 {
			break
		}
		control = rest
		value := uint32(data[0])
		if len(data) >= 4 {
			value = binary.NativeEndian.Uint32(data)
		}
		switch (kind{header.Level, header.Type}) {
		case kind{unix.IPPROTO_UDP, unix.UDP_GRO}:
			size = max(int(value), 1)
		case kind{unix.IPPROTO_IP, unix.IP_TOS}, kind{unix.IPPROTO_IPV6, unix.IPV6_TCLASS}:
			e.TrafficClass = uint8(value)
		case kind{unix.IPPROTO_IP, unix.IP_TTL}, kind{unix.IPPROTO_IPV6, unix.IPV6_HOPLIMIT}:
			e.HopLimit = uint8(value)
		case kind{unix.IPPROTO_IPV6, ipv6FlowInfo}:
			e.FlowLabel = binary.BigEndian.Uint32(data) & 0xfffff
		case kind{unix.SOL_SOCKET, unix.SO_RXQ_OVFL}:
			l.port.Counters.Drops[link.DropOverflow] += uint64(value - l.overflowed)
			l.overflowed = value
		}
	}
	return size
}
