package core

import (
	"slices"
	"strings"
	"time"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/fault"
	"github.com/rxed-project/rxed/internal/objects"
)

// qpsPerTurn bounds how long a status keeps the core from its other work.
const qpsPerTurn = 256

// Status describes a host's core. QPs are described some at a time, and so not all at one instant.
func Status(h Host, withQPs bool) (status report.Status, err error) {
	var qps [][]*objects.QP
	err = h.Do(func(c *Core) error {
		status, qps = c.summarize(withQPs)
		return nil
	})
	for i := range qps {
		client := &status.Clients[i]
		for some := range slices.Chunk(qps[i], qpsPerTurn) {
			described, err := Ask(h, func(c *Core) ([]report.QP, error) { return c.describeQPs(some), nil })
			if err != nil {
				return status, err
			}
			client.QPs = append(client.QPs, described...)
		}
	}
	return status, err
}

func (c *Core) describeQPs(qps []*objects.QP) (described []report.QP) {
	for _, qp := range qps {
		if status, exists := qp.Status(); exists {
			described = append(described, c.describeQP(status))
		}
	}
	return described
}

// summarize describes all but the QPs, which it returns for each client if they are wanted.
func (c *Core) summarize(withQPs bool) (status report.Status, qps [][]*objects.QP) {
	status = report.Status{
		UptimeSeconds: time.Duration(c.clock.Now()).Seconds(),
		Clients:       []report.Client{}, Listeners: []report.Listener{}, Faults: describeFaults(c.faults.Rules()),
	}
	counts := map[*device.Device]map[string]int{}
	for _, d := range c.devices {
		described := c.describeDevice(d)
		status.Devices, counts[d] = append(status.Devices, described), described.Objects
	}
	contexts := map[*ib.Owner][]*objects.Context{}
	for _, context := range c.objects.Contexts() {
		contexts[context.Owner] = append(contexts[context.Owner], context)
	}
	byPID := func(a, b *Client) int { return a.Owner().PID - b.Owner().PID }
	for _, p := range slices.SortedStableFunc(slices.Values(c.clients), byPID) {
		client := report.Client{
			PID: p.Owner().PID, Command: p.Owner().Command, Objects: noObjects(), QPs: []report.QP{},
			Host: p.Owner().Host,
		}
		client.Objects["cm_id"] = c.cm.IDs(p.Owner())
		var own []*objects.QP
		for _, context := range contexts[p.Owner()] {
			countObjects(client.Objects, context)
			if ofDevice, listed := counts[context.Device]; listed { // a context can outlast its device
				countObjects(ofDevice, context)
			}
			if withQPs {
				own = append(own, context.QPs()...)
			}
		}
		status.Clients, qps = append(status.Clients, client), append(qps, own)
	}
	for _, l := range c.cm.Listeners() {
		status.Listeners = append(status.Listeners, report.Listener{
			PID: l.Owner.PID, Address: l.Addr.Addr(), Port: l.Addr.Port(), Space: l.Space, Device: l.Device,
			Waiting: l.Waiting, Backlog: l.Backlog, Host: l.Owner.Host,
		})
	}
	return status, qps
}

func noObjects() map[string]int {
	return map[string]int{
		"context": 0, "pd": 0, "mr": 0, "mw": 0, "cq": 0, "qp": 0, "srq": 0, "ah": 0, "xrcd": 0, "flow": 0,
	}
}

func countObjects(into map[string]int, c *objects.Context) {
	into["context"]++
	for kind, n := range c.Counts() {
		into[strings.ToLower(objects.Kind(kind).String())] += n
	}
}

func (c *Core) describeDevice(d *device.Device) report.Device {
	var ports []report.Port
	totals := map[string]uint64{}
	for _, port := range d.Ports {
		described := c.describePort(port)
		ports = append(ports, described)
		for name, n := range described.Counters {
			totals[name] += n
		}
	}
	first := ports[0]
	if len(ports) == 1 {
		ports = nil
	}
	return report.Device{
		Name: d.Name, Model: d.Kind.Name, Link: first.Link, Up: first.Up, MTU: first.MTU, LID: first.LID,
		GIDs: first.GIDs, Objects: noObjects(), Counters: totals, Ports: ports, Host: d.Host,
	}
}

func (c *Core) describePort(port *link.Port) report.Port {
	described := report.Port{
		Number: port.Number, Link: port.LinkName, Up: port.Up(), MTU: port.MTU().Bytes(), LID: port.LID,
		GIDs: []report.GID{}, Counters: nameCounters(&port.Counters),
	}
	for i, gid := range port.GIDs() {
		if gid.Addr.IsValid() {
			described.GIDs = append(described.GIDs, report.GID{
				Index: i, Address: gid.Addr, Interface: gid.Interface, RoCEv1: gid.Type == link.RoCEv1,
				VLAN: gid.VLAN,
			})
		}
	}
	for action, hits := range c.faults.Hits(port) {
		if action := fault.Action(action); action != fault.TimeScale { // which belongs to no device
			described.Counters[report.FaultsPrefix+strings.ReplaceAll(action.String(), "-", "_")] = hits
		}
	}
	return described
}

func nameCounters(c *link.Counters) map[string]uint64 {
	named := map[string]uint64{
		report.PacketsSent: c.Sent.Packets, report.PacketsReceived: c.Received.Packets,
		report.BytesSent: c.Sent.Bytes, report.BytesReceived: c.Received.Bytes,
		report.PacketsRetransmitted: c.Retransmitted, report.AckTimeouts: c.Timeouts,
		report.DuplicateRequests: c.Duplicates, report.OutOfSequenceRequests: c.OutOfSequence,
		report.CQOverruns: c.CQOverflows, report.LinkDowns: c.LinkDowned,
		report.MarkedPackets: c.Marked, report.CNPsSent: c.CNPsSent,
		report.CNPsHandled: c.CNPsHandled, report.CNPsIgnored: c.CNPsIgnored, report.DCConnects: c.DCConnects,
	}
	for cause, n := range c.Drops {
		named[report.DroppedPrefix+link.Drop(cause).String()] = n
	}
	for prefix, naks := range map[string]link.Naks{
		report.NaksSentPrefix: c.NaksSent, report.NaksReceivedPrefix: c.NaksReceived,
	} {
		named[prefix+"rnr"], named[prefix+"sequence"] = naks.RNR, naks.Sequence
		named[prefix+"invalid_request"], named[prefix+"remote_access"] = naks.InvalidRequest, naks.RemoteAccess
		named[prefix+"remote_operation"] = naks.RemoteOperation
	}
	for _, status := range append(ib.Failures(), ib.Success) {
		name := strings.ToLower(status.String())
		named[report.SendsPrefix+name], named[report.ReceivesPrefix+name] = c.Sends[status], c.Receives[status]
	}
	return named
}

func (c *Core) describeQP(qp objects.QPStatus) report.QP {
	now := qp.Snapshot()
	described := report.QP{
		QPN: qp.QPN, Device: qp.Port.Name, Port: qp.Port.Number,
		Type: qp.Type.String(), State: now.Attributes.State.String(),
		LastError: now.LastError, PacketsSent: now.Sent.Packets, PacketsReceived: now.Received.Packets,
		BytesSent: now.Sent.Bytes, BytesReceived: now.Received.Bytes,
	}
	if qp.Sends != nil {
		described.SendQueue = &report.Queue{
			Used: qp.WaitingSends + uint32(now.Outstanding), Depth: qp.Capacities.SendDepth,
		}
	}
	if qp.Receives != nil {
		described.ReceiveQueue = &report.Queue{Used: qp.WaitingReceives, Depth: qp.Capacities.ReceiveDepth}
	}
	if path := &now.Path; qp.Type != ib.UD && (path.Dst.IsValid() || path.DLID != 0) {
		described.Peer = &report.Peer{QPN: now.Attributes.DestQPN, Address: path.Dst, LID: path.DLID}
		if peer := c.engine.Lookup(now.Attributes.DestQPN); peer != nil && peer.Port.Accepts(qp.Port, path) {
			described.Peer.PID, described.Peer.Host = peer.Owner.PID, peer.Owner.Host
		}
	}
	return described
}
