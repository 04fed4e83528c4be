package uverbs

import (
	"math"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/transport"
)

const (
	knownAccess = ib.FlushPersistent<<1 - 1 | ib.OptionalAccess
	// writingAccess holds the flags for which the kernel wants writable pages.
	writingAccess = ib.LocalWrite | ib.RemoteWrite | ib.RemoteAtomic | ib.WindowBind
)

type protectionDomain struct {
	object
	transport.Domain
	users users
}

func (c *Context) allocPD(x *exchange, _ *abi.ResponseOnly, out *abi.HandleOnly) error {
	place, err := c.client.pds.vacancy(c)
	if err != nil {
		return err
	}
	c.client.pds.put(&protectionDomain{place, transport.Domain{Owner: c.Owner, Space: c.client.Memory}, users{}})
	c.model.Annotate(abi.CmdAllocPD, place.number(), &x.driver)
	out.Handle = place.handle
	return nil
}

func (c *Context) deallocPD(_ *exchange, in *abi.HandleOnly, _ *none) error {
	pd, err := c.client.pds.get(c, in.Handle)
	if err != nil {
		return err
	}
	if err := pd.users.refuseIfAny("PD"); err != nil {
		return err
	}
	c.client.pds.remove(pd)
	return nil
}

// region is a memory region or a memory window.
type region struct {
	object
	*transport.Region
	pd *protectionDomain
}

func (c *Context) checkAccess(access ib.Access) error {
	switch caps := c.profile.Caps; {
	case access&^knownAccess != 0:
		return ib.Refuse(syscall.EINVAL, "the access flags %v are unknown", access&^knownAccess)
	case access&(ib.RemoteWrite|ib.RemoteAtomic) != 0 && access&ib.LocalWrite == 0:
		return ib.Refuse(syscall.EINVAL, "%v needs %v too", access&(ib.RemoteWrite|ib.RemoteAtomic), ib.LocalWrite)
	case access&ib.OnDemand != 0 && c.profile.ODP.GeneralCaps == 0:
		return c.unsupported("on-demand paging")
	case access&ib.ZeroBased != 0:
		return c.unsupported("zero-based regions")
	case access&ib.FlushGlobal != 0 && caps&abi.CapFlushGlobal == 0,
		access&ib.FlushPersistent != 0 && caps&abi.CapFlushPersistent == 0:
		return c.unsupported("flush of that placement type")
	}
	return nil
}

// checkExtent checks what a registration would open.
func (c *Context) checkExtent(x transport.Extent) error {
	if err := c.checkAccess(x.Access); err != nil {
		return err
	}
	switch page := uint64(os.Getpagesize()); {
	case x.Length == 0:
		return ib.Refuse(syscall.EINVAL, "the length is 0").Blamed(ib.MaybeProbe)
	case x.Length > math.MaxUint64-x.Addr || x.Length > math.MaxUint64-x.Start:
		return ib.Refuse(syscall.EINVAL, "%d bytes at %#x pass the end of the address space", x.Length, max(x.Addr, x.Start))
	case x.Addr%page != x.Start%page:
		return ib.Refuse(syscall.EINVAL, "the address %#x and the iova %#x lie at different offsets in their pages", x.Addr, x.Start)
	case x.Access&ib.OnDemand != 0:
		return nil
	}
	return c.client.Memory.CheckRange(x.Addr, x.Length, x.Access&writingAccess != 0)
}

// pinnedBy returns the bytes that a real device would lock for an extent.
func pinnedBy(x transport.Extent) uint64 {
	if x.Access&ib.OnDemand != 0 {
		return 0
	}
	page := uint64(os.Getpagesize())
	return (x.Addr%page + x.Length + page - 1) / page * page
}

// pin accounts for an extent, and under --strict holds the total against the process's limit.
func (c *Context) pin(x transport.Extent) {
	c.client.pinned += pinnedBy(x)
	var limit unix.Rlimit
	pid := c.Owner.PID
	if !c.Owner.Strict() || pid == 0 || unix.Prlimit(pid, unix.RLIMIT_MEMLOCK, nil, &limit) != nil || c.client.pinned <= limit.Cur {
		return
	}
	var caps [2]unix.CapUserData
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: int32(pid)}
	if unix.Capget(&header, &caps[0]) == nil && caps[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0 {
		return
	}
	c.tell(ib.SeverityStrict, 0, ib.Because("%d bytes are registered, beyond the RLIMIT_MEMLOCK of %d; a real device refuses that with ENOMEM",
		c.client.pinned, limit.Cur).Hint("Raise ulimit -l, or register less."))
}

func (c *Context) regMR(_ *exchange, in *abi.RegMR, out *abi.RegMRResp) error {
	pd, err := c.client.pds.get(c, in.PDHandle)
	if err != nil {
		return err
	}
	place, err := c.client.mrs.vacancy(c)
	if err != nil {
		return err
	}
	extent := transport.Extent{Domain: &pd.Domain, Start: in.HCAVA, Addr: in.Start, Length: in.Length, Access: ib.Access(in.AccessFlags)}
	if err := c.checkExtent(extent); err != nil {
		return err
	}
	inner, err := c.host.engine.NewRegion(extent, 0)
	if err != nil {
		return err
	}
	c.client.mrs.put(&region{place, inner, pd})
	pd.users["MR"]++
	c.pin(extent)
	out.MRHandle, out.LKey, out.RKey = place.handle, uint32(inner.Key()), uint32(inner.Key())
	return nil
}

func (c *Context) reregMR(_ *exchange, in *abi.ReregMR, out *abi.ReregMRResp) error {
	const known = abi.ReregTranslation | abi.ReregPD | abi.ReregAccess
	if !c.profile.Reregister {
		return c.unsupported("re-registration")
	}
	if in.Flags == 0 || in.Flags&^known != 0 {
		return ib.Refuse(syscall.EINVAL, "the flags %#x name no change that exists", in.Flags)
	}
	mr, err := c.unboundMR(in.MRHandle)
	if err != nil {
		return err
	}
	extent, pd := mr.Extent, mr.pd
	if in.Flags&abi.ReregPD != 0 {
		if pd, err = c.client.pds.get(c, in.PDHandle); err != nil {
			return err
		}
		extent.Domain = &pd.Domain
	}
	if in.Flags&abi.ReregAccess != 0 {
		extent.Access = ib.Access(in.AccessFlags)
	}
	if in.Flags&abi.ReregTranslation != 0 {
		extent.Start, extent.Addr, extent.Length = in.HCAVA, in.Start, in.Length
	}
	if err := c.checkExtent(extent); err != nil {
		return err
	}
	c.client.pinned -= pinnedBy(mr.Extent)
	c.pin(extent)
	mr.pd.users["MR"]--
	pd.users["MR"]++
	mr.Extent, mr.pd = extent, pd
	out.LKey, out.RKey = uint32(mr.Key()), uint32(mr.Key())
	return nil
}

func (c *Context) unboundMR(handle abi.Handle) (*region, error) {
	mr, err := c.client.mrs.get(c, handle)
	if err == nil && mr.Windows() > 0 {
		return nil, ib.Refuse(syscall.EINVAL, "the MR is still in use by %s", listCounts(users{"bound window": mr.Windows()})).
			Hint("Invalidate or deallocate them first.")
	}
	return mr, err
}

func (c *Context) deregMR(_ *exchange, in *abi.HandleOnly, _ *none) error {
	mr, err := c.unboundMR(in.Handle)
	if err != nil {
		return err
	}
	if c.Owner.Strict() {
		if qp, request := c.host.engine.InUse(mr.Region); qp != nil {
			c.tell(ib.SeverityStrict, qp.QPN, ib.Because("the MR with lkey %#x was deregistered while %s was outstanding", mr.Key(), request).
				Hint("Poll the completion first."))
		}
	}
	mr.destroy()
	return nil
}

func (r *region) destroy() {
	client := r.context.client
	table := &client.mws
	if r.WindowType == 0 {
		table = &client.mrs
		client.pinned -= pinnedBy(r.Extent)
	}
	client.host.engine.CloseRegion(r.Region)
	r.pd.users[table.name]--
	table.remove(r)
}

func (c *Context) allocMW(_ *exchange, in *abi.AllocMW, out *abi.AllocMWResp) error {
	if c.profile.Caps&abi.CapWindows == 0 {
		return c.unsupported("memory windows")
	}
	pd, err := c.client.pds.get(c, in.PDHandle)
	if err != nil {
		return err
	}
	if in.MWType != 1 && in.MWType != 2 {
		return ib.Refuse(syscall.EINVAL, "a window is of type 1 or 2, not %d", in.MWType)
	}
	place, err := c.client.mws.vacancy(c)
	if err != nil {
		return err
	}
	inner, err := c.host.engine.NewRegion(transport.Extent{Domain: &pd.Domain}, in.MWType)
	if err != nil {
		return err
	}
	c.client.mws.put(&region{place, inner, pd})
	pd.users["MW"]++
	out.MWHandle, out.RKey = place.handle, uint32(inner.Key())
	return nil
}

func (c *Context) deallocMW(_ *exchange, in *abi.HandleOnly, _ *none) error {
	mw, err := c.client.mws.get(c, in.Handle)
	if err == nil {
		mw.destroy()
	}
	return err
}
