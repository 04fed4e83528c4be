package transport

import (
	"math"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
)

// UC and UD hear nothing from their peer, so on a network a port sends them at a fixed rate.
const (
	// drainTime is how long a peer is given to take one budget of bytes off its socket.
	drainTime = 2 * time.Millisecond
	// packetOverhead is what a packet costs a receiver, in bytes, beyond its payload.
	packetOverhead = 512
)

// metering is an unreliable requester's share of its port's rate.
type metering struct {
	// meter is nil unless packets may leave the daemon.
	meter *pacer
	// notBefore is when the QP's last burst is paid for. Each QP waits for its own, so they take turns.
	notBefore clock.Time
}

// meteredAllowance returns how many packets may be sent now, and otherwise arranges another turn.
func (qp *QP) meteredAllowance() int {
	r := &qp.requester
	if r.meter == nil {
		return math.MaxInt
	}
	if wait := r.notBefore.Sub(qp.engine.clock.Now()); wait > 0 {
		r.timer.Set(wait)
		return 0
	}
	return max(qp.Port.Link.Budget()/2/(qp.payloadLimit()+packetOverhead), 1)
}

// pay books a burst. An idle port has one budget in hand.
func (qp *QP) pay(b *burst) {
	r := &qp.requester
	if r.meter == nil {
		return
	}
	cost := drainTime * time.Duration(b.bytes+len(b.packets)*packetOverhead) / time.Duration(qp.Port.Link.Budget())
	r.meter.drainedAt = max(r.meter.drainedAt, qp.engine.clock.Now()).Add(cost)
	if r.notBefore = r.meter.drainedAt.Add(-drainTime); r.blocked {
		qp.unblock()
	}
}
