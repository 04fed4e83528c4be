package objects

import (
	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/transport"
)

// AddLiveTraffic adds the traffic of the context's QPs, which their run is given only as they are destroyed.
func (c *Context) AddLiveTraffic(to *report.Traffic) {
	for qp := range c.client.qps.all(c) {
		if qp.handles[0] == qp {
			addTraffic(to, qp.transport)
		}
	}
}

func addTraffic(to *report.Traffic, qp *transport.QP) {
	totals := qp.Snapshot().Totals
	to.PacketsSent += totals.Sent.Packets
	to.BytesSent += totals.Sent.Bytes
	to.PacketsReceived += totals.Received.Packets
	to.BytesReceived += totals.Received.Bytes
}
