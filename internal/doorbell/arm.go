package doorbell

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
)

// ArmBit is a CQ's bit in the bell, for a model whose provider arms by a command. Setting it spares that round trip.
//
// A request must come wholly before or wholly after a batch of entries. Otherwise a program could sleep through
// one, or get an event for one that it had polled before it asked. So the daemon says which CQ it is publishing
// to before it looks at the bit, and the client looks at that after it has set the bit.
type ArmBit struct {
	bell  *proto.Bell
	place abi.Handle
}

// ArmBit returns the bit of the CQ with a handle.
func (c *Context) ArmBit(cq abi.Handle) *ArmBit { return &ArmBit{c.process.bell, proto.FirstCQ + cq} }

// BeginPublishing comes before entries are made visible. It reports whether the bit held a request.
func (a *ArmBit) BeginPublishing() (armed bool) {
	a.bell.Publishing.Store(uint32(a.place))
	return a.bell.TakeOne(a.place)
}

// EndPublishing comes once they are visible.
func (a *ArmBit) EndPublishing() { a.bell.Publishing.Store(0) }

// AllowArmBits says whether the process may use them in place of commands.
func (p *Process) AllowArmBits(allowed bool) { p.bell.RingArms.Store(allowed) }
