// Package device defines what a device model provides: an identity, limits, the
// driver's part of each command, and rings. A model holds no protocol logic.
// Everything here runs on the event loop.
package device

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/doorbell"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

// Model is one emulated device.
type Model interface {
	Profile() *Profile
	// Counters gives the port's totals the names that the real driver has in sysfs.
	Counters(c *link.Counters) []Counter
	// Open starts a context; data belongs to the get-context command.
	Open(env Env, data *DriverData) (Context, error)
}

// DoorbellDropper is a Model whose hardware may lose doorbells, as in a live upgrade.
type DoorbellDropper interface {
	// DropDoorbells makes the whole device ignore its doorbells until resume is
	// called, once. It then finds the posted work in the doorbell records.
	// Periods may overlap. resume returns how many doorbells it saw go by.
	DropDoorbells() (resume func() (lost uint64))
}

// Counter is a file below the port's sysfs folder, such as hw_counters/sent_pkts.
type Counter struct {
	Path  string
	Value uint64
}

// DriverData is the driver's part of a command and of its response. Response is
// cut to the room that the client gave.
type DriverData struct {
	Request  []byte
	Response []byte
	// ResponseAddr redirects Response, for a command that has no response of its own.
	ResponseAddr uint64
	// Rings is the client's own memory that the queue will use: its ring and its doorbell record.
	Rings []memory.Range
}

// Uses adds to Rings.
func (d *DriverData) Uses(addr uint64, size int) {
	d.Rings = append(d.Rings, memory.Range{Addr: addr, Length: uint64(size)})
}

// Env is what a context may use of the daemon.
type Env struct {
	// Memory is the client's address space.
	Memory memory.Space
	// File is the command descriptor's content, which the provider maps.
	File  memory.Arena
	Clock *clock.Clock
	// Doorbells polls and rescans for a model whose doorbells are plain stores.
	Doorbells *doorbell.Context
	// Owner is the same for the contexts of one process.
	Owner *ib.Owner
	// Address looks up an address handle for a QP, or says why it cannot.
	Address func(qp roce.QPN, number uint32) (*ib.Address, *ib.Refusal)
	// Report tells the client's author of a mistake.
	Report func(severity ib.Severity, qp roce.QPN, reason ib.Reason)
}

// Context is a model's state for one open of its device. The caller has checked
// each request against the Profile. Errors should be [ib.Refusal]s.
type Context interface {
	// Annotate adds the driver's response to a command that makes no ring: the
	// extended device query, allocating a PD, creating an AH. number names the new object.
	// The extended modification of a QP is annotated only when it gives a DC target its number.
	Annotate(command abi.Command, number uint32, data *DriverData)
	// FitQPN turns a free 20-bit number into a QPN that the provider can take,
	// by setting higher bits only. If it returns false, another is offered.
	FitQPN(t ib.QPType, candidate roce.QPN) (roce.QPN, bool)
	CreateCQ(spec CQSpec, data *DriverData) (CQ, error)
	// CreateQP is not called for XRC targets, which have no queues. Nor has a DC target, whose
	// capacities are all 0, and whose rings are never asked for a request.
	CreateQP(spec QPSpec, data *DriverData) (QP, error)
	CreateSRQ(spec SRQSpec, data *DriverData) (SRQ, error)
	// Close comes after every queue's Close.
	Close()
}

// QPTyper is a Context with QPs of the type [ib.DriverDefined].
type QPTyper interface {
	// DriverQP says what the driver's part of a creation asks for. It comes before all checks.
	DriverQP(data *DriverData) (DriverQP, error)
}

// DriverQP is what a driver-defined QP turns out to be.
type DriverQP struct {
	Type ib.QPType
	// DCKey is that of a DC target.
	DCKey roce.DCKey
}

// ClockPage is a Context whose provider reads the device's clock from memory, which does not tick by itself.
type ClockPage interface {
	// SyncClock stores the present time there.
	SyncClock()
}

// CQSpec describes a new completion queue.
type CQSpec struct {
	// Number is unique within the process.
	Number     uint32
	Depth      uint32
	Timestamps bool
	// IgnoreOverrun lets new entries overwrite those that have not been polled.
	IgnoreOverrun bool
	// NoChannel says that nobody hears its events, so a model need not read its arm record.
	NoChannel bool
	// Notify raises a completion event, outside Publish.
	Notify func()
	// ArmBit is nil if NoChannel is set.
	ArmBit *doorbell.ArmBit
}

// CQ is a completion ring.
type CQ interface {
	transport.CompletionRing
	doorbell.Prompter
	// Depth is what the provider is told.
	Depth() uint32
	// Arm serves the notification command, for providers that send it.
	Arm(solicitedOnly bool) error
	// Stranded returns how many entries were unpolled when the CQ was armed for any completion, and will
	// raise no event.
	Stranded() uint32
	Resize(depth uint32, data *DriverData) error
	Close()
}

// PollCounter is a CQ whose provider takes more sends than a NIC's would, but shows how far it has polled.
type PollCounter interface {
	Unpolled() uint32
}

// PurgedCQ is a CQ from which the provider removes a QP's completions, just after the QP is reset or destroyed.
type PurgedCQ interface {
	// Backlog returns how many completions are unpolled.
	Backlog() uint32
}

// QPSpec describes a new queue pair.
type QPSpec struct {
	QPN        roce.QPN
	Type       ib.QPType
	Capacities ib.Capacities
	// NoReceiveQueue is set for XRC and DC initiators and for QPs on an SRQ.
	NoReceiveQueue bool
	// Schedule asks the transport to give the QP a turn soon.
	Schedule func()
}

// QP is the rings of a queue pair. They are not read in the RESET state.
type QP interface {
	transport.SendQueue
	transport.ReceiveQueue
	doorbell.Prompter
	// Capacities is what the provider is told.
	Capacities() ib.Capacities
	// Waiting returns how many posted entries the transport has not yet taken, for status displays.
	Waiting() (sends, receives uint32)
	// Reset forgets all entries, as the QP enters the RESET state.
	Reset()
	Close()
}

// PackedQP is a QP whose requests differ in size. Its send depth is what the ring holds of the smallest.
type PackedQP interface {
	// PostLimit returns how many sends the provider takes, which it tells the program as max_send_wr.
	PostLimit() uint32
}

// SRQSpec describes a new shared receive queue.
type SRQSpec struct {
	// Number is unique within the daemon, and equal to no QPN. FitQPN has accepted it as that of an RC QP.
	Number      roce.SRQN
	Depth, SGEs uint32
	XRC         bool
}

// SRQ is a shared receive ring.
type SRQ interface {
	transport.ReceiveQueue
	// Size is what the provider is told.
	Size() (depth, sges uint32)
	// Waiting returns how many entries are posted and not yet taken.
	Waiting() uint32
	Resize(depth uint32, data *DriverData) error
	Close()
}
