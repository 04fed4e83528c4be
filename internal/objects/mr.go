package objects

import (
	"math"
	"os"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	knownAccess = ib.FlushPersistent<<1 - 1 | ib.OptionalAccess
	// writingAccess holds the flags for which the kernel wants writable pages.
	writingAccess = ib.LocalWrite | ib.RemoteWrite | ib.RemoteAtomic | ib.WindowBind
)

// region is what memory regions and memory windows have in common.
type region struct {
	object
	transport *transport.Region
	pd        *PD
}

// Key is both the lkey and the rkey.
func (r *region) Key() roce.Key { return r.transport.Key() }

// MR is a memory region.
type MR struct {
	region
	// pin is nil unless the region's pages are followed.
	pin *pin
}

// Range is memory to register: Length bytes at Addr, which work requests address from IOVA on.
type Range struct{ Addr, IOVA, Length uint64 }

// RegisterMR makes a memory region.
func (c *Context) RegisterMR(pdHandle abi.Handle, r Range, access ib.Access) (*MR, error) {
	pd, err := c.pd(pdHandle)
	if err != nil {
		return nil, err
	}
	place, err := c.client.mrs.vacancy(c)
	if err != nil {
		return nil, err
	}
	extent := transport.Extent{Domain: &pd.domain, Start: r.IOVA, Addr: r.Addr, Length: r.Length, Access: access}
	if err := c.checkExtent(extent); err != nil {
		return nil, err
	}
	registered, err := c.engine.NewRegion(extent, 0)
	if err != nil {
		return nil, err
	}
	mr := &MR{region: region{place, registered, pd}}
	c.client.mrs.put(mr)
	pd.users[KindMR]++
	c.countPinned(extent)
	mr.pinExtent()
	mr.watchPages()
	return mr, nil
}

// MRChange is a re-registration. What is nil stays as it is.
type MRChange struct {
	PD     *abi.Handle
	Range  *Range
	Access *ib.Access
}

// ReregisterMR changes a memory region in place.
func (c *Context) ReregisterMR(handle abi.Handle, change MRChange) (*MR, error) {
	if !c.Profile.Reregister {
		return nil, c.Unsupported("re-registration")
	}
	mr, err := c.unboundMR(handle)
	if err != nil {
		return nil, err
	}
	extent, pd := mr.transport.Extent, mr.pd
	if change.PD != nil {
		if pd, err = c.pd(*change.PD); err != nil {
			return nil, err
		}
		extent.Domain = &pd.domain
	}
	if change.Access != nil {
		extent.Access = *change.Access
	}
	if r := change.Range; r != nil {
		extent.Start, extent.Addr, extent.Length = r.IOVA, r.Addr, r.Length
	}
	if err := c.checkExtent(extent); err != nil {
		return nil, err
	}
	c.client.pinned -= pinnedBy(mr.transport.Extent)
	c.countPinned(extent)
	mr.pd.users[KindMR]--
	pd.users[KindMR]++
	before := mr.transport.Access
	mr.transport.Extent, mr.pd = extent, pd
	if change.Range != nil || (before^extent.Access)&ib.OnDemand != 0 {
		mr.pinExtent()
		mr.watchPages()
	} else {
		c.checkAddedAccess(before, extent.Access)
	}
	return mr, nil
}

// DeregisterMR destroys a memory region that no window is bound to.
func (c *Context) DeregisterMR(handle abi.Handle) error {
	mr, err := c.unboundMR(handle)
	if err != nil {
		return err
	}
	c.engine.Deregistering(mr.transport)
	mr.destroy()
	return nil
}

func (mr *MR) destroy() {
	c := mr.context
	c.client.pinned -= pinnedBy(mr.transport.Extent)
	mr.unwatchPages()
	c.engine.CloseRegion(mr.transport)
	mr.pd.users[KindMR]--
	c.client.mrs.remove(mr)
}

func (c *Context) unboundMR(handle abi.Handle) (*MR, error) {
	mr, err := c.client.mrs.get(c, handle)
	if err != nil || mr.transport.Windows() == 0 {
		return mr, err
	}
	errno := syscall.EINVAL
	if c.Profile.BoundRegionIsBusy {
		errno = syscall.EBUSY
	}
	return nil, ib.Refuse(errno, "the MR is still in use by %s", plural(mr.transport.Windows(), "bound window")).
		Hint("Invalidate or deallocate them first.")
}

func (c *Context) checkAccess(access ib.Access) error {
	const needsLocalWrite = ib.RemoteWrite | ib.RemoteAtomic
	switch caps := c.Profile.Caps; {
	case access&^knownAccess != 0:
		return ib.Refuse(syscall.EINVAL, "the access flags %v are unknown", access&^knownAccess)
	case access&needsLocalWrite != 0 && access&ib.LocalWrite == 0:
		return ib.Refuse(syscall.EINVAL, "%v needs %v too", access&needsLocalWrite, ib.LocalWrite)
	case access&ib.OnDemand != 0 && c.Profile.ODP.GeneralCaps == 0:
		return c.Unsupported("on-demand paging")
	case access&ib.ZeroBased != 0:
		return c.Unsupported("zero-based regions")
	case access&ib.FlushGlobal != 0 && caps&abi.CapFlushGlobal == 0,
		access&ib.FlushPersistent != 0 && caps&abi.CapFlushPersistent == 0:
		return c.Unsupported("flush of that placement type")
	}
	return nil
}

// checkExtent checks what a registration would open.
func (c *Context) checkExtent(x transport.Extent) error {
	if err := c.checkAccess(x.Access); err != nil {
		return err
	}
	switch page := uint64(os.Getpagesize()); {
	case x.Length == 0 && c.Profile.RefusesEmptyRegions:
		return ib.Refuse(syscall.EINVAL, "the length is 0, which %s does not take", c.Device.Name).Blamed(ib.MaybeProbe)
	case x.Length == 0 && x.Addr%page == 0:
		// Linux counts the pages that a range touches, and refuses only none.
		return ib.Refuse(syscall.EINVAL, "the length is 0 and %#x starts a page, so there is no page to pin", x.Addr).
			Blamed(ib.MaybeProbe)
	case x.Length > math.MaxUint64-x.Addr || x.Length > math.MaxUint64-x.Start:
		return ib.Refuse(syscall.EINVAL, "%d bytes at %#x pass the end of the address space",
			x.Length, max(x.Addr, x.Start))
	case x.Addr%page != x.Start%page:
		return ib.Refuse(syscall.EINVAL, "the address %#x and the iova %#x lie at different offsets in their pages",
			x.Addr, x.Start)
	case x.Access&ib.OnDemand != 0:
		return nil
	}
	return c.client.process.Memory().CheckRange(x.Addr, max(x.Length, 1), x.Access&writingAccess != 0)
}

// pinnedBy returns the bytes that a real device would lock for an extent.
func pinnedBy(x transport.Extent) uint64 {
	if x.Access&ib.OnDemand != 0 {
		return 0
	}
	page := uint64(os.Getpagesize())
	return (x.Addr%page + x.Length + page - 1) / page * page
}

// countPinned accounts for an extent, and under --strict holds the total against the process's limit.
func (c *Context) countPinned(x transport.Extent) {
	c.client.pinned += pinnedBy(x)
	if !c.Owner.Strict() {
		return
	}
	if limit, limited := c.client.process.LockLimit(); limited && c.client.pinned > limit {
		reason := ib.Because("%d bytes are registered, beyond the RLIMIT_MEMLOCK of %d; "+
			"a real device refuses that with ENOMEM", c.client.pinned, limit).WithID(ib.IDMemlock)
		c.report(ib.SeverityStrict, 0, reason.Hint("Raise ulimit -l, or register less."))
	}
}
