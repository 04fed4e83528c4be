package mlx4

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/entries/mlx4entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/model/connectx"
	"github.com/rxed-project/rxed/queue/mlx4ring"
	"github.com/rxed-project/rxed/wire/roce"
)

type queuePair struct {
	sendQueue
	connectx.ReceiveQueue
	context    *context
	qpn        roce.QPN
	capacities ib.Capacities
}

func (c *context) CreateQP(spec device.QPSpec, data *device.DriverData) (device.QP, error) {
	request, err := connectx.RequestOf[abi.Mlx4CreateQP](data)
	if err != nil {
		return nil, err
	}
	sends := mlx4ring.Shape{Count: 1 << request.LogSQBBCount, Stride: 1 << request.LogSQStride}
	if err := checkSendShape(sends, &request); err != nil {
		return nil, err
	}
	var receives mlx4ring.Shape
	if !spec.NoReceiveQueue {
		receives = mlx4ring.ReceiveShape(spec.Capacities.ReceiveDepth, spec.Capacities.ReceiveSGEs)
		if err := c.CheckRecord(request.DBAddr, mlx4ring.ReceiveRecordSize); err != nil {
			return nil, err
		}
		data.Uses(request.DBAddr, mlx4ring.ReceiveRecordSize)
	}
	if err := c.CheckBuffer(request.BufAddr, sends.Size()+receives.Size()); err != nil {
		return nil, err
	}
	data.Uses(request.BufAddr, sends.Size()+receives.Size())

	sendOffset, receiveOffset := mlx4ring.Offsets(sends, receives)
	qp := &queuePair{context: c, qpn: spec.QPN, capacities: sends.SendCapacities(spec.Type)}
	qp.capacities.ReceiveDepth, qp.capacities.ReceiveSGEs = receives.Count, receives.ReceiveSGEs()
	qp.sendQueue = sendQueue{
		shape: sends, format: mlx4entry.SendFormat{Type: spec.Type, InfiniBand: c.profile.InfiniBand},
	}
	qp.Prefetch, qp.Schedule = nic.NewPrefetch(c.DMA, ringAt(request.BufAddr+uint64(sendOffset), sends)), spec.Schedule
	qp.ReceiveQueue = c.NewReceiveQueue(ringAt(request.BufAddr+uint64(receiveOffset), receives), request.DBAddr, 0)
	c.sendQueues[spec.QPN] = &qp.sendQueue
	c.group.Add(&qp.sendQueue)
	return qp, nil
}

func checkSendShape(sends mlx4ring.Shape, request *abi.Mlx4CreateQP) error {
	switch {
	case request.InlRecvSz != 0:
		return ib.Refuse(syscall.EINVAL, "inline receive was asked for, and the device reports none").
			Blamed(ib.MaybeProbe)
	case sends.Stride < mlx4ring.MinSendStride || sends.Stride > mlx4ring.MaxSendStride:
		return ib.Refuse(syscall.EINVAL, "the send queue needs entries of 2^%d bytes, and the device takes %d to %d",
			request.LogSQStride, mlx4ring.MinSendStride, mlx4ring.MaxSendStride).Hint("Ask for less inline data.").
			Blamed(ib.MaybeProbe)
	case sends.Count == 0 || sends.Count > maxSendSlots:
		return ib.Refuse(syscall.EINVAL, "the send queue needs 2^%d entries, and the device takes up to %d",
			request.LogSQBBCount, maxSendSlots).Blamed(ib.MaybeProbe)
	}
	return nil
}

func (qp *queuePair) Capacities() ib.Capacities { return qp.capacities }

func (qp *queuePair) Waiting() (sends, receives uint32) {
	return qp.waiting(qp.context.DMA), qp.ReceiveQueue.Waiting()
}

func (qp *queuePair) Reset() {
	qp.SendProgress, qp.copied, qp.found = connectx.SendProgress{}, 0, 0
	qp.ReceiveQueue.Reset()
}

func (qp *queuePair) Close() {
	c := qp.context
	c.group.Remove(&qp.sendQueue)
	delete(c.sendQueues, qp.qpn)
}
