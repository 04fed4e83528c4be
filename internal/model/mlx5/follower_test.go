package mlx5

import (
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

func TestACompletionFollowsItsPayloadInOneWrite(t *testing.T) {
	r := newRig(t)
	qpn := roce.QPN(0x100 + r.Used)
	r.users[uint32(qpn)] = 1
	cq := r.newCQ(device.CQSpec{Depth: 7})
	ring, _ := cq.CQ.(transport.Follower)
	addr, buffer := r.Alloc(8)
	payload, c := []memory.Span{{Addr: addr, Data: []byte{9}}}, &ib.Completion{QPN: qpn}
	if ring.PushBehind(payload, &ib.Completion{QPN: qpn + 1}) || ring.PushBehind([]memory.Span{{Addr: 1, Data: buffer}}, c) {
		t.Fatal("the completion of an unknown QP, or of a payload that cannot be stored, was taken")
	}
	r.Memory.Writes = 0
	const numberEnd = 60 // the QP number ends here
	if !ring.PushBehind(payload, c) || r.Memory.Writes != 1 || buffer[0] != 9 || cq.ring[numberEnd-2] != byte(qpn>>8) ||
		cq.ring[63]&abi.Mlx5Owner != 0 {
		t.Errorf("after %d writes, the payload is %d and the entry %x", r.Memory.Writes, buffer[0], cq.ring[:64])
	}
}
