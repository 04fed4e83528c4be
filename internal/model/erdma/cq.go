package erdma

import (
	"encoding/binary"
	"errors"
	"math"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/queue/erdmaring"
)

// noCQ is a doorbell that names no CQ, so those that share its word read their records.
const noCQ = math.MaxUint64

type completionQueue struct {
	context   *context
	spec      device.CQSpec
	publisher nic.Publisher
	arming    nic.Arming
	// doorbell is never emptied: it holds the last request of the CQs that share it.
	doorbell erdmaring.Word
	record   uint64
	// announced says that the device hears of each request before a narrower one overwrites it.
	// Otherwise it goes by requests, the number that the provider's next one bears.
	announced bool
	requests  uint8
	// reported says that the client has been told of a ring that cannot be written.
	reported bool
}

func (c *context) CreateCQ(spec device.CQSpec, data *device.DriverData) (device.CQ, error) {
	depth := erdmaring.CQDepth(spec.Depth)
	at, err := c.adopt(data, depth*erdmaring.BlockSize)
	if err != nil {
		return nil, err
	}
	data.Response = abi.Bytes(&abi.ErdmaCreateCQResp{CQID: spec.Number, NumCQE: depth})
	return &completionQueue{
		context: c, spec: spec, record: at.RecordAddr,
		doorbell:  erdmaring.WordAt(c.armPage.Bytes, erdmaring.ArmOffset(spec.Number)),
		publisher: nic.NewPublisher(c.dma, nic.Ring{Base: at.BufferAddr, Count: depth, Stride: erdmaring.BlockSize}, erdmaring.OwnerOffset),
	}, nil
}

func (q *completionQueue) Depth() uint32 { return q.publisher.Count }

// Push cannot find the ring full: the provider tells how far it has read only when it arms.
func (q *completionQueue) Push(c *ib.Completion) bool {
	entry := erdmaring.Completion{
		Opcode: opcodeOf(c), Syndrome: syndromeOf(c), Receive: c.Receive, Index: uint16(c.ID), QPN: c.QPN,
		Length: c.Length, Immediate: c.Immediate, Invalidated: c.Invalidated,
	}
	index := q.publisher.Next
	entry.Encode(q.publisher.Stage(), index, q.Depth())
	q.arming.Add(c.Status != ib.Success || c.Receive && c.Solicited)
	return true
}

// Substitute implements [transport.Substituter].
func (q *completionQueue) Substitute(c *ib.Completion) ib.Status {
	status, _ := syndromeOf(c).Status()
	return ib.Status(status)
}

func (q *completionQueue) Publish() bool {
	err := q.publisher.Flush()
	if err != nil && !errors.Is(err, memory.ErrGone) && !q.reported {
		q.reported = true
		q.context.env.Report(ib.SeverityError, 0,
			ib.Because("completions are being lost, because the CQ cannot be written: %v", err))
	}
	if q.spec.NoChannel {
		return false
	}
	q.arming.Fence()
	q.readArm()
	return q.arming.Fire()
}

// Prompt implements [doorbell.Prompter]. An entry that is there already raises no event: Linux's driver, which has
// to report such entries, looks for them itself after arming.
func (q *completionQueue) Prompt() {
	q.announced = true
	q.readArm()
}

func (q *completionQueue) readArm() {
	value := q.doorbell.Load()
	if q.context.model.dropping() || value != 0 && erdmaring.DecodeArm(value).CQ != q.spec.Number {
		record, err := q.context.dma.Record(q.record, erdmaring.DoorbellSize)
		if err != nil {
			return
		}
		value = binary.LittleEndian.Uint64(record)
	}
	arm := erdmaring.DecodeArm(value)
	if !arm.Requested {
		return
	}
	// A request that was overwritten unseen may have been for any completion. An extra event is the lesser harm.
	seen, next := arm.Count == q.requests-1, arm.Count == q.requests
	if !q.announced && !seen && !next {
		arm.SolicitedOnly = false
	}
	q.requests = arm.Count + 1
	q.arming.Request(nic.Arm{Requested: true, SolicitedOnly: arm.SolicitedOnly, Sequence: arm.Sequence, Consumer: arm.Consumer})
}

func (q *completionQueue) Arm(bool) error {
	return ib.Refuse(syscall.EOPNOTSUPP, "an erdma CQ is armed by its doorbell, not by a command")
}

func (q *completionQueue) Resize(uint32, *device.DriverData) error {
	return ib.Refuse(syscall.EOPNOTSUPP, "erdma cannot resize a CQ")
}

// Close keeps a later CQ of the same number from taking this one's request for its own.
func (q *completionQueue) Close() {
	if q.doorbell.Load() != 0 {
		q.doorbell.Store(noCQ)
	}
}

var (
	sendOpcodes = [math.MaxUint8 + 1]erdmaring.Opcode{
		ib.Write: erdmaring.OpWrite, ib.WriteImmediate: erdmaring.OpWriteImmediate, ib.Read: erdmaring.OpRead,
		ib.Send: erdmaring.OpSend, ib.SendImmediate: erdmaring.OpSendImmediate, ib.SendInvalidate: erdmaring.OpSendInvalidate,
		ib.CompareSwap: erdmaring.OpCompareSwap, ib.FetchAdd: erdmaring.OpFetchAdd,
	}
	receiveOpcodes = [math.MaxUint8 + 1]erdmaring.Opcode{
		ib.Send: erdmaring.OpReceived, ib.SendImmediate: erdmaring.OpReceivedImmediate,
		ib.SendInvalidate: erdmaring.OpReceivedInvalidate, ib.WriteImmediate: erdmaring.OpReceivedWriteImmediate,
	}
)

func opcodeOf(c *ib.Completion) erdmaring.Opcode {
	switch {
	case !c.Receive:
		return sendOpcodes[c.Opcode]
	case c.Status != ib.Success:
		return erdmaring.OpReceived
	}
	return receiveOpcodes[c.Opcode]
}

// syndromeOf picks the nearest syndrome, since the hardware has none for several statuses.
func syndromeOf(c *ib.Completion) erdmaring.Syndrome {
	switch c.Status {
	case ib.Success:
		return erdmaring.Success
	case ib.Flushed:
		return erdmaring.Flushed
	case ib.RetryExceeded, ib.RNRRetryExceeded:
		return erdmaring.RetryExceeded
	case ib.RemoteAccessError:
		return erdmaring.ReceiveKey // a NAK does not say which check failed
	case ib.LocalProtectionError, ib.LocalAccessError:
		return violated(c)
	case ib.LocalLengthError:
		return onSide(c, erdmaring.SendFormat, erdmaring.ReceiveBounds)
	case ib.LocalQPError:
		if c.Violation == ib.NoReadsAllowed {
			return erdmaring.NoReadsAllowed
		}
		return onSide(c, erdmaring.SendFormat, erdmaring.ReceiveFormat)
	}
	return erdmaring.GeneralError
}

func violated(c *ib.Completion) erdmaring.Syndrome {
	switch c.Violation {
	case ib.BadKey:
		return onSide(c, erdmaring.SendKey, erdmaring.ReceiveKey)
	case ib.BadRights:
		return onSide(c, erdmaring.SendRights, erdmaring.ReceiveRights)
	case ib.BadDomain:
		return onSide(c, erdmaring.SendDomain, erdmaring.ReceiveDomain)
	case ib.BadWrap:
		return onSide(c, erdmaring.SendWrap, erdmaring.ReceiveWrap)
	}
	return onSide(c, erdmaring.SendBounds, erdmaring.ReceiveBounds)
}

func onSide(c *ib.Completion, send, receive erdmaring.Syndrome) erdmaring.Syndrome {
	if c.Receive {
		return receive
	}
	return send
}
