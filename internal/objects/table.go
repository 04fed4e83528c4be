package objects

import (
	"iter"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
)

// object is what every object with a handle has.
type object struct {
	context *Context
	handle  abi.Handle
	serial  uint32
	// pages is the client's memory that the object has pinned.
	pages []*memory.Pages
}

func (o *object) base() *object { return o }

// Handle names the object in later requests.
func (o *object) Handle() abi.Handle { return o.handle }

// number names the object to a model. It is never 0, which providers take for none.
func (o *object) number() uint32 { return uint32(o.handle) + 1 }

// table holds a process's objects of one kind by handle.
type table[T interface {
	comparable
	base() *object
}] struct {
	kind  Kind
	slots []T
	free  []abi.Handle
	// reserved is how many handles belong to the process's parent. They are not issued again.
	reserved uint32
}

// checkRoomEvery is how many objects a table may grow by before the host is asked whether it has room.
const checkRoomEvery = 256

// vacancy returns the place that the next put will take.
func (t *table[T]) vacancy(c *Context) (object, error) {
	switch n := len(t.free); {
	case n > 0:
		return object{context: c, handle: t.free[n-1]}, nil
	case len(t.slots) < int(t.kind.Limit()):
		if len(t.slots)%checkRoomEvery == checkRoomEvery-1 {
			if err := c.client.process.CheckRoom(); err != nil {
				return object{}, err
			}
		}
		return object{context: c, handle: abi.Handle(len(t.slots))}, nil
	}
	return object{}, ib.Refuse(syscall.ENOMEM, "a process may have %d %vs", t.kind.Limit(), t.kind).
		Hint("Destroy those that are no longer used.")
}

func (t *table[T]) put(v T) {
	o := v.base()
	if int(o.handle) == len(t.slots) {
		t.slots = append(t.slots, v)
	} else {
		t.slots[o.handle], t.free = v, t.free[:len(t.free)-1]
	}
	made := &o.context.client.registry.made[t.kind]
	*made++
	o.serial = *made
	o.context.counts[t.kind]++
	o.context.client.process.Progressed()
}

func (t *table[T]) remove(v T) {
	var none T
	o := v.base()
	o.unpin()
	t.slots[o.handle] = none
	if uint32(o.handle) >= t.reserved {
		t.free = append(t.free, o.handle)
	}
	o.context.counts[t.kind]--
}

func (t *table[T]) issued() uint32 { return uint32(len(t.slots)) }

func (t *table[T]) reserve(count uint32) {
	if count <= t.reserved {
		return
	}
	t.reserved = count
	t.slots = append(t.slots, make([]T, max(int(count)-len(t.slots), 0))...)
	t.free = slices.DeleteFunc(t.free, func(handle abi.Handle) bool { return uint32(handle) < count })
}

// at returns the process's object with a handle, or nil.
func (t *table[T]) at(handle abi.Handle) (v T) {
	if int(handle) < len(t.slots) {
		v = t.slots[handle]
	}
	return v
}

// get returns an object of the context. Linux keeps handles by context, so another's is as unknown as a stale one.
func (t *table[T]) get(c *Context, handle abi.Handle) (T, error) {
	var none T
	switch v := t.at(handle); {
	case c.parents(t.kind, handle):
		return none, refuseParents(t.kind)
	case v == none:
		return none, unknownHandle(t.kind, handle)
	case v.base().context != c:
		return none, ib.Refuse(syscall.ENOENT, "the %v belongs to another context", t.kind).
			Hint("Objects work together only if they come from the same ibv_open_device; " +
				"with rdma_cm, use the id's verbs field.")
	default:
		return v, nil
	}
}

func unknownHandle(kind Kind, handle abi.Handle) error {
	return ib.Refuse(syscall.ENOENT, "no %v has the handle %d", kind, handle).Hint("It may have been destroyed already.")
}

// all yields the objects of a context. They may be removed meanwhile.
func (t *table[T]) all(c *Context) iter.Seq[T] {
	return func(yield func(T) bool) {
		var none T
		left := c.counts[t.kind]
		for i := 0; left > 0 && i < len(t.slots); i++ {
			v := t.slots[i]
			if v == none || v.base().context != c {
				continue
			}
			left--
			if !yield(v) {
				return
			}
		}
	}
}
