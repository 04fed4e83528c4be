package rxe

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/queue/rxering"
)

const (
	cacheLine = 64
	// warmedAtOnce is how many entries one pass touches.
	warmedAtOnce = 32
)

// warmer touches the posted entries of a send ring ahead of their turn. They lie in
// another processor's cache, and misses that come close together are waited for together.
type warmer struct {
	// ahead counts the touched entries that are still to be taken.
	ahead uint32
	// sum keeps the compiler from leaving the loads out.
	sum byte
}

// advance comes before each entry is taken.
func (w *warmer) advance(ring *rxering.Ring) {
	if w.ahead == 0 {
		w.ahead = min(ring.Waiting(), warmedAtOnce)
		reader := *ring
		for range w.ahead {
			slot := reader.Next()
			for i := 0; i < min(len(slot), abi.Size[abi.RxeSendWQE]()+sgeSize); i += cacheLine {
				w.sum += slot[i]
			}
		}
	}
	w.ahead = max(w.ahead, 1) - 1
}
