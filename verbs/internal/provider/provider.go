// Package provider defines what package verbs needs for each device model: the
// driver's part of the commands that make rings, and the rings themselves.
//
// Package verbs checks every request against the [Traits] and the queue's
// capacities, runs all other commands, and wakes the daemon after each Commit.
// It also does the locking. Calls on a Context never overlap. Each queue has a
// lock, which is held for its methods, so different queues run concurrently.
// Staging, committing and polling must not allocate.
package provider

import (
	"errors"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/wire/roce"
)

// ErrQueueFull is the error of staging an entry that has no room.
var ErrQueueFull = errors.New("the queue is full")

// Open starts a context. It must call env.GetContext once, before anything else.
type Open func(env Env) (Context, error)

// Env is what a provider may use of its device.
type Env struct {
	// File maps the device's pages, and allocates the memory of the provider's own rings.
	File channel.File
	// Emulated is false for a device of the kernel.
	Emulated    bool
	GetContext  func(channel.DriverData) error
	QueryDevice func(channel.DriverData) (abi.ExQueryDeviceResp, error)
}

// Traits are the features and limits that the device query does not tell.
type Traits struct {
	// Model, if set, takes the place of the one that the device was listed with.
	Model   string
	QPTypes []ib.QPType
	Opcodes []ib.Opcode

	MaxInline uint32
	// MoreInline says that the device may take more than MaxInline, and will refuse what is too much.
	MoreInline                       bool
	ResizeCQ, Reregister, Timestamps bool
}

// Context is a provider's state for one open device. Each Create method calls
// create once, with the sizes that the command should ask for. If it fails
// after that, the caller destroys the device's object.
type Context interface {
	Traits() Traits
	CreateCQ(spec CQSpec, create func(depth uint32, driver channel.DriverData) (abi.CreateCQResp, error)) (CQ, error)
	// CreateQP is not called for XRC targets, which have no queues.
	CreateQP(spec QPSpec, create func(ib.Capacities, channel.DriverData) (abi.CreateQPResp, error)) (QP, error)
	CreateSRQ(
		spec SRQSpec, create func(depth, sges uint32, driver channel.DriverData) (abi.CreateSRQResp, error),
	) (SRQ, error)
	// Close comes after every queue's Close.
	Close()
}

// CQSpec describes a new completion queue.
type CQSpec struct {
	// Depth is at least 1.
	Depth      uint32
	Timestamps bool
	// Notify runs the notification command, for providers that arm by it.
	Notify func(solicitedOnly bool) error
	// Fail tells, from within Next, that the queue cannot be read.
	Fail func(error)
}

// CQ is a completion ring.
type CQ interface {
	Depth() uint32
	// Next fills in a zeroed c from the next entry. It returns false if there is none.
	Next(c *Completion) bool
	// Release ends a run of Next calls that found something, and gives the entries back to the device.
	Release()
	// Arm asks for one event, at the next completion. The caller polls afterwards, and until Notified
	// never follows a request for any completion with one for solicited ones, which would overwrite it.
	Arm(solicitedOnly bool) error
	// Notified says that an event of this CQ has been read.
	Notified()
	Resize(depth uint32, resize func(depth uint32, driver channel.DriverData) (abi.ResizeCQResp, error)) error
	// Close comes after the device has destroyed the queue.
	Close()
}

// QPSpec describes a new queue pair.
type QPSpec struct {
	Type ib.QPType
	// Capacities are at least 1, except Inline, and those of a receive queue that the QP lacks.
	Capacities ib.Capacities
	// PD is the number in the driver's response to allocating the PD.
	PD uint32
	// RecvCQ is nil for an XRC initiator, and SRQ unless the QP uses one.
	SendCQ, RecvCQ CQ
	SRQ            SRQ
}

// Queue is a ring that takes entries in batches. The device sees none before Commit.
type Queue[Entry any] interface {
	// Stage writes an entry, which it does not retain, or returns [ErrQueueFull].
	Stage(*Entry) error
	// Commit publishes the staged entries, at least one, and stores to the doorbell, if the device has one.
	// Only a provider that is not ours can refuse them by then.
	Commit() error
	// Abort forgets the staged entries, if any.
	Abort()
}

// QP is the rings of a queue pair. Moved and Close are called with the locks of
// both its queues, its CQs and its SRQ.
type QP interface {
	Capacities() ib.Capacities
	Sends() Queue[Send]
	// Receives is not called if the QP has no receive queue.
	Receives() Queue[Receive]
	// Moved says that the device has put the QP in a state. Nothing is posted in RESET, where it starts.
	Moved(state ib.QPState)
	// Close comes after the device has destroyed the QP.
	Close()
}

// SRQSpec describes a new shared receive queue.
type SRQSpec struct {
	Depth, SGEs uint32
	// CQ is nil unless the queue belongs to an XRC domain.
	CQ CQ
}

// SRQ is a shared receive ring. Its lock is not held while a CQ is polled.
type SRQ interface {
	Queue[Receive]
	Size() (depth, sges uint32)
	// Resize is called only if the device has [abi.CapSRQResize].
	Resize(modify func(channel.DriverData) error) error
	// Close comes after the device has destroyed the queue, with the lock of its CQ too.
	Close()
}

// SGE is a range of registered memory. Its length is never 0.
type SGE = ib.SGE

// Send is a send work request. Only the operands of its opcode have meaning.
type Send struct {
	ID     uint64
	Opcode ib.Opcode
	// Flags holds [abi.SendFence] and its kin.
	Flags uint32

	// The payload is Inline if Flags has [abi.SendInline], else SGEs. An atomic write's eight bytes are Inline.
	SGEs   []SGE
	Inline []byte
	// Length is the payload's, or that of the range to flush.
	Length uint32

	RemoteAddr uint64
	RKey       roce.Key
	// Immediate goes on the wire big-endian.
	Immediate  uint32
	Invalidate roce.Key
	// SwapAdd and Compare are an atomic's operands.
	SwapAdd, Compare uint64
	// SRQ is where an XRC request goes.
	SRQ                    roce.SRQN
	Placement, Selectivity uint8

	Datagram Datagram
	Bind     Bind
}

// Datagram is the destination of a send on a UD QP.
type Datagram struct {
	Address ib.Address
	// AH is the number in the driver's response to creating the address handle.
	AH   uint32
	QPN  roce.QPN
	QKey roce.QKey
}

// Bind is the operands of a window bind.
type Bind struct {
	Window         abi.Handle
	Type2          bool
	OldKey, NewKey roce.Key
	// Region is the lkey of the memory region.
	Region       roce.Key
	Addr, Length uint64
	Access       ib.Access
}

// Receive is a receive work request.
type Receive struct {
	ID     uint64
	SGEs   []SGE
	Length uint32
}

// Completion is a completion entry, in the terms of struct ibv_wc.
type Completion struct {
	ID     uint64
	Status ib.Status
	// Opcode is [abi.WCSend] or its kin, and Flags holds [abi.WCWithGRH] and its kin.
	Opcode, Flags uint32
	VendorError   uint32
	Length        uint32
	// Immediate is the four bytes read as a big-endian number.
	Immediate   uint32
	Invalidated roce.Key
	QPN, SrcQP  roce.QPN
	SLID        uint16
	SL          uint8
	VLAN        roce.VLAN
	// Timestamp is the device's clock, and Realtime nanoseconds since 1970, or 0 if the device does not tell.
	Timestamp time.Duration
	Realtime  int64
}

// SoftRoCEFlags corrects the flags of a completion of the kernel's Soft-RoCE, which takes the one for
// [abi.WCWithInvalidate] from its own enumeration.
func SoftRoCEFlags(flags uint32) uint32 {
	const withInvalidate = 1 << 2
	if flags&withInvalidate != 0 {
		return flags&^withInvalidate | abi.WCWithInvalidate
	}
	return flags
}

// Elapsed returns the time that a device's clock stands for.
func Elapsed(ticks, kHz uint64) time.Duration {
	return time.Duration(ticks/kHz)*time.Millisecond + time.Duration(ticks%kHz)*time.Millisecond/time.Duration(kHz)
}
