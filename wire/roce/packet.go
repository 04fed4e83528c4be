package roce

// Port is the UDP destination port of RoCEv2.
const Port = 4791

// QPN is a 24-bit queue pair number.
type QPN uint32

// Queue pair numbers with a fixed meaning.
const (
	ManagementQPN QPN = 1
	MulticastQPN  QPN = 0xffffff
)

// SRQN is the 24-bit number of an XRC shared receive queue.
type SRQN uint32

// Key is a local or remote memory key.
type Key uint32

// QKey admits a datagram to a UD queue pair.
type QKey uint32

// DCKey admits an initiator to a DC target.
type DCKey uint64

// PKey is a partition key.
type PKey uint16

// DefaultPKey is full membership of the default partition.
const DefaultPKey PKey = 0xffff

// Packet is one transport packet, from the base transport header to the end of
// the payload. [Opcode.Headers] says which extension fields apply; the others
// are ignored. Padding and the ICRC follow from the rest.
type Packet struct {
	Opcode    Opcode
	Solicited bool
	MigReq    bool
	AckReq    bool
	FECN      bool
	BECN      bool
	PKey      PKey
	DestQP    QPN
	PSN       PSN

	VA     uint64 // RETH and AtomicETH
	RKey   Key    // RETH and AtomicETH
	Length uint32 // RETH

	SwapAdd  uint64 // AtomicETH
	Compare  uint64 // AtomicETH
	Original uint64 // AtomicAckETH

	MSN      uint32   // AETH
	Syndrome Syndrome // AETH

	Placement   uint8 // FETH
	Selectivity uint8 // FETH

	QKey  QKey // DETH
	SrcQP QPN  // DETH
	SRQ   SRQN // XRCETH

	Immediate  uint32 // ImmDt, as a big-endian number
	Invalidate Key    // IETH

	Connection DCConnection // DCETH

	Payload []byte
}
