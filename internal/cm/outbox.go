package cm

import (
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// mad is a management datagram on its way out.
type mad struct {
	from    *link.Port
	path    link.Path
	payload []byte
}

// send queues a message, because nothing may be sent while a packet is being received.
func (m *Manager) send(from *link.Port, path link.Path, message *message) {
	path.SrcPort, path.SenderQP = roce.DatagramSourcePort(roce.ManagementQPN), roce.ManagementQPN
	path.VLAN = from.VLANOf(path.Src)
	m.outbox = append(m.outbox, mad{from, path, message.encode()})
	switch {
	case len(m.outbox) > 1:
	case m.Spacing > 0:
		m.spacer.Set(m.Spacing)
	default:
		m.Fabric.Defer(m.Flush)
	}
}

// Flush sends the queued messages now. A daemon that ends calls it after closing its clients.
func (m *Manager) Flush() {
	mads := m.outbox
	m.outbox = nil
	for i := range mads {
		m.transmit(&mads[i])
	}
}

func (m *Manager) sendOldest() {
	if len(m.outbox) == 0 {
		return
	}
	oldest := m.outbox[0]
	m.outbox = m.outbox[1:]
	m.transmit(&oldest)
	if len(m.outbox) > 0 {
		m.spacer.Set(m.Spacing)
	}
}

func (m *Manager) transmit(out *mad) {
	if sender := out.path.Sender; sender != nil && sender.Run != nil {
		traffic := sender.Run.TrafficOn(out.from.Device())
		traffic.PacketsSent++
		traffic.BytesSent += uint64(len(out.payload))
	}
	m.psn = m.psn.Add(1)
	m.Fabric.Send(out.from, &out.path, []roce.Packet{{
		Opcode: roce.UD.Opcode(roce.SendOnly), PKey: roce.DefaultPKey, DestQP: roce.ManagementQPN, PSN: m.psn,
		QKey: roce.ManagementQKey, SrcQP: roce.ManagementQPN, Payload: out.payload,
	}})
}
