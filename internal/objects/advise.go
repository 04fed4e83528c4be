package objects

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// maxPrefetchChecks bounds the ranges of one call whose mappings are looked up. A prefetch is only a best effort.
const maxPrefetchChecks = 32

// KeyedRange is a part of a memory region, as a work request would name it.
type KeyedRange struct {
	Key          roce.Key
	IOVA, Length uint64
}

// AdviseMR checks a prefetch of on-demand memory. Nothing need be fetched, since the device keeps no page table.
func (c *Context) AdviseMR(pdHandle abi.Handle, advice abi.Advice, flush bool, ranges []KeyedRange) error {
	pd, err := c.pd(pdHandle)
	if err != nil {
		return err
	}
	if c.Profile.ODP.GeneralCaps == 0 {
		return c.Unsupported("on-demand paging")
	}
	if advice > abi.AdvicePrefetchNoFault {
		return c.Unsupported("advice of that kind")
	}
	write := advice == abi.AdvicePrefetchWrite
	for i, r := range ranges {
		addr, err := c.prefetchable(pd, r, write)
		if err != nil {
			return err
		}
		// Without the flag, the pages are faulted in later, and a failure reaches nobody.
		if flush && advice != abi.AdvicePrefetchNoFault && r.Length > 0 && i < maxPrefetchChecks {
			if err := c.client.process.Memory().CheckRange(addr, r.Length, write); err != nil {
				return err
			}
		}
	}
	return nil
}

// prefetchable returns the address of a range in the process. The errnos are those of ibv_advise_mr(3).
func (c *Context) prefetchable(pd *PD, r KeyedRange, write bool) (addr uint64, err error) {
	switch region := c.engine.Region(r.Key); {
	case region == nil || region.Domain.Owner != c.Owner:
		return 0, ib.Refuse(syscall.ENOENT, "lkey %#x is not the key of any memory of this process", r.Key).
			WithID(ib.IDBadKey)
	case region.WindowType != 0 || region.Access&ib.OnDemand == 0:
		return 0, ib.Refuse(syscall.EINVAL, "lkey %#x is not that of a region with %v", r.Key, ib.OnDemand)
	case region.Domain != &pd.domain:
		return 0, ib.Refuse(syscall.EPERM, "lkey %#x belongs to another PD", r.Key)
	case write && region.Access&ib.LocalWrite == 0:
		return 0, ib.Refuse(syscall.EPERM, "a prefetch for writing needs %v, which lkey %#x lacks", ib.LocalWrite, r.Key)
	case !region.Covers(r.IOVA, r.Length):
		return 0, ib.Refuse(syscall.EFAULT, "%d bytes at %#x lie outside the region of lkey %#x", r.Length, r.IOVA, r.Key)
	default:
		return region.Addr + (r.IOVA - region.Start), nil
	}
}
