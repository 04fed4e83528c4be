package transport

import (
	"cmp"
	"fmt"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/ethernet"
	"github.com/rxed-project/rxed/internal/transport/congestion"
	"github.com/rxed-project/rxed/wire/roce"
)

// Quirks are the ways in which the transports of device models differ. They come from its profile.
type Quirks struct {
	// AtomicsImplied makes a QP's right to read or write admit atomics too.
	AtomicsImplied bool
	// IndexedWork says that a request's ID is its index in the ring rather than its wr_id.
	IndexedWork bool
	// HasSQE makes a failed UC or UD send stop only the send queue.
	HasSQE bool
	// HasStaticRates holds packets to the rate of their address vector.
	HasStaticRates bool
	// OnlyFatalEvents raises the fatal event for a refused request, whatever was wrong with it.
	OnlyFatalEvents bool
}

// QPConfig describes a queue pair. Only Owner and Port may change afterwards.
type QPConfig struct {
	QPN   roce.QPN
	Type  ib.QPType
	Owner *ib.Owner
	Port  *link.Port
	// Domain is nil, and XRC is set, for an XRC target.
	Domain *Domain
	XRC    *XRCDomain
	// DCKey is what the initiators of a DC target must know.
	DCKey roce.DCKey

	// Sends is nil for an XRC or DC target. Receives is nil with an SRQ, and for XRC and DC.
	Sends             SendQueue
	Receives          ReceiveQueue
	SRQ               *SRQ
	SendCQ, ReceiveCQ *CQ
	Capacities        ib.Capacities
	SignalAll         bool
	// BlockOwnMulticast keeps the QP's own multicast from it.
	BlockOwnMulticast bool
	// Checksums makes a UD or raw packet QP check IP checksums, and fill them in for the requests that ask.
	Checksums bool

	// MaxMessage is the length of the device's longest message; 0 stands for [MaxMessage].
	MaxMessage uint32
	Quirks     Quirks

	// Raise delivers an asynchronous event, and Changed follows each change of state.
	Raise   func(ib.Event)
	Changed func(ib.QPState)
	// Backlogged, if set, hears when requests of a QP in RTS begin and cease to wait for room on a network.
	Backlogged func(bool)
}

// qpContext is what the parts of a QP share. They read its attributes, and only the QP changes them.
type qpContext struct {
	QPConfig
	shared     *shared
	watch      watch
	protection protection
	service    roce.Service

	attr ib.Attributes
	path link.Path
	// connection is in each packet of DC.
	connection roce.DCConnection
	// mtu is the path MTU in bytes.
	mtu       int
	rateLimit congestion.RateLimit
	interest
}

func newContext(config QPConfig, s *shared, w watch) qpContext {
	c := qpContext{QPConfig: config, shared: s, watch: w}
	c.protection = protection{keys: &s.keys, qpn: config.QPN, watch: w}
	c.MaxMessage = cmp.Or(c.MaxMessage, MaxMessage)
	switch config.Type {
	case ib.RC:
		c.service = roce.RC
	case ib.UC:
		c.service = roce.UC
	case ib.UD:
		c.service = roce.UD
	case ib.XRCInitiator, ib.XRCTarget:
		c.service = roce.XRC
	case ib.DCInitiator, ib.DCTarget:
		c.service = roce.DC
	}
	return c
}

func (c *qpContext) now() clock.Time { return c.shared.config.Clock.Now() }

// meter counts packets against a static rate.
func (c *qpContext) meter(rate uint8, packets []roce.Packet) {
	if rate == 0 || !c.Quirks.HasStaticRates {
		return
	}
	bytes := 0
	for i := range packets {
		bytes += packets[i].Len()
	}
	c.rateLimit.Charge(c.now(), rate, bytes)
}

// payloadLimit returns the most bytes that one packet carries.
func (c *qpContext) payloadLimit() int {
	switch c.Type {
	case ib.UD:
		return c.Port.MTU().Bytes()
	case ib.RawPacket:
		return ethernet.MaxFrame
	}
	return c.mtu
}

// packetsIn returns how many packets a message takes.
func (c *qpContext) packetsIn(length uint32) int { return max(1, (int(length)+c.mtu-1)/c.mtu) }

func (c *qpContext) tooLong(length uint64) ib.Reason {
	return because(ib.IDTooLong, "the message has %d bytes or more, and the limit on %s is %d", length, c.Port.Name,
		c.MaxMessage).
		Hint("Take max_msg_sz from ibv_query_port, and split longer messages.")
}

// nameID names a request by its ID, as the program knows it.
func (c *qpContext) nameID(id uint64) string {
	if c.Quirks.IndexedWork {
		return fmt.Sprintf("WQE %d", id)
	}
	return fmt.Sprintf("wr_id %d", id)
}

func (c *qpContext) name(w *WQE) string { return w.Opcode.String() + " " + c.nameID(w.ID) }
