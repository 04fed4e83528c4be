// Package rxe is the model of Linux's Soft-RoCE device, whose rings lie in
// memory that the daemon shares with the provider.
package rxe

import (
	"math"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/queue/rxering"
	"github.com/rxed-project/rxed/wire/roce"
)

// Kind returns the family of rxe devices.
func Kind() *device.Kind {
	configure := func(map[string]string) (device.Model, error) { return model{}, nil }
	return &device.Kind{
		Name: "rxe", Prefix: device.RxePrefix, Driver: abi.DriverRxe, Software: true, Configure: configure,
	}
}

var profile = device.Profile{
	ABIVersion: 2, Description: "rxe", VendorID: 0xffffff,
	PortCaps: abi.PortCapCM, Width: 2, Speed: 32, Rate: "100 Gb/sec (4X EDR)",
	Caps: abi.CapBadPKeyCounter | abi.CapBadQKeyCounter | abi.CapUDPortEnforce | abi.CapPortActiveEvent |
		abi.CapSysImageGUID | abi.CapRNRNak | abi.CapSRQResize | abi.CapWindows | abi.CapWindowsType2B |
		abi.CapMemoryManagement | abi.CapFlushGlobal | abi.CapAtomicWrite,
	QPTypes: []ib.QPType{ib.RC, ib.UC, ib.UD},
	// Explicit and implicit; every operation of RC, and the sends and receives of UD.
	ODP: abi.ODPCaps{GeneralCaps: 0x3, RC: 0x3f, UD: 0x23},
	// In nanoseconds. No released provider asks for them.
	TimestampMask: math.MaxInt64, ClockKHz: 1_000_000,
	MaxSendDepth: 1<<20 - 1, MaxReceiveDepth: 1<<20 - 1,
	MaxSendSGEs: 32, MaxReceiveSGEs: 32, MaxReadSGEs: 32, MaxInline: 512,
	MaxCQDepth: 1<<22 - 1, MaxSRQDepth: 1<<20 - 1, MaxSRQSGEs: 27,
	MaxInitiatorReads: 128, MaxResponderReads: 128, MaxMessage: 1 << 31,
	CompletionVectors: 8, LinuxMaxCQDepth: 1<<15 - 1, LinuxMaxGroupMembers: 56,
}

type model struct{}

func (model) Profile() *device.Profile { return &profile }

func (model) Counters(c *link.Counters) []device.Counter {
	return []device.Counter{
		{Path: "hw_counters/sent_pkts", Value: c.Sent.Packets},
		{Path: "hw_counters/rcvd_pkts", Value: c.Received.Packets},
		{Path: "hw_counters/duplicate_request", Value: c.Duplicates},
		{Path: "hw_counters/out_of_seq_request", Value: c.OutOfSequence},
		{Path: "hw_counters/rcvd_rnr_err", Value: c.NaksReceived.RNR},
		{Path: "hw_counters/send_rnr_err", Value: c.NaksSent.RNR},
		{Path: "hw_counters/rcvd_seq_err", Value: c.NaksReceived.Sequence},
		{Path: "hw_counters/retry_exceeded_err", Value: c.Sends[ib.RetryExceeded]},
		{Path: "hw_counters/retry_rnr_exceeded_err", Value: c.Sends[ib.RNRRetryExceeded]},
		{Path: "hw_counters/completer_retry_err", Value: c.Timeouts},
		{Path: "hw_counters/send_err", Value: c.Drops[link.DropSendFailed]},
		{Path: "hw_counters/link_downed", Value: c.LinkDowned},
		{Path: "hw_counters/rdma_sends", Value: c.Sends[ib.Success]},
		{Path: "hw_counters/rdma_recvs", Value: c.Receives[ib.Success]},
	}
}

func (model) Open(env device.Env, _ *device.DriverData) (device.Context, error) {
	return &context{env}, nil
}

type context struct{ device.Env }

func (*context) Annotate(command abi.Command, number uint32, data *device.DriverData) {
	if command == abi.CmdCreateAH {
		data.Response = abi.Bytes(&abi.RxeCreateAHResp{AHNum: number})
	}
}

func (*context) FitQPN(_ ib.QPType, candidate roce.QPN) (roce.QPN, bool) { return candidate, true }

func (*context) Close() {}

// sharedRing is a ring with the block of the command descriptor that holds it.
type sharedRing struct {
	rxering.Ring
	arena memory.Arena
	block memory.Block
}

func (c *context) newRing(depth uint32, entrySize int) (sharedRing, error) {
	geometry := rxering.NewGeometry(depth, entrySize)
	block, err := c.File.Alloc(geometry.Size())
	if err != nil {
		return sharedRing{}, err
	}
	return sharedRing{rxering.Create(block.Bytes, geometry), c.File, block}, nil
}

func (r *sharedRing) mapping() abi.RxeMapping {
	return abi.RxeMapping{Offset: r.block.Offset, Size: uint32(len(r.block.Bytes))}
}

func (r *sharedRing) free() {
	if r.arena != nil {
		r.arena.Free(r.block)
	}
}
