package inproc

import (
	"errors"
	"io"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/rxed-project/rxed/internal/memory/memorytest"
	"github.com/rxed-project/rxed/internal/node"
)

func newProcess(t *testing.T) *Process {
	host, err := Start(Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(host.Close)
	p, err := host.Connect("test", "")
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestSpace(t *testing.T) {
	memorytest.TestSpace(t, func(t *testing.T) memorytest.Client {
		p, bytes := newProcess(t), make([]byte, memorytest.Size)
		addr, _ := p.Expose(bytes, 8)
		return memorytest.Client{Space: p.system.memory, Addr: addr, Bytes: bytes, End: p.Exit}
	})
}

func TestOnlyExposedMemoryCanBeRegistered(t *testing.T) {
	p := newProcess(t)
	addr, withdraw := p.Expose(make([]byte, 64)[3:], 8)
	if addr != firstExposed+3 {
		t.Errorf("the address is %#x", addr)
	}
	mapped := func(addr, length uint64) bool { return p.system.memory.CheckRange(addr, length, true) == nil }
	if !mapped(addr, 61) || mapped(addr, 62) || mapped(addr-1, 1) || mapped(addr, 1<<63) {
		t.Error("the range's bounds are not those of the buffer")
	}
	withdraw()
	if mapped(addr, 1) {
		t.Error("a withdrawn buffer is still mapped")
	}
	if _, _, err := p.Alloc(maxAllocation + 1); !errors.Is(err, syscall.ENOMEM) {
		t.Errorf("an allocation beyond the limit gave %v", err)
	}
}

func TestWithdrawnEventsAreCountedAndNeverRead(t *testing.T) {
	p := newProcess(t)
	queue, descriptor, _ := p.system.NewEventQueue(1, nil)
	reader := p.Events(p.install(descriptor))
	for i, source := range []node.Source{1, 2, 1, node.NoSource, 1, 2} {
		if err := queue.Push(source, []byte{'a' + byte(i)}); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := reader.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	unread := queue.Withdraw(1)
	queue.Close()
	if rest, err := io.ReadAll(reader); unread != 2 || string(rest) != "bdf" || err != nil {
		t.Errorf("%d were unread, and the rest is %q, %v", unread, rest, err)
	}
}

func TestVirtualTimeIsRecognised(t *testing.T) {
	if VirtualTime() {
		t.Error("real time was taken for virtual")
	}
	synctest.Test(t, func(t *testing.T) {
		if !VirtualTime() {
			t.Error("a bubble's time was taken for real")
		}
	})
}
