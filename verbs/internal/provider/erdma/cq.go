package erdma

import (
	"errors"
	"fmt"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/erdmaring"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
	"github.com/rxed-project/rxed/wire/roce"
)

type cq struct {
	memory *channel.Memory
	ring   []byte
	bell   doorbell
	// arm is the next request, whose Consumer is the free-running index of the next entry.
	arm erdmaring.Arm
	qps provider.Directory[roce.QPN, qp]
}

func (c *context) CreateCQ(
	spec provider.CQSpec, create func(uint32, channel.DriverData) (abi.CreateCQResp, error),
) (provider.CQ, error) {
	depth := erdmaring.CQDepth(spec.Depth)
	size := depth * erdmaring.BlockSize
	memory, request, err := c.allocQueue(size)
	if err != nil {
		return nil, err
	}
	var made abi.ErdmaCreateCQResp
	_, err = create(depth, channel.DriverData{Request: request, Response: abi.Bytes(&made)})
	if err == nil && made.NumCQE != depth {
		err = fmt.Errorf("the device gives the CQ %d entries, not %d", made.NumCQE, depth)
	}
	if err != nil {
		memory.Free()
		return nil, err
	}
	return &cq{
		memory: memory, ring: memory.Bytes[:size], arm: erdmaring.Arm{CQ: made.CQID, Requested: true},
		bell: doorbell{
			erdmaring.WordAt(memory.Bytes, int(size)),
			erdmaring.WordAt(c.armPage.Bytes, erdmaring.ArmOffset(made.CQID)),
		},
	}, nil
}

// retire finds the request that an entry completes. There is none if its QP has been closed or reset.
func (q *cq) retire(entry *erdmaring.Completion) (id uint64, found bool) {
	owner := q.qps.Find(entry.QPN)
	switch {
	case owner == nil:
		return 0, false
	case entry.Receive:
		return owner.receives.retire(entry.Index)
	}
	return owner.sends.retire(entry.Index)
}

func (q *cq) Depth() uint32 { return uint32(len(q.ring) / erdmaring.BlockSize) }

func (q *cq) Next(c *provider.Completion) bool {
	var entry erdmaring.Completion
	for entry.Poll(q.ring, q.arm.Consumer) {
		q.arm.Consumer++
		if id, found := q.retire(&entry); found {
			c.ID, c.QPN, c.Length = id, entry.QPN, entry.Length
			c.Immediate, c.Invalidated = entry.Immediate, entry.Invalidated
			c.Opcode, c.Flags = opcodeOf(entry.Opcode)
			status, vendorError := entry.Syndrome.Status()
			c.Status, c.VendorError = ib.Status(status), vendorError
			return true
		}
	}
	return false
}

func opcodeOf(opcode erdmaring.Opcode) (completed, flags uint32) {
	switch opcode {
	case erdmaring.OpWrite, erdmaring.OpWriteImmediate:
		return abi.WCWrite, 0
	case erdmaring.OpRead:
		return abi.WCRead, 0
	case erdmaring.OpCompareSwap:
		return abi.WCCompareSwap, 0
	case erdmaring.OpFetchAdd:
		return abi.WCFetchAdd, 0
	case erdmaring.OpReceived:
		return abi.WCRecv, 0
	case erdmaring.OpReceivedImmediate:
		return abi.WCRecv, abi.WCWithImmediate
	case erdmaring.OpReceivedInvalidate:
		return abi.WCRecv, abi.WCWithInvalidate
	case erdmaring.OpReceivedWriteImmediate:
		return abi.WCRecvWithWrite, abi.WCWithImmediate
	}
	return abi.WCSend, 0
}

// Release has nothing to do: the device hears of the consumer index only from Arm.
func (q *cq) Release() {}

func (q *cq) Arm(solicitedOnly bool) error {
	q.arm.SolicitedOnly = solicitedOnly
	q.bell.ring(q.arm.Encode())
	q.arm.Count++
	return nil
}

func (q *cq) Notified() { q.arm.Sequence++ }

func (q *cq) Resize(uint32, func(uint32, channel.DriverData) (abi.ResizeCQResp, error)) error {
	return fmt.Errorf("erdma cannot resize a CQ: %w", errors.ErrUnsupported)
}

func (q *cq) Close() { q.memory.Free() }
