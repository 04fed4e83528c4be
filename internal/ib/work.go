package ib

import "github.com/rxed-project/rxed/wire/roce"

// SGE is a range of registered memory.
type SGE struct {
	Addr   uint64
	Length uint32
	Key    roce.Key
}

// SendRequest is a send work request in a form that no device model owns.
type SendRequest struct {
	// ID comes back in the completion: the wr_id, or the WQE's index if the ring holds none.
	ID        uint64
	Opcode    Opcode
	Signaled  bool
	Solicited bool
	Fence     bool
	// Checksum asks for the IP, TCP and UDP checksums of a frame or a datagram to be filled in.
	Checksum bool

	// The payload is Inline and then SGEs. Both arrive empty, to be appended to.
	SGEs   []SGE
	Inline []byte

	RemoteAddr uint64
	RKey       roce.Key
	// Immediate is the four bytes read as a big-endian number.
	Immediate uint32
	// Invalidate is the key of a local invalidate or a send with invalidate.
	Invalidate roce.Key
	// SwapAdd and Compare are an atomic's operands. An atomic write's eight bytes are Inline.
	SwapAdd, Compare uint64
	// SRQ is where an XRC request goes.
	SRQ roce.SRQN

	// Detail is set, by [SendRequest.More], for datagrams, DC requests, binds, flushes and bad entries.
	detail    *SendDetail
	hasDetail bool
}

// SendDetail holds the operands that few requests have.
type SendDetail struct {
	// Address and DestQP say where a datagram or a DC request goes, and QKey or DCKey admits it.
	Address Address
	DestQP  roce.QPN
	QKey    roce.QKey
	DCKey   roce.DCKey

	Bind Bind

	FlushLength            uint32
	Placement, Selectivity uint8

	// Status is that of a rejected entry.
	Status Status
	reason Reason
}

// Bind is the operands of a window bind.
type Bind struct {
	// NewKey names the window by its upper 24 bits and gives it a new tag.
	NewKey roce.Key
	// Region is the lkey of the memory region.
	Region       roce.Key
	Addr, Length uint64
	Access       Access
}

// More returns the request's rarer operands, zeroed on first use.
func (r *SendRequest) More() *SendDetail {
	if r.detail == nil {
		r.detail = new(SendDetail)
	} else if !r.hasDetail {
		*r.detail = SendDetail{}
	}
	r.hasDetail = true
	return r.detail
}

// Reject marks an entry that the model could not parse. It completes with the status in its turn.
func (r *SendRequest) Reject(status Status, reason Reason) {
	detail := r.More()
	detail.Status, detail.reason = status, reason
}

// Rejection reports whether the entry was marked by [SendRequest.Reject], and why.
func (r *SendRequest) Rejection() (reason Reason, rejected bool) {
	if !r.hasDetail {
		return reason, false
	}
	return r.detail.reason, r.detail.Status != Success
}

// Clear zeroes the request, and keeps its storage for the next.
func (r *SendRequest) Clear() {
	sges, inline, detail := r.SGEs[:0], r.Inline[:0], r.detail
	*r = SendRequest{}
	r.SGEs, r.Inline, r.detail = sges, inline, detail
}

// ReceiveRequest is a receive work request.
type ReceiveRequest struct {
	ID uint64
	// SGEs arrives empty, to be appended to.
	SGEs []SGE
	// Malformed, if set, says why the model could not parse the entry.
	Malformed *Reason
}

// Violation says which check an error completion failed, for devices that report it.
type Violation uint8

// The violations.
const (
	NoViolation Violation = iota
	BadKey
	BadBounds
	BadRights
	BadDomain
	// BadWrap is a range that runs past the end of the address space.
	BadWrap
	// NoReadsAllowed is a read or an atomic on a QP whose max_rd_atomic is 0.
	NoReadsAllowed
)

// Completion is the outcome of a work request.
type Completion struct {
	ID     uint64
	QPN    roce.QPN
	Status Status
	// Opcode is the request's; for a receive, the sender's.
	Opcode    Opcode
	Receive   bool
	Solicited bool
	Violation Violation
	// GRH says that a datagram's first 40 bytes hold a network header.
	GRH bool
	// ChecksumOK says that a frame or a datagram is TCP or UDP over IPv4, with no wrong checksum.
	ChecksumOK bool
	// SL is 2 for a datagram that came over IPv4, as on Mellanox hardware.
	SL   uint8
	SLID uint16
	// PathBits are those of the LID that a message came to.
	PathBits uint8
	// VLAN is that of a receive's packets. If it is set, SL is their priority.
	VLAN   roce.VLAN
	Length uint32
	// Immediate is the four bytes read as a big-endian number.
	Immediate   uint32
	Invalidated roce.Key
	SrcQP       roce.QPN
	// SRQ is the number of the XRC SRQ that a receive came from.
	SRQ roce.SRQN
}
