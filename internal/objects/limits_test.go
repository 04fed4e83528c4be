package objects

import (
	"errors"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/node"
)

type roomySystem struct{ node.System }

func (roomySystem) CheckRoom() error { return nil }

// The larger limits take too long to reach through commands.
func TestEachKindOfObjectHasItsLimit(t *testing.T) {
	c := new(Registry).NewClient(&node.Process{System: roomySystem{}}, nil)
	checkLimit(t, c, &c.pds, "a process may have 65536 PDs")
	checkLimit(t, c, &c.cqs, "a process may have 65536 CQs")
	checkLimit(t, c, &c.qps, "a process may have 131072 QPs")
	checkLimit(t, c, &c.srqs, "a process may have 65536 SRQs")
	checkLimit(t, c, &c.mrs, "a process may have 1048576 MRs")
	checkLimit(t, c, &c.mws, "a process may have 262144 MWs")
	checkLimit(t, c, &c.ahs, "a process may have 1048576 AHs")
	checkLimit(t, c, &c.xrcds, "a process may have 1024 XRCDs")
}

func checkLimit[T interface {
	comparable
	base() *object
}](t *testing.T, c *Client, objects *table[T], want string) {
	t.Helper()
	objects.slots = make([]T, objects.kind.Limit()-1, objects.kind.Limit())
	if _, err := objects.vacancy(&Context{client: c}); err != nil {
		t.Errorf("the last %v was refused: %v", objects.kind, err)
	}
	objects.slots = objects.slots[:objects.kind.Limit()]
	if _, err := objects.vacancy(&Context{client: c}); !errors.Is(err, syscall.ENOMEM) || err.Error() != want {
		t.Errorf("got %v, want ENOMEM and %q", err, want)
	}
	objects.free = []abi.Handle{7}
	if place, err := objects.vacancy(&Context{client: c}); err != nil || place.handle != 7 {
		t.Errorf("after one %v was destroyed: handle %d, %v", objects.kind, place.handle, err)
	}
}
