package mlx4

import (
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/model/modeltest"
	"github.com/rxed-project/rxed/queue/mlx4ring"
)

// FuzzRingsAndDoorbells plays any script. The device must go on serving a queue that was left alone.
func FuzzRingsAndDoorbells(f *testing.F) {
	inlineSend := []byte{
		modeltest.PostWell, 0, 0, 0, 0, 0, 3,
		modeltest.StoreInWQE, 0, 0, 0, 0, 0, 0x0a,
		modeltest.StoreInWQE, 0, 4, 0, 0, 0, 4,
		modeltest.StoreInWQE, 0, 16, 0x80, 0, 0, 44,
		modeltest.TakeSends, 0, 0, 0, 0, 0, 0,
	}
	for variant := range uint8(8) {
		for _, script := range append(modeltest.Tours(), inlineSend) {
			f.Add(variant, script)
		}
	}
	f.Fuzz(func(t *testing.T, variant uint8, script []byte) {
		r := newRig(t, 1<<16, nil)
		bystander := r.newQP(ib.RC, small)
		start := r.Used
		want := small
		want.Inline = uint32(variant>>2&1) * 900
		q := r.newQP([]ib.QPType{ib.RC, ib.UC, ib.UD, ib.XRCInitiator}[variant&3], want)
		cq := r.newCQ(device.CQSpec{Depth: 7, Timestamps: variant&1 != 0})
		addr, _ := r.Alloc(mlx4ring.SharedShape(modeltest.SRQDepth, modeltest.SRQSGEs).Size())
		recordAddr, record := r.Alloc(mlx4ring.CompletionRecordSize)
		srq, err := r.CreateSRQ(device.SRQSpec{Depth: modeltest.SRQDepth, SGEs: modeltest.SRQSGEs},
			modeltest.Request(abi.Mlx4CreateQueue{BufAddr: addr, DBAddr: recordAddr}))
		r.Check(err)
		spare, _ := r.Alloc(4096)
		doorbells := make([][]byte, 64)
		for offset := range doorbells {
			doorbells[offset] = r.uar[offset:]
		}

		r.Play(&modeltest.Queues{
			Start: start, QPN: q.qpn, QP: q, SRQ: srq, CQ: cq, Poller: r,
			SendSlots: q.sends.Count, MaxWQE: q.sends.Stride,
			ReceiveDepth: q.receives.Count, ReceiveSGEs: q.receives.ReceiveSGEs(),
			SendRing: q.sendRing, WQESpan: int(q.sends.Stride),
			Records: [][]byte{q.record, record, cq.record, cq.record[4:]}, Doorbells: doorbells,
			PostWell: func(_ int, n uint32) { q.post(1 + n%16) },
			Resized:  abi.Bytes(&abi.Mlx4ResizeCQ{BufAddr: spare}),
		}, script)

		bystander.post(2)
		r.uar.RingSend(q.qpn)
		r.Process.Collect()
		bystander.expectSends(0, 2)
	})
}
