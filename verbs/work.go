package verbs

import (
	"fmt"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
)

// Op is an operation.
type Op uint8

// The operations that can be posted, with the fields of [SendWR] that each uses.
// A payload is Local and More, or else Inline.
const (
	OpSend           Op = iota // payload
	OpSendImm                  // payload, Imm
	OpSendInvalidate           // payload, Invalidate: the key of a type 2 window at the peer
	OpWrite                    // payload, Remote
	OpWriteImm                 // payload, Remote, Imm; it uses up a receive at the peer
	OpRead                     // Local and More, Remote
	OpCompareSwap              // Remote, Compare, Value; the old value lands in the 8 bytes of Local
	OpFetchAdd                 // Remote, Value; the old value lands in the 8 bytes of Local
	OpAtomicWrite              // Remote, Value
	OpFlush                    // Remote, Access (FlushGlobal if 0); a Remote of no length means its whole region
	OpBind                     // Window, Local, Access
	OpInvalidate               // Invalidate: the key of a local type 2 window
)

// The operations of a completed receive.
const (
	OpRecv Op = iota + OpInvalidate + 1
	OpRecvImm
	OpRecvInvalidate
	OpRecvWriteImm
)

func (op Op) String() string {
	names := [...]string{
		"Send", "SendImm", "SendInvalidate", "Write", "WriteImm", "Read", "CompareSwap", "FetchAdd",
		"AtomicWrite", "Flush", "Bind", "Invalidate", "Recv", "RecvImm", "RecvInvalidate", "RecvWriteImm",
	}
	if int(op) < len(names) {
		return names[op]
	}
	return fmt.Sprintf("Op(%d)", uint8(op))
}

// Sets of QP types.
const (
	onReliable  = 1<<RC | 1<<XRCSend
	onConnected = onReliable | 1<<UC
	onAll       = onConnected | 1<<UD
)

// operations describes each Op that can be posted.
var operations = [...]struct {
	opcode ib.Opcode
	types  uint8
	// caps must be among the device's.
	caps abi.DeviceCaps
}{
	OpSend:           {ib.Send, onAll | 1<<RawPacket, 0},
	OpSendImm:        {ib.SendImmediate, onAll, 0},
	OpSendInvalidate: {ib.SendInvalidate, onReliable, 0},
	OpWrite:          {ib.Write, onConnected, 0},
	OpWriteImm:       {ib.WriteImmediate, onConnected, 0},
	OpRead:           {ib.Read, onReliable, 0},
	OpCompareSwap:    {ib.CompareSwap, onReliable, 0},
	OpFetchAdd:       {ib.FetchAdd, onReliable, 0},
	OpAtomicWrite:    {ib.AtomicWrite, onReliable, abi.CapAtomicWrite},
	OpFlush:          {ib.Flush, onReliable, abi.CapFlushGlobal},
	OpBind:           {ib.BindWindow, onConnected, abi.CapWindows},
	OpInvalidate:     {ib.LocalInvalidate, onConnected, 0},
}

// SendFlags modify a send work request.
type SendFlags uint8

// The flags.
const (
	// Unsignaled work has no completion unless it fails. It keeps its slot until later, signaled work completes.
	Unsignaled SendFlags = 1 << iota
	// Fence holds the work back until earlier reads and atomics have completed.
	Fence
	// Solicited makes the receive at the peer wake [CQ.WaitSolicited].
	Solicited
	// Checksum has the device fill in the IP and TCP or UDP checksums of a frame, or of a datagram on InfiniBand.
	Checksum
)

// SendWR is a work request for a send queue. Each [Op] says which fields it uses.
type SendWR struct {
	// ID comes back in the completion.
	ID    uint64
	Op    Op
	Flags SendFlags

	// Local is the local memory, and More continues it.
	Local SGE
	More  []SGE
	// Inline is a small payload that is copied when posted, and need not be registered.
	Inline []byte
	Remote RemoteBuffer

	// Imm is big-endian on the wire: C programs see it through ntohl.
	Imm        uint32
	Invalidate Key
	// Compare and Value are in the byte order of the peer's machine when they reach its memory.
	Compare, Value uint64

	Window *MW
	Access Access

	// To is where the work goes, on a UD or XRC QP.
	To Destination
}

// Destination is the receiver of a datagram, or the SRQ that XRC work goes to.
type Destination struct {
	AH   *AH
	QPN  QPN
	QKey QKey
	SRQ  SRQN
}

// RecvWR is a work request for a receive queue.
type RecvWR struct {
	// ID comes back in the completion.
	ID uint64
	// Local is where a message lands, and More continues it.
	Local SGE
	More  []SGE
}
