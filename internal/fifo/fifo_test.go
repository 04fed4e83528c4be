package fifo

import "testing"

func TestAQueueKeepsItsOrderAsItWrapsAndGrows(t *testing.T) {
	var q Queue[int]
	for i := range 100 {
		q.Push(2 * i)
		q.Push(2*i + 1)
		if last, first := q.At(q.Len()-1), q.Pop(); first != i || last != 2*i+1 {
			t.Fatalf("round %d: the queue runs from %d to %d", i, first, last)
		}
	}
}

func TestAHistoryForgetsItsOldestKey(t *testing.T) {
	var h History[int, int]
	for i := range HistoryLen + 1 {
		h.Put(i, 0)
		h.Put(i, i)
	}
	_, oldest := h.Get(0)
	if next, _ := h.Get(1); oldest || next != 1 {
		t.Errorf("key 0 is remembered: %t; key 1 has %d", oldest, next)
	}
}
