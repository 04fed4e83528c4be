package verbs

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/verbs/internal/channel"
)

// Resource is a [*PD], [*MR], [*MW], [*AH], [*CQ], [*QP], [*SRQ], [*XRCD] or [*Flow].
type Resource interface {
	io.Closer
	fmt.Stringer
}

// kind orders resources so that each depends only on later kinds.
type kind uint8

const (
	kindFlow kind = iota
	kindQP
	kindMW
	kindAH
	kindSRQ
	kindMR
	kindCQ
	kindXRCD
	kindPD
)

type object interface {
	Resource
	base() *resource
	// lock takes every lock that guards the object's rings.
	lock() (unlock func())
	// destroy runs the command that destroys the device's object.
	destroy() error
	// release frees what the object holds in this process.
	release()
}

// resource is what all objects have in common.
type resource struct {
	device *Device
	kind   kind
	// id names the object in events. Unlike its handle, it is never reused.
	id     uint64
	handle abi.Handle
	name   string
	// needs and users, which count each other, are guarded by the device's lock.
	needs  []*resource
	users  int
	closed atomic.Bool
}

func (r *resource) String() string  { return r.name }
func (r *resource) base() *resource { return r }
func (r *resource) lock() func()    { return func() {} }
func (r *resource) release()        {}

func (r *resource) usable() error {
	if r.closed.Load() {
		return ErrClosed
	}
	return r.device.usable()
}

func (r *resource) depend(needs []*resource) {
	for _, old := range r.needs {
		old.users--
	}
	r.needs = needs
	for _, needed := range needs {
		needed.users++
	}
}

func (r *resource) destroyBy(command abi.Command) error {
	return tell(r.device, command, abi.HandleOnly{Handle: r.handle})
}

// destroyQueue is for objects whose destruction reports how many events they raised.
func destroyQueue[Response any](r *resource, command abi.Command) error {
	_, err := ask[Response](r.device, command, abi.HandleRequest{Handle: r.handle}, channel.DriverData{})
	return err
}

// create has build make o's counterpart in the device and name it, then records o as open.
func create[O object](d *Device, op string, k kind, o O, build func() error, needs ...*resource) (O, error) {
	err := d.do(op, func() error {
		r := o.base()
		d.lastID++
		r.device, r.kind, r.id = d, k, d.lastID
		if err := build(); err != nil {
			if r.name != "" {
				_ = o.destroy() // the first error is the one to report
			}
			return err
		}
		r.depend(needs)
		d.objects.Store(r.id, o)
		return nil
	}, needs...)
	if err != nil {
		var none O
		return none, err
	}
	return o, nil
}

// created records that the device has made the object. It is shown with the given number.
func (r *resource) created(handle abi.Handle, format string, number uint32) {
	r.handle, r.name = handle, fmt.Sprintf(format, number)
}

func closeObject(o object) error {
	r := o.base()
	d := r.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if r.closed.Load() {
		return nil
	}
	if r.users > 0 {
		objects := d.openObjects()
		user := slices.IndexFunc(objects, func(other object) bool { return slices.Contains(other.base().needs, r) })
		return failed("close "+r.name, channel.Refuse(syscall.EBUSY, "%s still uses it", objects[user]))
	}
	return failed("close "+r.name, d.destroy(o))
}

func (d *Device) destroy(o object) error {
	defer o.lock()()
	if err := o.destroy(); err != nil && !errors.Is(err, ErrDeviceLost) && !d.lost.isSet() {
		return err
	}
	if o.base().users > 0 {
		return syscall.EBUSY
	}
	d.forget(o)
	return nil
}

func (d *Device) forget(o object) {
	r := o.base()
	r.closed.Store(true)
	r.depend(nil)
	d.objects.Delete(r.id)
	d.events.drop(o)
	o.release()
}

func (d *Device) lookup(id uint64) object {
	found, _ := d.objects.Load(id)
	o, _ := found.(object)
	return o
}

// openObjects returns the open objects in an order in which they can be closed.
func (d *Device) openObjects() (objects []object) {
	for _, o := range d.objects.Range {
		objects = append(objects, o.(object))
	}
	slices.SortFunc(objects, func(a, b object) int {
		return cmp.Or(cmp.Compare(a.base().kind, b.base().kind), cmp.Compare(b.base().id, a.base().id))
	})
	return objects
}

// Resources returns the device's open resources, in an order in which they can be closed.
func (d *Device) Resources() (resources []Resource) {
	for _, o := range d.openObjects() {
		resources = append(resources, o)
	}
	return resources
}

// lockAll takes distinct locks. The caller holds the device's lock, so their order does not matter.
func lockAll(locks ...*sync.Mutex) (unlock func()) {
	for _, l := range locks {
		l.Lock()
	}
	return func() {
		for _, l := range locks {
			l.Unlock()
		}
	}
}
