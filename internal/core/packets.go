package core

import (
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// packetPath leads packets up from the fabric, to parts that are made after it because they send through it.
type packetPath struct{ core *Core }

func (p packetPath) filter(hop link.Hop, packets []roce.Packet) { p.core.faults.Filter(hop, packets) }

func (p packetPath) Receive(via *link.Port, path *link.Path, packets []roce.Packet) {
	p.core.engine.Receive(via, path, packets)
}

func (p packetPath) Locate(qpn roce.QPN) (*ib.Owner, *link.Port) { return p.core.engine.Locate(qpn) }

func (p packetPath) manage(via *link.Port, path *link.Path, packet *roce.Packet) {
	p.core.cm.Receive(via, path, packet)
}
