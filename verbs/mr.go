package verbs

import (
	"fmt"
	"math"
	"os"
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/wire/roce"
)

// Key is a local or remote memory key.
type Key = roce.Key

// Access is a set of rights to memory. The device may always read it for local work.
type Access uint32

// The rights. A region with RemoteWrite or RemoteAtomic needs LocalWrite too.
const (
	LocalWrite   = Access(ib.LocalWrite)
	RemoteWrite  = Access(ib.RemoteWrite)
	RemoteRead   = Access(ib.RemoteRead)
	RemoteAtomic = Access(ib.RemoteAtomic)
	// WindowBind lets memory windows be bound to a region.
	WindowBind = Access(ib.WindowBind)
	// ZeroBased makes a type 2 window's addresses start at 0.
	ZeroBased = Access(ib.ZeroBased)
	// OnDemand registers a region whose pages need not be present.
	OnDemand = Access(ib.OnDemand)
	// FlushGlobal and FlushPersistent admit the two kinds of [OpFlush].
	FlushGlobal     = Access(ib.FlushGlobal)
	FlushPersistent = Access(ib.FlushPersistent)

	// FullAccess admits receives, reads, writes and atomics.
	FullAccess = LocalWrite | RemoteWrite | RemoteRead | RemoteAtomic
)

func (a Access) String() string {
	return ib.FlagNames(a, "|", []string{
		"LocalWrite", "RemoteWrite", "RemoteRead", "RemoteAtomic", "WindowBind", "ZeroBased", "OnDemand", "HugeTLB",
		"FlushGlobal", "FlushPersistent",
	})
}

// MR is a memory region.
type MR struct {
	resource
	view      atomic.Pointer[region]
	allocated *channel.Memory
	pins      *pins
	// everything is set for the region of the whole address space.
	everything bool
}

// region is what re-registration replaces.
type region struct {
	bytes      []byte
	iova       uint64
	lkey, rkey Key
}

// AllocMR allocates and registers size zeroed bytes. Except with an emulator in this process, they lie
// outside Go's heap, and a daemon maps them too, which makes this the fastest kind of region.
func (pd *PD) AllocMR(size int, access Access) (*MR, error) {
	return pd.newMR(fmt.Sprintf("allocate an MR of %d bytes", size), func(mr *MR) (err error) {
		if size <= 0 {
			return invalid("the size must be positive")
		}
		if mr.allocated, err = pd.device.file.Alloc(size); err != nil {
			return err
		}
		addr := mr.pins.pin(pd.device, mr.allocated.Bytes, pageSize())
		return mr.register(pd, mr.allocated.Bytes, addr, addr, access)
	})
}

// RegisterMR registers buf, and pins it until the region is closed.
func (pd *PD) RegisterMR(buf []byte, access Access) (*MR, error) {
	return pd.registerBuffer(buf, nil, access)
}

// RegisterMRAt is like [PD.RegisterMR], but work requests address the first byte
// as iova. The offset of iova within a page must be that of buf.
func (pd *PD) RegisterMRAt(buf []byte, iova uint64, access Access) (*MR, error) {
	return pd.registerBuffer(buf, &iova, access)
}

func pageSize() uint64 { return uint64(os.Getpagesize()) }

func (pd *PD) registerBuffer(buf []byte, iova *uint64, access Access) (*MR, error) {
	return pd.newMR(fmt.Sprintf("register an MR of %d bytes", len(buf)), func(mr *MR) error {
		if len(buf) == 0 {
			return invalid("the buffer is empty")
		}
		if iova != nil {
			return mr.register(pd, buf, mr.pins.pin(pd.device, buf, pageSize()), *iova, access)
		}
		addr := mr.pins.pin(pd.device, buf, wordSize)
		return mr.register(pd, buf, addr, addr, access)
	})
}

// RegisterAll registers the whole address space, by implicit on-demand paging.
// The region has no Bytes: name its ranges with [MR.Pin]. Any remote right
// exposes all the memory of the process.
func (pd *PD) RegisterAll(access Access) (*MR, error) {
	return pd.newMR("register the address space", func(mr *MR) error {
		mr.everything = true
		return mr.register(pd, nil, 0, 0, access|OnDemand)
	})
}

func (pd *PD) newMR(op string, build func(*MR) error) (*MR, error) {
	mr := &MR{pins: new(pins)}
	return create(pd.device, op, kindMR, mr, func() error {
		err := build(mr)
		if err != nil {
			mr.release()
		}
		return err
	}, &pd.resource)
}

func (mr *MR) register(pd *PD, buf []byte, addr, iova uint64, access Access) error {
	d := mr.device
	if access&OnDemand != 0 && !d.info.OnDemandPaging {
		return d.lacks("on-demand paging")
	}
	request := abi.RegMR{
		Start: addr, Length: uint64(len(buf)), HCAVA: iova, PDHandle: pd.handle, AccessFlags: uint32(access),
	}
	if mr.everything {
		request.Length = math.MaxUint64
	}
	made, err := ask[abi.RegMRResp](d, abi.CmdRegMR, request, channel.DriverData{})
	if err == nil {
		mr.created(made.MRHandle, "MR %#x", made.LKey)
		mr.view.Store(&region{buf, iova, Key(made.LKey), Key(made.RKey)})
	}
	return err
}

// Reregister gives the region new rights and, unless they are nil, a new domain
// and a new buffer. Ranges taken from it earlier may no longer be valid. Memory
// from [PD.AllocMR] stays allocated until Close.
func (mr *MR) Reregister(pd *PD, buf []byte, access Access) error {
	d, needs := mr.device, []*resource{&mr.resource}
	request := abi.ReregMR{MRHandle: mr.handle, Flags: abi.ReregAccess, AccessFlags: uint32(access)}
	if pd != nil {
		needs = append(needs, &pd.resource)
		request.Flags, request.PDHandle = request.Flags|abi.ReregPD, pd.handle
	}
	return d.do("re-register "+mr.name, func() error {
		if !d.info.Reregister {
			return d.lacks("re-registration")
		}
		view, unused := *mr.view.Load(), new(pins)
		defer func() { unused.release() }()
		if buf != nil {
			if len(buf) == 0 {
				return invalid("the buffer is empty")
			}
			view.bytes, view.iova = buf, unused.pin(d, buf, wordSize)
			request.Flags |= abi.ReregTranslation
			request.Start, request.HCAVA, request.Length = view.iova, view.iova, uint64(len(buf))
		}
		keys, err := ask[abi.ReregMRResp](d, abi.CmdReregMR, request, channel.DriverData{})
		if err != nil {
			return err
		}
		view.lkey, view.rkey = Key(keys.LKey), Key(keys.RKey)
		mr.view.Store(&view)
		if buf != nil {
			mr.pins, unused = unused, mr.pins
		}
		if pd != nil {
			mr.depend(needs[1:])
		}
		return nil
	}, needs...)
}

// Bytes returns the region's memory, or nil after Close. Close unmaps the
// memory of [PD.AllocMR], so no slice of that may be used afterwards.
func (mr *MR) Bytes() []byte {
	if mr.closed.Load() {
		return nil
	}
	return mr.view.Load().bytes
}

// Key returns the key by which peers name the region. The key for local work comes with [MR.SGE].
func (mr *MR) Key() Key { return mr.view.Load().rkey }

// SGE returns n bytes from offset on, for local work. It panics if they are out of range.
func (mr *MR) SGE(offset, n int) SGE {
	view := mr.view.Load()
	checkRange(offset, n, uint64(len(view.bytes)))
	checkRange(0, n, math.MaxUint32)
	return SGE{Addr: view.iova + uint64(offset), Length: uint32(n), Key: view.lkey}
}

// Remote returns n bytes from offset on, for a peer. It panics if they are out of range.
// With an n of 0 the result has no bound; see [RemoteBuffer.Slice].
func (mr *MR) Remote(offset, n int) RemoteBuffer {
	view := mr.view.Load()
	return RemoteBuffer{Addr: view.iova, Length: uint64(len(view.bytes)), Key: view.rkey}.Slice(offset, n)
}

// Pin keeps buf in place until a region from [PD.RegisterAll] is closed, and
// returns it as a range of that region, for local work and for a peer.
func (mr *MR) Pin(buf []byte) (local SGE, remote RemoteBuffer, err error) {
	err = mr.device.do("pin a buffer in "+mr.name, func() error {
		switch {
		case !mr.everything:
			return invalid("only a region from RegisterAll takes further buffers")
		case len(buf) == 0 || uint64(len(buf)) > math.MaxUint32:
			return invalid("a buffer of %d bytes is no valid range", len(buf))
		}
		view := mr.view.Load()
		local = SGE{Addr: mr.pins.pin(mr.device, buf, wordSize), Length: uint32(len(buf)), Key: view.lkey}
		remote = RemoteBuffer{Addr: local.Addr, Length: uint64(len(buf)), Key: view.rkey}
		return nil
	}, &mr.resource)
	return local, remote, err
}

// Close deregisters the region, then frees or unpins its memory.
func (mr *MR) Close() error { return closeObject(mr) }

func (mr *MR) destroy() error { return mr.destroyBy(abi.CmdDeregMR) }

func (mr *MR) release() {
	mr.pins.release()
	mr.allocated.Free()
}
