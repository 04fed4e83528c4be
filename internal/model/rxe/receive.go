package rxe

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/rxering"
	"github.com/rxed-project/rxed/wire/roce"
)

var sgeSize = abi.Size[abi.RxeSGE]()

// receiveRing is the receive queue of a QP, or an SRQ.
type receiveRing struct {
	sharedRing
	sges uint32
}

func (c *context) newReceiveRing(depth, sges uint32) (receiveRing, error) {
	ring, err := c.newRing(depth, abi.Size[abi.RxeRecvWQE]()+int(sges)*sgeSize)
	return receiveRing{ring, sges}, err
}

func (r *receiveRing) NextReceive(request *ib.ReceiveRequest) bool {
	slot := r.Next()
	if slot == nil {
		return false
	}
	r.decode(request, slot)
	r.Release(1)
	return true
}

func (r *receiveRing) decode(request *ib.ReceiveRequest, slot []byte) {
	wqe := *abi.At[abi.RxeRecvWQE](slot, 0)
	request.ID = wqe.WRID
	if wqe.DMA.NumSGE > r.sges {
		request.Malformed = new(ib.Because("the entry has %d SGEs, and the queue was made for %d",
			wqe.DMA.NumSGE, r.sges))
	} else {
		request.SGEs = appendSGEs(request.SGEs, slot[abi.Size[abi.RxeRecvWQE]():], wqe.DMA.NumSGE)
	}
}

func appendSGEs(sges []ib.SGE, list []byte, count uint32) []ib.SGE {
	for i := range int(count) {
		sge := *abi.At[abi.RxeSGE](list, i*sgeSize)
		sges = append(sges, ib.SGE{Addr: sge.Addr, Length: sge.Length, Key: roce.Key(sge.LKey)})
	}
	return sges
}

type sharedQueue struct {
	receiveRing
	context *context
	// backlog is the requests that a resize has left in earlier rings. The ring's first slots stand in for them.
	backlog backlog
}

func (c *context) CreateSRQ(spec device.SRQSpec, data *device.DriverData) (device.SRQ, error) {
	ring, err := c.newReceiveRing(spec.Depth, max(spec.SGEs, 1))
	if err != nil {
		return nil, err
	}
	data.Response = abi.Bytes(&abi.RxeCreateSRQResp{Mapping: ring.mapping(), SRQNum: uint32(spec.Number)})
	return &sharedQueue{receiveRing: ring, context: c}, nil
}

func (q *sharedQueue) Size() (depth, sges uint32) { return q.Depth(), q.sges }

func (q *sharedQueue) NextReceive(request *ib.ReceiveRequest) bool {
	if q.backlog.count == 0 {
		return q.receiveRing.NextReceive(request)
	}
	q.decode(request, q.backlog.oldest())
	q.backlog.drop()
	q.Skip(1)
	q.Release(1)
	return true
}

func (q *sharedQueue) Resize(depth uint32, data *device.DriverData) error {
	addr := abi.Decode[abi.RxeModifySRQ](data.Request).MappingAddr
	if addr == 0 {
		return ib.Refuse(syscall.EINVAL, "the command names no place for the new ring's mapping")
	}
	waiting := max(q.Waiting(), q.backlog.count)
	if waiting > depth {
		return ib.Refuse(syscall.EINVAL, "the SRQ holds %d requests, which do not fit in %d", waiting, depth)
	}
	ring, err := q.context.newReceiveRing(depth, q.sges)
	if err != nil {
		return err
	}
	producer, err := rxering.OpenProducer(ring.block.Bytes)
	if err != nil {
		ring.free()
		return ib.Refuse(syscall.EINVAL, "%v", err)
	}
	q.Skip(waiting)
	q.backlog.append(q.sharedRing, waiting-q.backlog.count)
	if waiting > movedAtOnce {
		producer.Occupy(waiting)
	} else {
		for ; q.backlog.count > 0; q.backlog.drop() {
			copy(producer.Reserve(), q.backlog.oldest())
		}
	}
	producer.Publish()
	q.receiveRing, data.ResponseAddr, data.Response = ring, addr, abi.Bytes(new(ring.mapping()))
	return nil
}

func (q *sharedQueue) Close() {
	q.backlog.free()
	q.free()
}
