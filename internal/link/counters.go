package link

import (
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link/ethernet"
	"github.com/rxed-project/rxed/wire/roce"
)

// Drop is why a packet was discarded.
type Drop uint8

// The causes of a drop.
const (
	DropICRC Drop = iota
	DropLength
	DropOpcode
	DropPKey
	DropQKey
	DropUnknownQP
	DropWrongSource
	DropQPState
	DropNoReceive
	DropSequence
	DropAccess
	DropNoRoute
	DropPortDown
	DropSendFailed
	DropFault
	DropOverflow

	NumDrops
)

func (d Drop) String() string {
	return [NumDrops]string{
		"icrc", "length", "opcode", "pkey", "qkey", "unknown_qp", "wrong_source", "qp_state",
		"no_receive", "sequence", "access", "no_route", "port_down", "send_failed", "fault", "overflow",
	}[d]
}

// Traffic counts packets and their payload bytes.
type Traffic struct {
	Packets, Bytes uint64
	// Multicast counts those of Packets that were multicast.
	Multicast uint64
}

// Naks counts negative acknowledgements by kind.
type Naks struct {
	RNR, Sequence, InvalidRequest, RemoteAccess, RemoteOperation uint64
}

// Counters are a port's totals since the daemon started.
type Counters struct {
	Sent, Received         Traffic
	NaksSent, NaksReceived Naks
	Drops                  [NumDrops]uint64

	// Retransmitted counts packets sent again, and Timeouts the ACK time-outs.
	Retransmitted, Timeouts uint64
	// Writes, Reads and Atomics count the requests that have arrived in sequence.
	Writes, Reads, Atomics uint64
	// Duplicates and OutOfSequence count requests that arrived so.
	Duplicates, OutOfSequence uint64

	// Marked counts packets that arrived with a congestion mark, and CNPsSent the notifications that answered them.
	Marked, CNPsSent uint64
	// CNPsHandled counts the notifications that came from the peer of the QP that they name, and CNPsIgnored the rest.
	CNPsHandled, CNPsIgnored uint64

	// Sends and Receives count finished work requests by status, signalled or not.
	Sends, Receives [ib.NumStatuses]uint64

	// DCConnects counts the connections that DC targets have accepted.
	DCConnects uint64

	CQOverflows, LinkDowned uint64
	// ArrivedWhileDown counts the drops of [DropPortDown] that were inbound.
	ArrivedWhileDown uint64
}

// Add adds other totals.
func (t *Traffic) Add(more Traffic) {
	t.Packets, t.Bytes, t.Multicast = t.Packets+more.Packets, t.Bytes+more.Bytes, t.Multicast+more.Multicast
}

// Count adds a burst to the totals.
func (t *Traffic) Count(path *Path, packets []roce.Packet) {
	t.Packets += uint64(len(packets))
	if len(packets) > 0 && packets[0].DestQP == roce.MulticastQPN && path.Dst.IsMulticast() {
		t.Multicast += uint64(len(packets))
	}
	for i := range packets {
		t.Bytes += uint64(len(packets[i].Payload))
		if path.Raw && ethernet.IsMulticast(packets[i].Payload) {
			t.Multicast++
		}
	}
}
