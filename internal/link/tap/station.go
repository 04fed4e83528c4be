package tap

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/ethernet"
	"github.com/rxed-project/rxed/wire/roce"
)

// budget fits both a TAP interface's default queue and a UDP peer's default socket buffer.
const budget = 128 << 10

// station is the Ethernet and IP side of a device. It does no I/O but through transmit.
type station struct {
	identity
	fabric     *link.Fabric
	port       *link.Port
	transmit   func(frame []byte) error
	inbox      *link.Inbox
	neighbours neighbours
	groups     []netip.Addr
	scratch    []byte
	// mtu is the interface's, and steered is the frames that wait to go to raw packet QPs.
	mtu     int
	steered []roce.Packet
	rawPath link.Path
}

func newStation(f *link.Fabric, port *link.Port, c *clock.Clock, id identity, transmit func([]byte) error) *station {
	s := &station{identity: id, fabric: f, port: port, transmit: transmit, inbox: link.NewInbox(f)}
	s.rawPath.Raw = true
	s.neighbours.init(s, c)
	return s
}

// Budget is fixed: a station knows nothing of the buffers behind its cable.
func (*station) Budget() int { return budget }

// Send transmits a burst, or holds it while the next hop's MAC address is looked up.
func (s *station) Send(_ *link.Port, path *link.Path, packets []roce.Packet) {
	frame := roce.Frame{SrcMAC: s.mac, Tag: path.Tag(), Envelope: path.Outbound()}
	var awaited *neighbour
	if path.Dst.IsMulticast() {
		frame.DstMAC = roce.MulticastMAC(path.Dst)
	} else if n := s.neighbours.use(s.nextHop(path.Dst)); n.known {
		frame.DstMAC = n.mac
	} else {
		awaited = n
	}
	for i := range packets {
		frame.Packet = packets[i]
		s.scratch = frame.Append(s.scratch[:0])
		if awaited != nil {
			s.neighbours.hold(awaited, s.scratch)
		} else {
			s.sendCounted(s.scratch)
		}
	}
}

// SendFrames implements [link.FrameLink].
func (s *station) SendFrames(frames []roce.Packet) {
	for i := range frames {
		if frame := frames[i].Payload; len(frame) > s.mtu+ethernet.HeaderLen+ethernet.TagLen {
			s.port.Counters.Drops[link.DropLength]++
		} else {
			s.sendCounted(frame)
		}
	}
}

func (s *station) sendCounted(frame []byte) {
	if s.transmit(frame) != nil {
		s.port.Counters.Drops[link.DropSendFailed]++
	}
}

// Join accepts a group's packets, and tells switches so.
func (s *station) Join(_ *link.Port, group netip.Addr) error {
	if !group.IsMulticast() {
		return fmt.Errorf("%v is not a multicast address: %w", group, syscall.EINVAL)
	}
	s.groups = append(s.groups, group)
	s.reportMembership(group)
	return nil
}

// Leave undoes Join. Switches forget the membership when their next query goes unanswered.
func (s *station) Leave(_ *link.Port, group netip.Addr) {
	s.groups = slices.DeleteFunc(s.groups, func(a netip.Addr) bool { return a == group })
}

// receive takes a frame, which must stay as it is until the next flush.
func (s *station) receive(b []byte) {
	// A bridge may reflect our own frames, and floods those of other stations.
	if len(b) < ethernet.HeaderLen || roce.MAC(b[6:]) == s.mac {
		return
	}
	var frame roce.Frame
	err := frame.Decode(b)
	ours := (!isUnicast(frame.DstMAC) || frame.DstMAC == s.mac) && frame.Tag.VLAN() == s.port.VLAN
	switch isRoCE := !errors.Is(err, roce.ErrNotRoCE); {
	case !ours || !isRoCE || !s.owns(frame.Envelope.Dst) && !slices.Contains(s.groups, frame.Envelope.Dst):
		trapped := s.steer(b)
		if ours && !isRoCE && !trapped {
			s.answer(b)
		}
	case err != nil:
		s.port.Counters.CountUndecodable(err)
	default:
		s.inbox.AddFrame(s.port, &frame)
	}
}

// steer queues a frame if a raw packet QP wants it, and reports whether that leaves nothing for the station to do.
func (s *station) steer(frame []byte) (trapped bool) {
	wanted, trapped := s.port.Steering.Claim(frame)
	if wanted {
		s.steered = append(s.steered, link.FramePacket(frame, 0))
	}
	return trapped
}

// flush hands what has been received to the fabric.
func (s *station) flush() {
	s.inbox.Flush()
	if len(s.steered) > 0 {
		s.fabric.Arrive(s.port, &s.rawPath, s.steered)
		s.steered = s.steered[:0]
	}
}
