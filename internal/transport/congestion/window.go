package congestion

const (
	minWindow   = 4
	startWindow = 32
)

// window is how many packets a requester may have unacknowledged. As TCP's, it
// doubles with each round trip up to a threshold, and then grows by one.
type window struct {
	size, threshold, limit int
	// credit counts acknowledged packets towards the next step beyond the threshold.
	credit int
}

func newWindow(size, limit int) window {
	return window{size: min(size, limit), threshold: limit, limit: limit}
}

func (w *window) grow(acknowledged int) {
	if w.size < w.threshold {
		w.size = min(w.size+acknowledged, w.threshold)
		return
	}
	w.credit += acknowledged
	if w.credit >= w.size {
		w.credit, w.size = 0, min(w.size+1, w.limit)
	}
}

// shrink answers a loss, and leaves two thirds.
func (w *window) shrink() {
	w.threshold = max(w.size*2/3, minWindow)
	w.size = w.threshold
}

// restart allows little until the peer acknowledges again, and then a quick return to the present size.
func (w *window) restart() { w.threshold, w.size = max(w.threshold, w.size), minWindow }
