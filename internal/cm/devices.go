package cm

import (
	"cmp"
	"maps"
	"slices"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/link"
)

// devicePort is a device as one of its ports leads to it. An id is bound to both.
type devicePort struct {
	*device.Device
	Port *link.Port
}

// AddDevice lets ids use a device.
func (m *Manager) AddDevice(d *device.Device) {
	for _, port := range d.Ports {
		p := &devicePort{Device: d, Port: port}
		m.ports = append(m.ports, p)
		port.Watch(func(change link.Change) {
			if change == link.StateChanged && !port.Up() {
				m.announceFailOver(p)
			}
		})
	}
}

// announceFailOver raises ADDR_CHANGE on the ids of a port that has gone down, if another port of the device
// has their address. Such ports stand for a bond, whose fail-over is all that gives this event on Linux.
func (m *Manager) announceFailOver(down *devicePort) {
	for _, id := range m.idsOn(down.Device) {
		src, _ := id.gids()
		takesOver := func(port *link.Port) bool { return port.Up() && port.IndexOf(src) >= 0 }
		if id.device == down && slices.ContainsFunc(down.Ports, takesOver) {
			id.raise(abi.CMEvent{Event: abi.CMAddrChange})
		}
	}
}

// RemoveDevice does as [Manager.FailDevice] to all ids of a device, and keeps new ones from it.
// It comes before the device's ports leave their links, and sends its messages at once.
func (m *Manager) RemoveDevice(d *device.Device) {
	m.FailDevice(d)
	for _, id := range m.idsOn(d) {
		id.loseDevice()
	}
	m.Flush()
	m.ports = slices.DeleteFunc(m.ports, func(p *devicePort) bool { return p.Device == d })
	m.ForgetConnections(d)
}

// ForgetConnections silently drops the connections of a device whose ids have all gone, and their unsent messages.
func (m *Manager) ForgetConnections(d *device.Device) {
	m.outbox = slices.DeleteFunc(m.outbox, func(out mad) bool { return slices.Contains(d.Ports, out.from) })
	for _, c := range m.connections {
		if c.device.Device == d {
			c.forget()
		}
	}
}

// FailDevice ends the connections of a device, and raises DEVICE_REMOVAL on its ids, which can then
// only be destroyed. Listeners on a wildcard go on, and Linux counts loopback as one.
func (m *Manager) FailDevice(d *device.Device) {
	for _, id := range m.allIDs() {
		id.discardRequests(d)
	}
	for _, id := range m.idsOn(d) {
		if id.state != listening || !id.local.IP.IsLoopback() {
			id.loseDevice()
		}
	}
}

func (id *endpoint) loseDevice() {
	if id.connection != nil {
		id.connection.abandon()
	}
	id.releasePort()
	id.state, id.connection = removed, nil
	id.raise(abi.CMEvent{Event: abi.CMDeviceRemoval})
}

// discardRequests rejects the listener's unread requests that came by way of a device.
func (id *endpoint) discardRequests(d *device.Device) {
	for e := id.events.first; e != nil; {
		next := e.links[ofID].next
		if e.request != nil && e.request.connection.device.Device == d {
			id.channel.unlink(e)
			id.channel.announce()
			e.discard()
		}
		e = next
	}
}

// idsOn returns the ids that use a device.
func (m *Manager) idsOn(d *device.Device) []*endpoint {
	return slices.DeleteFunc(m.allIDs(), func(id *endpoint) bool {
		return id.device == nil || id.device.Device != d || id.state == removed
	})
}

// allIDs returns the ids of all processes, oldest first.
func (m *Manager) allIDs() (ids []*endpoint) {
	for _, c := range m.clients {
		ids = slices.AppendSeq(ids, maps.Values(c.ids.table))
	}
	slices.SortFunc(ids, func(a, b *endpoint) int { return cmp.Compare(a.serial, b.serial) })
	return ids
}
