package emulator

import (
	"os"
	"strings"
	"time"

	"github.com/rxed-project/rxed/internal/control/admin"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/fault"
	"github.com/rxed-project/rxed/internal/uverbs"
)

func (e *Emulator) serveStatus() {
	admin.GetStatus.Handle(e.mux, func(_ *admin.Session, withQPs bool) (status admin.Status, err error) {
		err = e.do(func() error {
			status = e.status(withQPs)
			return nil
		})
		return status, err
	})
}

func (e *Emulator) status(withQPs bool) admin.Status {
	status := admin.Status{
		PID: os.Getpid(), Socket: e.socket.path, UptimeSeconds: time.Duration(e.loop.Clock.Now()).Seconds(),
		Clients: []admin.Client{}, Listeners: []admin.Listener{}, Faults: describeFaults(e.faults.Rules()),
	}
	objects := map[*device.Device]map[string]int{}
	for _, d := range e.devices {
		described := e.describeDevice(d)
		status.Devices, objects[d] = append(status.Devices, described), described.Objects
	}
	contexts := map[*ib.Owner][]*uverbs.Context{}
	for _, c := range e.host.Contexts() {
		contexts[c.Owner] = append(contexts[c.Owner], c)
	}
	for _, p := range e.server.Processes() {
		client := admin.Client{PID: p.Owner.PID, Command: p.Owner.Command, Objects: noObjects(), QPs: []admin.QP{}}
		client.Objects["cm_id"] = e.cm.IDs(p.Owner)
		for _, c := range contexts[p.Owner] {
			countObjects(client.Objects, c)
			countObjects(objects[c.Device], c)
			if withQPs {
				for _, qp := range c.QPs() {
					client.QPs = append(client.QPs, e.describeQP(qp))
				}
			}
		}
		status.Clients = append(status.Clients, client)
	}
	for _, l := range e.cm.Listeners() {
		status.Listeners = append(status.Listeners, admin.Listener{
			PID: l.Owner.PID, Address: l.Addr.Addr(), Port: l.Addr.Port(), Space: l.Space, Device: l.Device, Waiting: l.Waiting, Backlog: l.Backlog,
		})
	}
	return status
}

func noObjects() map[string]int {
	return map[string]int{"context": 0, "pd": 0, "mr": 0, "mw": 0, "cq": 0, "qp": 0, "srq": 0, "ah": 0, "xrcd": 0}
}

func countObjects(into map[string]int, c *uverbs.Context) {
	into["context"]++
	for kind, n := range c.Objects() {
		into[strings.ToLower(kind)] += n
	}
}

func (e *Emulator) describeDevice(d *device.Device) admin.Device {
	port := d.Port
	described := admin.Device{
		Name: d.Name, Model: d.Kind.Name, Link: d.Link, Up: port.Up(), MTU: port.MTU().Bytes(), LID: port.LID,
		GIDs: []admin.GID{}, Objects: noObjects(), Counters: nameCounters(&port.Counters),
	}
	for i, gid := range port.GIDs() {
		if gid.Addr.IsValid() {
			described.GIDs = append(described.GIDs, admin.GID{Index: i, Address: gid.Addr, Interface: gid.Interface})
		}
	}
	for action, hits := range e.faults.Hits(port) {
		if action := fault.Action(action); action != fault.TimeScale { // which belongs to no device
			described.Counters[admin.FaultHits+strings.ReplaceAll(action.String(), "-", "_")] = hits
		}
	}
	return described
}

func nameCounters(c *link.Counters) map[string]uint64 {
	named := map[string]uint64{
		admin.PacketsSent: c.Sent.Packets, admin.PacketsReceived: c.Received.Packets,
		admin.BytesSent: c.Sent.Bytes, admin.BytesReceived: c.Received.Bytes,
		admin.PacketsRetransmitted: c.Retransmitted, admin.AckTimeouts: c.Timeouts,
		admin.DuplicateRequests: c.Duplicates, admin.UnorderedRequests: c.OutOfSequence,
		admin.CQOverruns: c.CQOverflows, admin.LinkDowns: c.LinkDowned,
	}
	for cause, n := range c.Drops {
		named[admin.Dropped+link.Drop(cause).String()] = n
	}
	for prefix, naks := range map[string]link.Naks{admin.NaksSent: c.NaksSent, admin.NaksReceived: c.NaksReceived} {
		named[prefix+"rnr"], named[prefix+"sequence"] = naks.RNR, naks.Sequence
		named[prefix+"invalid_request"], named[prefix+"remote_access"] = naks.InvalidRequest, naks.RemoteAccess
		named[prefix+"remote_operation"] = naks.RemoteOperation
	}
	for _, status := range append(ib.Failures(), ib.Success) {
		name := strings.ToLower(status.String())
		named[admin.SendsFinished+name], named[admin.ReceivesFinished+name] = c.Sends[status], c.Receives[status]
	}
	return named
}

func (e *Emulator) describeQP(qp uverbs.QPStatus) admin.QP {
	now := qp.Snapshot()
	described := admin.QP{
		QPN: qp.QPN, Device: qp.Port.Name, Type: qp.Type.String(), State: now.Attributes.State.String(), LastError: now.LastError,
		PacketsSent: now.Sent.Packets, PacketsReceived: now.Received.Packets, BytesSent: now.Sent.Bytes, BytesReceived: now.Received.Bytes,
	}
	if qp.Sends != nil {
		described.SendQueue = &admin.Queue{Used: qp.WaitingSends + uint32(now.Outstanding), Depth: qp.Capacities.SendDepth}
	}
	if qp.Receives != nil {
		described.ReceiveQueue = &admin.Queue{Used: qp.WaitingReceives, Depth: qp.Capacities.ReceiveDepth}
	}
	if path := &now.Path; qp.Type != ib.UD && (path.Dst.IsValid() || path.DLID != 0) {
		described.Peer = &admin.Peer{QPN: now.Attributes.DestQPN, Address: path.Dst, LID: path.DLID}
		if peer := e.engine.Lookup(now.Attributes.DestQPN); peer != nil && peer.Port.Accepts(qp.Port, path) {
			described.Peer.PID = peer.Owner.PID
		}
	}
	return described
}
