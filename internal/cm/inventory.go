package cm

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/cm/sockaddr"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// LinuxState is Linux's enum rdma_cm_state.
type LinuxState uint8

const (
	linuxIdle            LinuxState = 0
	linuxAddressResolved LinuxState = 2
	linuxRouteResolved   LinuxState = 4
	linuxConnect         LinuxState = 5
	linuxDisconnect      LinuxState = 6
	linuxBound           LinuxState = 7
	linuxListen          LinuxState = 8
	linuxDeviceRemoval   LinuxState = 9
)

// IDStatus describes an id.
type IDStatus struct {
	Serial uint32
	// Port is 0 for a listener on the wildcard address.
	Port          uint8
	Space         abi.PortSpace
	State         LinuxState
	Local, Remote sockaddr.Addr
	// QPN is 0 without a connection.
	QPN    roce.QPN
	QPType ib.QPType
}

// IDTable shows the ids of a process to those who list them.
type IDTable struct{ client *client }

// Table returns the ids of a process.
func (m *Manager) Table(owner *ib.Owner) IDTable { return IDTable{m.clients[owner]} }

// Slots returns a number above every slot in use.
func (t IDTable) Slots() int {
	if t.client == nil || len(t.client.ids.table) == 0 {
		return 0
	}
	return int(t.client.ids.highest) + 1
}

// At describes the id in a slot, if it uses the device. A listener on the wildcard address uses all that it can see.
func (t IDTable) At(slot int, d *device.Device) (IDStatus, bool) {
	id := t.client.ids.table[abi.Handle(slot)]
	var status IDStatus
	switch {
	case id == nil:
		return status, false
	case id.device != nil && id.device.Device == d:
		status.Port = id.device.Port.Number
	case id.device != nil || id.state != listening || !d.VisibleTo(id.owner()):
		return status, false
	}
	status.Serial, status.Space, status.QPType = uint32(id.serial), id.space, id.qpType
	status.Local, status.Remote = id.local, id.remote
	status.State = [...]LinuxState{
		idle: linuxIdle, bound: linuxBound, listening: linuxListen, addressResolved: linuxAddressResolved,
		routeResolved: linuxRouteResolved, connecting: linuxConnect, removed: linuxDeviceRemoval,
	}[id.state]
	if c := id.connection; c != nil {
		status.QPN = c.qpn
		if c.state == dreqReceived || c.state == timeWait {
			status.State = linuxDisconnect
		}
	}
	return status, true
}
