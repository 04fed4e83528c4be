package mlx5

import (
	"encoding/binary"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/entries/mlx5entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/model/modeltest"
)

// FuzzRingsAndDoorbells plays any script. The device must go on serving a queue that was left alone.
func FuzzRingsAndDoorbells(f *testing.F) {
	umr := []byte{
		modeltest.PostWell, 0, 200, 0, 0, 0, 0,
		modeltest.StoreInWQE, 0, 0, 0, 0, 0, abi.Mlx5OpUMR,
		modeltest.TakeSends, 0, 0, 0, 0, 0, 0,
	}
	for variant := range uint8(4) {
		for _, script := range append(modeltest.Tours(), umr) {
			f.Add(variant, script)
		}
	}
	f.Fuzz(func(t *testing.T, variant uint8, script []byte) {
		r := newRig(t)
		bystander := r.newQP(ib.RC)
		start := r.Used
		q := r.newQP([]ib.QPType{ib.RC, ib.UD, ib.XRCInitiator, ib.DCInitiator}[variant&3])
		q.format.InfiniBand = variant&4 != 0
		cq := r.newCQ(device.CQSpec{Depth: 7, IgnoreOverrun: variant&8 != 0})
		addr, _ := r.Alloc(8 * 64)
		recordAddr, record := r.Alloc(mlx5entry.RecordSize)
		srq, err := r.CreateSRQ(device.SRQSpec{Depth: modeltest.SRQDepth, SGEs: modeltest.SRQSGEs},
			modeltest.Request(abi.Mlx5CreateSRQ{BufAddr: addr, DBAddr: recordAddr}))
		r.Check(err)
		spare, _ := r.Alloc(4096)
		sendDoorbell := r.uar[mlx5entry.RegistersOffset+4:]

		r.Play(&modeltest.Queues{
			Start: start, QPN: q.format.QPN, QP: q, SRQ: srq, CQ: cq, Poller: r,
			SendSlots: testBlocks, MaxWQE: mlx5entry.MaxSendSize,
			ReceiveDepth: testReceives, ReceiveSGEs: testStride / mlx5entry.Unit,
			SendRing: q.ring, WQESpan: mlx5entry.BindSize,
			Records:   [][]byte{q.counts, q.counts[4:], record, cq.record, cq.record[4:]},
			Doorbells: [][]byte{r.uar[abi.Mlx5CQDoorbell+4:], sendDoorbell},
			PostWell:  func(place int, _ uint32) { q.post(make([]byte, place%900)) },
			Resized:   abi.Bytes(&abi.Mlx5ResizeCQ{BufAddr: spare, CQESize: 64}),
		}, script)

		bystander.post([]byte("intact"))
		q.announce(q.posted)
		binary.BigEndian.PutUint32(sendDoorbell, uint32(q.format.QPN)<<8|1)
		r.Process.Collect()
		if got := bystander.take(); string(got.Inline) != "intact" {
			t.Fatalf("the bystander got %+v", got)
		}
	})
}
