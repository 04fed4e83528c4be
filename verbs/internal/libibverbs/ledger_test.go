//go:build libibverbs && cgo && linux

package libibverbs

import (
	"math"
	"testing"
)

func TestASendCompletionFreesThoseBeforeIt(t *testing.T) {
	l := newSendLedger(3)
	l.head.Store(math.MaxUint32) // so that the entries wrap
	l.tail.Store(math.MaxUint32)
	var entries [3]uint32
	for i := range uint32(3) {
		entries[i], _ = l.reserve(i, 100+uint64(i))
	}
	if _, ok := l.reserve(3, 0); ok {
		t.Error("a fourth request fitted")
	}
	if _, ok := l.retire(entries[0]); ok {
		t.Error("a request that is only staged has completed")
	}
	l.head.Add(3)
	if id, ok := l.retire(entries[1]); !ok || id != 101 {
		t.Errorf("the second request has the ID %d, %t", id, ok)
	}
	if _, ok := l.retire(entries[0]); ok {
		t.Error("the first request has completed after the second")
	}
	if _, ok := l.reserve(1, 0); !ok {
		t.Error("two requests do not fit beside the one that is left")
	}
}

func TestReceivesCompleteInAnyOrderAndOutliveAResize(t *testing.T) {
	var l receiveLedger
	l.resize(3)
	var entries [3]uint32
	for i := range entries {
		entries[i], _ = l.reserve(uint64(i))
	}
	l.resize(2)
	for _, i := range []uint64{1, 2} {
		if _, ok := l.reserve(9); ok {
			t.Errorf("a receive fitted before %d completed", i)
		}
		if id, ok := l.retire(entries[i]); !ok || id != i {
			t.Errorf("receive %d has the ID %d, %t", i, id, ok)
		}
	}
	for _, stale := range []uint32{entries[1], 7} {
		if _, ok := l.retire(stale); ok {
			t.Errorf("entry %d has completed without being posted", stale)
		}
	}
	if _, ok := l.reserve(9); !ok {
		t.Error("a second receive does not fit")
	}
}

func TestProviderNames(t *testing.T) {
	for path, want := range map[string]string{
		"/usr/lib/libmlx5.so.1": "mlx5", "/usr/lib/libibverbs/libbnxt_re-rdmav34.so": "bnxt_re", "": "",
	} {
		if got := providerName(path); got != want {
			t.Errorf("%q gives %q, want %q", path, got, want)
		}
	}
}
