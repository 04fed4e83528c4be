package uverbs

import (
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/node"
	"github.com/rxed-project/rxed/internal/objects"
	"github.com/rxed-project/rxed/wire/roce"
)

// method is a row of the table of ioctl methods.
type method struct {
	verb               objects.Verb
	required, optional []abi.IoctlAttrID
	run                func(*File, *bundle) error
}

type methodID struct {
	object abi.IoctlObject
	method abi.IoctlMethod
}

// methods holds only what write() cannot do. For all others, EPROTONOSUPPORT makes libibverbs use write().
var methods = map[methodID]method{
	{abi.ObjectDevice, abi.MethodGetContext}: {
		verb: objects.VerbOpenDevice, run: (*File).getContext,
		optional: []abi.IoctlAttrID{abi.AttrContextVectors, abi.AttrContextCoreSupport, abi.AttrDriverIn, abi.AttrDriverOut},
	},
	{abi.ObjectAsyncEvent, abi.MethodAsyncEventAlloc}: {
		verb: objects.VerbAllocAsyncEvents, run: (*File).allocAsyncEvents,
		required: []abi.IoctlAttrID{abi.AttrAsyncEventFD},
	},
	{abi.ObjectMR, abi.MethodAdviseMR}: {
		verb: objects.VerbAdviseMR, run: (*File).adviseMR,
		required: []abi.IoctlAttrID{abi.AttrAdvisePD, abi.AttrAdviseAdvice, abi.AttrAdviseFlags, abi.AttrAdviseList},
	},
}

func (f *File) ioctl(call *node.Call) error {
	header, b, err := parseIoctl(call, f.memory)
	if err != nil {
		return err
	}
	id := methodID{header.ObjectID, header.MethodID}
	m, known := methods[id]
	if !known {
		f.fallsBack = f.fallsBack || id == methodID{abi.ObjectDevice, abi.MethodInvokeWrite}
		return ib.Refuse(syscall.EPROTONOSUPPORT, "%s does not have ioctl method %d of object %d", f.Device(),
			id.method, id.object).Blamed(ib.Routine)
	}
	return f.answer(m.verb, f.runMethod(&m, b))
}

func (f *File) runMethod(m *method, b *bundle) error {
	for _, attr := range b.attrs {
		known := slices.Contains(m.required, attr.AttrID) || slices.Contains(m.optional, attr.AttrID)
		if !known && attr.Flags&abi.AttrMandatory != 0 {
			return ib.Refuse(syscall.EPROTONOSUPPORT, "the attribute %#x is unknown", attr.AttrID).Blamed(ib.Normal)
		}
	}
	for _, id := range m.required {
		if b.find(id) == nil {
			return ib.Refuse(syscall.EINVAL, "the attribute %#x is missing", id)
		}
	}
	if err := f.Admit(m.verb); err != nil {
		return err
	}
	if err := f.Fault(m.verb); err != nil {
		return err
	}
	return m.run(f, b)
}

// getContext differs from its write() command in that libibverbs then passes on flags such as relaxed ordering.
func (f *File) getContext(b *bundle) error {
	if !f.fallsBack {
		return ib.Refuse(syscall.EPROTONOSUPPORT, "this libibverbs was built for the ioctl interface alone, "+
			"and rxed takes most commands by write()").WithID(ib.IDIoctlOnly).
			Hint("Use the distribution's libibverbs, or build rdma-core with -DIOCTL_MODE=both, its default.")
	}
	// A process that hides its memory can still open and query a device, by write().
	if !b.reachable() {
		return ib.Refuse(syscall.EPROTONOSUPPORT, "the process's memory is out of reach").Blamed(ib.Routine)
	}
	request, err := b.input(abi.AttrDriverIn)
	if err != nil {
		return err
	}
	driver := device.DriverData{Request: request}
	events, err := f.Start(&driver)
	if err != nil {
		return err
	}
	f.asyncEvents = events
	vectors, support := f.Profile.CompletionVectors, uint64(abi.CoreOptionalAccess)
	if err := b.output(abi.AttrContextVectors, abi.Bytes(&vectors)); err != nil {
		return err
	}
	if err := b.output(abi.AttrContextCoreSupport, abi.Bytes(&support)); err != nil {
		return err
	}
	return b.output(abi.AttrDriverOut, driver.Response)
}

func (f *File) allocAsyncEvents(b *bundle) error {
	if f.asyncEvents == nil {
		return f.Unsupported("second descriptor for asynchronous events")
	}
	b.outputDescriptor(abi.AttrAsyncEventFD, f.asyncEvents)
	f.asyncEvents = nil
	return nil
}

func (f *File) adviseMR(b *bundle) error {
	flags, err := b.input(abi.AttrAdviseFlags)
	if err != nil {
		return err
	}
	list, err := b.input(abi.AttrAdviseList)
	if err != nil {
		return err
	}
	size, set := abi.Size[abi.IoctlSGE](), abi.Decode[uint64](flags)
	switch {
	case set&^abi.AdviseFlush != 0:
		return ib.Refuse(syscall.EINVAL, "the flags %#x are unknown", set&^abi.AdviseFlush)
	case len(list) == 0 || len(list)%size != 0:
		return ib.Refuse(syscall.EINVAL, "the list must have one or more whole entries, and has %d bytes", len(list))
	}
	var ranges []objects.KeyedRange
	for entry := range slices.Chunk(list, size) {
		sge := abi.Decode[abi.IoctlSGE](entry)
		ranges = append(ranges, objects.KeyedRange{Key: roce.Key(sge.LKey), IOVA: sge.Addr, Length: uint64(sge.Length)})
	}
	pd, advice := abi.Handle(b.find(abi.AttrAdvisePD).Data), abi.Advice(b.find(abi.AttrAdviseAdvice).Data)
	return f.AdviseMR(pd, advice, set&abi.AdviseFlush != 0, ranges)
}
