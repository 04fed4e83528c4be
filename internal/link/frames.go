package link

import (
	"github.com/rxed-project/rxed/internal/link/ethernet"
	"github.com/rxed-project/rxed/wire/roce"
)

// FrameLink is a [Link] that also carries the frames of raw packet QPs. On any other, they stay in the daemon.
type FrameLink interface {
	// SendFrames transmits the payloads as they are, without blocking, and counts on the port what it must drop.
	SendFrames(frames []roce.Packet)
}

// FramePacket returns the packet in which an Ethernet frame travels on a raw path.
// To fault rules and counters it is a datagram for no QP in particular.
func FramePacket(frame []byte, psn roce.PSN) roce.Packet {
	return roce.Packet{Opcode: roce.UD.Opcode(roce.SendOnly), DestQP: roce.MulticastQPN, PSN: psn, Payload: frame}
}

// Recipient is a QP that a flow of a port steers a frame to.
type Recipient struct {
	Port *Port
	QPN  roce.QPN
}

// AppendRecipients appends those of a frame that came by way of a port, in the order of the ports.
// Like a hub, a link shows each frame to all of its ports.
func (f *Fabric) AppendRecipients(to []Recipient, via *Port, path *Path, frame []byte) []Recipient {
	fields := ethernet.FieldsOf(frame)
	for _, port := range f.Ports {
		if port.Link != via.Link || !port.Hears(via) {
			continue
		}
		var sender roce.QPN
		if port == via {
			sender = path.SenderQP
		}
		for _, flow := range port.Steering.match(&fields, sender) {
			to = append(to, Recipient{port, flow.QPN})
		}
	}
	return to
}
