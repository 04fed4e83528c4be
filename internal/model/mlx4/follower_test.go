package mlx4

import (
	"testing"

	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/transport"
)

func TestACompletionFollowsItsPayloadInOneWriteOrNotAtAll(t *testing.T) {
	r := newRig(t, 1<<16, nil)
	cq := r.newCQ(device.CQSpec{Depth: 7})
	ring, _ := cq.CQ.(transport.Follower)
	addr, buffer := r.Alloc(8)
	for id := range uint32(20) {
		c := &ib.Completion{ID: uint64(id)}
		if ring.PushBehind([]memory.Span{{Addr: 1, Data: []byte("unmapped")}}, c) {
			t.Fatal("a payload that could not be stored was completed")
		}
		cq.poll(id, 0)
		r.Memory.Writes = 0
		// A ring that may be full declines, and Push finds out.
		taken := ring.PushBehind([]memory.Span{{Addr: addr, Data: []byte{byte(id)}}}, c)
		switch {
		case taken:
			cq.Publish()
			if r.Memory.Writes != 1 || buffer[0] != byte(id) {
				t.Fatalf("message %d took %d writes, and left %d", id, r.Memory.Writes, buffer[0])
			}
		case id%7 != 0 || id == 0:
			t.Fatalf("message %d was declined", id)
		default:
			cq.complete(id, 1)
		}
		cq.poll(id, 1)
	}
}
