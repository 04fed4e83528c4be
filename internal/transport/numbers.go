package transport

import "github.com/rxed-project/rxed/wire/roce"

const (
	// numberMask keeps numbers within the 20 bits that every model can hold.
	numberMask = 1<<20 - 1
	// firstNumber leaves the special QPs' numbers alone.
	firstNumber = 0x11
)

// numbers hands out QP and SRQ numbers in a cycle, so that late packets and stale completions match no new queue.
type numbers struct {
	last  uint32
	taken map[uint32]struct{}
}

func newNumbers(base uint32) numbers { return numbers{last: base, taken: map[uint32]struct{}{}} }

// FreeNumber returns an unused QP or SRQ number that fit accepts, as fit changed it.
func (e *Engine) FreeNumber(fit func(roce.QPN) (roce.QPN, bool)) (roce.QPN, bool) {
	n := &e.numbers
	for range numberMask {
		n.last = (n.last + 1) & numberMask
		if _, taken := n.taken[n.last]; taken || n.last < firstNumber || n.last == numberMask {
			continue
		}
		if qpn, ok := fit(roce.QPN(n.last)); ok {
			return qpn, true
		}
	}
	return 0, false
}

func (n *numbers) take(number uint32) { n.taken[number&numberMask] = struct{}{} }

func (n *numbers) release(number uint32) { delete(n.taken, number&numberMask) }
