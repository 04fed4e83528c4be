package verbs

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs/internal/provider"
)

// Status is the outcome of a work request, numbered as in enum ibv_wc_status.
// Any but [StatusSuccess] means that the QP has failed.
type Status uint8 //nolint:errname // It is a field first, and an error only for errors.Is.

// The statuses.
const (
	StatusSuccess          = Status(ib.Success)
	StatusLocalLength      = Status(ib.LocalLengthError)
	StatusLocalOperation   = Status(ib.LocalQPError)
	StatusLocalProtection  = Status(ib.LocalProtectionError)
	StatusFlushed          = Status(ib.Flushed)
	StatusBindFailed       = Status(ib.BindError)
	StatusBadResponse      = Status(ib.BadResponse)
	StatusLocalAccess      = Status(ib.LocalAccessError)
	StatusRemoteInvalid    = Status(ib.RemoteInvalidRequest)
	StatusRemoteAccess     = Status(ib.RemoteAccessError)
	StatusRemoteOperation  = Status(ib.RemoteOperationError)
	StatusRetryExceeded    = Status(ib.RetryExceeded)
	StatusRNRRetryExceeded = Status(ib.RNRRetryExceeded)
	StatusRemoteAborted    = Status(ib.RemoteAborted)
	StatusGeneral          = Status(ib.GeneralError)
)

// Error returns the name that C programs know, such as REM_ACCESS_ERR.
func (s Status) Error() string { return ib.Status(s).String() }

// Completion reports a finished work request. If it failed, only ID, Status, VendorError and QPN are set.
type Completion struct {
	// ID is the work request's.
	ID     uint64
	Status Status
	// Op is what was done. All sends complete as [OpSend], and both writes as [OpWrite].
	Op Op
	// GRH says that a datagram's first [GRHSize] bytes are valid. They are counted in Length either way.
	GRH bool
	// SL, SLID and SrcQP tell where a datagram came from. See also [Completion.Sender].
	SL    uint8
	SLID  uint16
	SrcQP QPN
	// VLAN is the one that a datagram or a frame came on, if the device tells. SL then has its priority.
	VLAN VLAN
	// ChecksumOK says that the device has found the IP and TCP or UDP checksums of a frame or a datagram right.
	ChecksumOK bool
	// QPN is the local QP's number.
	QPN QPN
	// Length counts the bytes that were received, written by the peer, or read.
	Length int
	// Imm comes with [OpRecvImm] and [OpRecvWriteImm].
	Imm uint32
	// Invalidated comes with [OpRecvInvalidate].
	Invalidated Key
	VendorError uint32
	// Timestamp is the device's clock and Time the wall clock, on a CQ with
	// [Timestamps]. Time is zero on a device that does not tell it.
	Timestamp time.Duration
	Time      time.Time

	// failedOn is set in a failed completion, to ask for the reason.
	failedOn *Device
}

var sendSideOps = [...]Op{
	abi.WCSend: OpSend, abi.WCWrite: OpWrite, abi.WCRead: OpRead, abi.WCCompareSwap: OpCompareSwap,
	abi.WCFetchAdd: OpFetchAdd, abi.WCBindWindow: OpBind, abi.WCInvalidate: OpInvalidate, abi.WCFlush: OpFlush,
	abi.WCAtomicWrite: OpAtomicWrite,
}

func (c *Completion) fill(e *provider.Completion, d *Device) {
	if e.Status != ib.Success {
		*c = Completion{ID: e.ID, Status: Status(e.Status), VendorError: e.VendorError, QPN: e.QPN, failedOn: d}
		return
	}
	*c = Completion{ID: e.ID, QPN: e.QPN, Length: int(e.Length), Timestamp: e.Timestamp}
	if e.Realtime != 0 {
		c.Time = time.Unix(0, e.Realtime)
	}
	switch {
	case e.Opcode < uint32(len(sendSideOps)):
		c.Op = sendSideOps[e.Opcode]
		return
	case e.Opcode == abi.WCRecvWithWrite:
		c.Op, c.Imm = OpRecvWriteImm, e.Immediate
	case e.Flags&abi.WCWithImmediate != 0:
		c.Op, c.Imm = OpRecvImm, e.Immediate
	case e.Flags&abi.WCWithInvalidate != 0:
		c.Op, c.Invalidated = OpRecvInvalidate, e.Invalidated
	default:
		c.Op = OpRecv
	}
	c.GRH, c.SL, c.SLID, c.SrcQP = e.Flags&abi.WCWithGRH != 0, e.SL, e.SLID, e.SrcQP
	c.VLAN, c.ChecksumOK = e.VLAN, e.Flags&abi.WCChecksumOK != 0
	if !d.infiniBand {
		c.SLID = 0 // some providers leave part of a MAC there
	}
}

// Err returns nil on success, and otherwise an [*OpError] that wraps the Status.
// While the QP is open, it asks the daemon for the reason.
func (c Completion) Err() error { return c.ErrContext(context.Background()) }

// ErrContext is like [Completion.Err], but does without the reason if ctx ends before the daemon has answered.
func (c Completion) ErrContext(ctx context.Context) error {
	if c.Status == StatusSuccess {
		return nil
	}
	err := &OpError{Op: fmt.Sprintf("work request %d on QP %#x", c.ID, c.QPN), Err: c.Status}
	if c.failedOn != nil {
		err.Reason = c.failedOn.explainUntil(ctx, c.QPN)
		// The daemon names the request that failed the QP. If that is this one, Op has said so.
		if _, cause, found := strings.Cut(err.Reason, " failed with "+c.Status.Error()+": "); found {
			err.Reason = cause
		}
	}
	return err
}

func (d *Device) explainUntil(ctx context.Context, number QPN) string {
	if ctx.Done() == nil || d.host.Socket == "" {
		return d.explain(number) // only a daemon can keep the caller waiting
	}
	answer := make(chan string, 1)
	go func() { answer <- d.explain(number) }()
	select {
	case reason := <-answer:
		return reason
	case <-ctx.Done():
		return ""
	}
}

func (d *Device) explain(number QPN) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, o := range d.objects.Range {
		if qp, ok := o.(*QP); ok && qp.Number() == number {
			return d.file.Explain(qp.handle)
		}
	}
	return ""
}
