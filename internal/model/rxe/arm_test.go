package rxe

import (
	"testing"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/doorbell"
	"github.com/rxed-project/rxed/internal/ib"
)

func TestTheBellArmsACQOnceWhoeverFindsItsBit(t *testing.T) {
	const handle = 70
	r, bell := newRig(t), new(proto.Bell)
	process := doorbell.NewWatcher(&r.clock, doorbell.Polled).Attach(bell)
	doorbells := process.NewContext(nil)
	cq, err := r.CreateCQ(device.CQSpec{Depth: 8, ArmBit: doorbells.ArmBit(handle)}, &device.DriverData{})
	r.check(err)
	doorbells.AddCQ(handle, cq)
	fires := func() bool { return cq.Push(&ib.Completion{}) && cq.Publish() }

	for _, collected := range []bool{false, true} {
		bell.Ring(proto.FirstCQ + handle)
		if collected {
			process.Collect()
		}
		first := fires()
		process.Collect()
		if second := fires(); !first || second || bell.Publishing.Load() != 0 {
			t.Errorf("collected: %v: events: %v, %v; publishing: %d", collected, first, second, bell.Publishing.Load())
		}
	}
}
