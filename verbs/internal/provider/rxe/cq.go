package rxe

import (
	"encoding/binary"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/rxering"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
	"github.com/rxed-project/rxed/wire/roce"
)

type cq struct {
	ring
	spec  provider.CQSpec
	taken uint32
}

func (c *context) CreateCQ(
	spec provider.CQSpec, create func(uint32, channel.DriverData) (abi.CreateCQResp, error),
) (provider.CQ, error) {
	var at abi.RxeMapping
	if _, err := create(spec.Depth, channel.DriverData{Response: abi.Bytes(&at)}); err != nil {
		return nil, err
	}
	q := &cq{ring: ring{file: c.env.File, open: rxering.OpenConsumer}, spec: spec}
	return q, q.remap(at)
}

func (q *cq) Next(c *provider.Completion) bool {
	slot := q.ring.Next()
	if slot == nil {
		return false
	}
	q.taken++
	wc := abi.At[abi.WC](slot, 0)
	c.ID, c.Status, c.Opcode, c.Flags = wc.WRID, ib.Status(wc.Status), wc.Opcode, provider.SoftRoCEFlags(wc.WCFlags)
	c.VendorError, c.Length = wc.VendorErr, wc.ByteLen
	c.QPN, c.SrcQP, c.SLID, c.SL = roce.QPN(wc.QPNum), roce.QPN(wc.SrcQP), wc.SLID, wc.SL
	c.Immediate, c.Invalidated = binary.BigEndian.Uint32(wc.Ex[:]), roce.Key(binary.NativeEndian.Uint32(wc.Ex[:]))
	if q.spec.Timestamps {
		entry := abi.At[abi.RxeCQE](slot, 0)
		c.Timestamp, c.Realtime = time.Duration(entry.Timestamp), int64(entry.Realtime)
	}
	return true
}

func (q *cq) Release() {
	q.ring.Release(q.taken)
	q.taken = 0
}

func (q *cq) Arm(solicitedOnly bool) error { return q.spec.Notify(solicitedOnly) }

func (q *cq) Notified() {}

func (q *cq) Resize(depth uint32, resize func(uint32, channel.DriverData) (abi.ResizeCQResp, error)) error {
	var at abi.RxeMapping
	if _, err := resize(depth, channel.DriverData{Response: abi.Bytes(&at)}); err != nil {
		return err
	}
	return q.remap(at)
}
