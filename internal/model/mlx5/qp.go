package mlx5

import (
	"cmp"
	"math/bits"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/entries/mlx5entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/model/connectx"
	"github.com/rxed-project/rxed/wire/roce"
)

// knownFlags includes those that allow the device to scatter data to a CQE, which it never chooses to do.
const knownFlags = abi.Mlx5QPSignature | abi.Mlx5QPScatter | abi.Mlx5QPAllowScatter | abi.Mlx5QPRegisterGiven |
	abi.Mlx5QPDCT | abi.Mlx5QPDCI

type queuePair struct {
	sendQueue
	connectx.ReceiveQueue
	context    *context
	capacities ib.Capacities
	postLimit  uint32
}

// DriverQP implements [device.QPTyper].
func (c *context) DriverQP(data *device.DriverData) (device.DriverQP, error) {
	request, err := connectx.RequestOf[abi.Mlx5CreateQP](data)
	switch request.Flags & (abi.Mlx5QPDCT | abi.Mlx5QPDCI) {
	case abi.Mlx5QPDCI:
		return device.DriverQP{Type: ib.DCInitiator}, nil
	case abi.Mlx5QPDCT:
		return device.DriverQP{Type: ib.DCTarget, DCKey: roce.DCKey(request.AccessKey)}, nil
	}
	return device.DriverQP{}, cmp.Or(err, error(ib.Refuse(syscall.EINVAL,
		"a QP of type IBV_QPT_DRIVER must be either a DCI or a DCT").Hint("Set dc_type for mlx5dv_create_qp.")))
}

func (c *context) CreateQP(spec device.QPSpec, data *device.DriverData) (device.QP, error) {
	request, err := connectx.RequestOf[abi.Mlx5CreateQP](data)
	if err != nil {
		return nil, err
	}
	if unknown := request.Flags &^ knownFlags; unknown != 0 {
		return nil, ib.Refuse(syscall.EOPNOTSUPP, "the device has no QPs with the mlx5 flags %#x", unknown)
	}
	qp := &queuePair{context: c}
	qp.format = mlx5entry.SendFormat{QPN: spec.QPN, Type: spec.Type, InfiniBand: c.profile.InfiniBand}
	qp.Schedule = spec.Schedule
	if spec.Type != ib.DCTarget {
		if err := qp.adoptRings(&spec, &request, data); err != nil {
			return nil, err
		}
		c.registers.add(&qp.sendQueue)
	}
	c.users[uint32(spec.QPN)] = request.UIdx
	data.Response = abi.Bytes(&abi.Mlx5CreateQPResp{})
	return qp, nil
}

// adoptRings finds the receive queue at the start of the buffer, and the send queue after it. Either may be empty.
func (qp *queuePair) adoptRings(spec *device.QPSpec, request *abi.Mlx5CreateQP, data *device.DriverData) (err error) {
	c, signature := qp.context, 0
	if request.Flags&abi.Mlx5QPSignature != 0 {
		signature = mlx5entry.Unit
	}
	receives := nic.Ring{Base: request.BufAddr, Count: request.RQWQECount, Stride: 1 << request.RQWQEShift}
	sends := nic.Ring{Base: receives.Base + uint64(receives.Size()), Count: request.SQWQECount, Stride: abi.Mlx5Block}
	if err := cmp.Or(checkShapes(request), c.CheckRecord(request.DBAddr, mlx5entry.RecordSize)); err != nil {
		return err
	}
	if size := receives.Size() + sends.Size(); size > 0 {
		if err := c.CheckBuffer(request.BufAddr, size); err != nil {
			return err
		}
		data.Uses(request.BufAddr, size)
	}
	data.Uses(request.DBAddr, mlx5entry.RecordSize)
	qp.capacities = ib.Capacities{
		SendDepth: sends.Count, SendSGEs: spec.Capacities.SendSGEs, Inline: spec.Capacities.Inline,
	}
	if !spec.NoReceiveQueue && receives.Count > 0 {
		qp.ReceiveQueue = c.NewReceiveQueue(receives, request.DBAddr, signature)
		qp.capacities.ReceiveDepth = receives.Count
		qp.capacities.ReceiveSGEs = (receives.Stride - uint32(signature)) / mlx5entry.Unit
	}
	qp.postLimit = sends.Count / max(widestSend(spec), 1)
	qp.record, qp.Prefetch = request.DBAddr, nic.NewPrefetch(c.DMA, sends)
	qp.register, err = c.registers.of(request)
	return err
}

func checkShapes(request *abi.Mlx5CreateQP) error {
	blocks, depth, stride := request.SQWQECount, request.RQWQECount, uint32(1)<<request.RQWQEShift
	switch {
	case bits.OnesCount32(blocks) > 1 || blocks > maxSendBlocks:
		return ib.Refuse(syscall.EINVAL, "the send queue has %d blocks, and the device takes powers of two up to %d",
			blocks, maxSendBlocks)
	case bits.OnesCount32(depth) > 1 || depth > maxReceiveDepth:
		return ib.Refuse(syscall.EINVAL,
			"the receive queue has %d entries, and the device takes powers of two up to %d", depth, maxReceiveDepth)
	case depth > 0 && (stride < mlx5entry.Unit || stride > maxReceiveStride):
		return ib.Refuse(syscall.EINVAL, "the receive queue has entries of 2^%d bytes, and the device takes %d to %d",
			request.RQWQEShift, mlx5entry.Unit, maxReceiveStride)
	}
	return nil
}

// widestSend returns the blocks that the provider sets aside for each send. It offers as inline data all that
// the segments of the QP's widest operation leave of them, and those segments differ in how they end in a block.
func widestSend(spec *device.QPSpec) uint32 {
	rest := mlx5entry.DestinationSize(spec.Type) + mlx5entry.InlineHeader + int(spec.Capacities.Inline)
	if rest%abi.Mlx5Block == 0 {
		rest += mlx5entry.BindSize
	}
	return mlx5entry.Blocks(rest)
}

func (qp *queuePair) Capacities() ib.Capacities { return qp.capacities }

// PostLimit implements [device.PackedQP].
func (qp *queuePair) PostLimit() uint32 { return qp.postLimit }

func (qp *queuePair) NextReceive(r *ib.ReceiveRequest) bool {
	return qp.capacities.ReceiveDepth > 0 && qp.ReceiveQueue.NextReceive(r)
}

func (qp *queuePair) Waiting() (sends, receives uint32) {
	return qp.waiting(qp.context.DMA), qp.ReceiveQueue.Waiting()
}

func (qp *queuePair) Reset() {
	qp.SendProgress, qp.known = connectx.SendProgress{}, 0
	qp.ReceiveQueue.Reset()
}

func (qp *queuePair) Close() {
	delete(qp.context.users, uint32(qp.format.QPN))
	if qp.register != nil {
		qp.context.registers.remove(&qp.sendQueue)
	}
}
