package emulator

import (
	"github.com/rxed-project/rxed/internal/cm"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

func (e *Emulator) serveConnections() {
	e.cm = cm.New(cm.Config{
		Clock: &e.loop.Clock, Fabric: e.fabric, Devices: e.devices, Report: e.report, Scale: e.engine.Scale, CloseQP: e.closeQP,
	})
	e.engine.Management = e.cm.Receive
	e.server.AddNode(proto.NodeCM, e.cm.Node())
}

// closeQP waits for the next turn of the loop, because it is called while the transport is receiving.
func (e *Emulator) closeQP(owner *ib.Owner, qpn roce.QPN) {
	e.loop.Clock.NewTimer(func() {
		if qp := e.engine.Lookup(qpn); qp != nil && qp.Owner == owner {
			qp.Modify(ib.Attributes{State: ib.Error}, nil)
		}
	}).Set(0)
}
