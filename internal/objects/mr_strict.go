package objects

import (
	"errors"
	"math"
	"os"
	"slices"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/transport"
)

// pin is what a NIC would hold for a memory region. Only processes under --strict have any.
type pin struct {
	mr         *MR
	start, end uint64
	// serial numbers the process's pins from 1.
	serial     uint64
	registered *ib.Stack
	// shared holds the mappings whose pages can come back, by mapping the same file again.
	shared []memory.Mapping
}

// pins is the pins of one process.
type pins struct {
	index  pinIndex
	serial uint64
}

// watchPages follows a region's pages from now on, and reports those that Linux would not pin.
func (mr *MR) watchPages() {
	c, x := mr.context, &mr.transport.Extent
	mr.unwatchPages()
	if !c.Owner.Strict() || x.Access&ib.OnDemand != 0 {
		return
	}
	all := &c.client.pins
	all.serial++
	mr.pin = &pin{mr: mr, start: x.Addr, end: x.Addr + x.Length, serial: all.serial, registered: c.Owner.Call}
	all.index.add(mr.pin)
	reported := false
	for _, m := range c.client.process.Memory().Mappings(x.Addr, x.Length) {
		if m.Shared {
			mr.pin.shared = append(mr.pin.shared, m)
		}
		if reason := c.whyUnpinnable(x, &m); reason.Text != "" && !reported {
			c.report(ib.SeverityStrict, 0, reason.WithID(ib.IDUnpinnable))
			reported = true
		}
	}
}

func (mr *MR) unwatchPages() {
	if mr.pin != nil {
		mr.context.client.pins.index.remove(mr.pin)
		mr.transport.Repin()
		mr.pin = nil
	}
}

// whyUnpinnable says why Linux would refuse the part of an extent that lies in a mapping, or returns the zero Reason.
func (c *Context) whyUnpinnable(x *transport.Extent, m *memory.Mapping) (none ib.Reason) {
	if m.File == (memory.File{}) {
		return none
	}
	if m.Shared && m.File.Major != 0 && x.Access&writingAccess != 0 {
		return ib.Because("%#x..%#x is a shared mapping of a file on disk, which Linux 6.5 and later will not pin "+
			"for writing; ibv_reg_mr fails there with EFAULT", m.Start, m.End).
			Hint("Put the file on tmpfs or hugetlbfs, map it with MAP_PRIVATE, " +
				"or register it with IBV_ACCESS_ON_DEMAND.")
	}
	last := min(m.End, x.Addr+x.Length) - 1
	_, err := c.client.process.Memory().Read([]memory.Span{{Addr: last, Data: []byte{0}}})
	if m.Readable && errors.Is(err, memory.ErrFault) {
		return ib.Because("%#x has no page to pin, being past the end of its file or a device's memory; "+
			"ibv_reg_mr fails on Linux with EFAULT", last).
			Hint("Extend the file with ftruncate first, or register less.")
	}
	return none
}

// checkAddedAccess reports a re-registration that allows writing to pages that were pinned for reading.
func (c *Context) checkAddedAccess(before, after ib.Access) {
	if c.Owner.Strict() && before&(writingAccess|ib.OnDemand) == 0 && after&writingAccess != 0 {
		c.report(ib.SeverityStrict, 0, ib.Because("ibv_rereg_mr adds write access to a region whose pages were pinned "+
			"for reading; it fails on Linux with EACCES").WithID(ib.IDUnpinnable).
			Hint("Pass IBV_REREG_MR_CHANGE_TRANSLATION too, or register the memory anew."))
	}
}

// LastPin counts the registrations whose pages are followed. While it is 0, the process need not report losses.
func (c *Client) LastPin() uint64 { return c.pins.serial }

// PagesLost says that the process has lost the pages of a range. lastPin is what [Client.LastPin]
// gave before that, since another thread may have mapped and registered the addresses again by now.
func (c *Client) PagesLost(how ib.PageLoss, start, length, lastPin uint64) {
	end := start + length
	if how == ib.Detached {
		end = math.MaxUint64
	}
	for _, p := range c.pins.index.overlapping(start, end) {
		if p.serial > lastPin {
			break
		}
		loss := transport.Loss{
			Start: max(start, p.start), End: min(end, p.end), How: how,
			Sites: ib.Sites{Registered: p.registered, Lost: c.process.Owner.Call},
		}
		if len(p.shared) > 0 && how != ib.Removed {
			loss.Restored = p.showsSamePages
		}
		if how != ib.Detached {
			p.mr.transport.Lose(loss)
			continue
		}
		for _, m := range p.shared {
			if m.Origin() == start {
				loss.Start, loss.End = m.Start, m.End
				p.mr.transport.Lose(loss)
			}
		}
	}
}

// showsSamePages reports whether a range shares the same part of the same file as when it was registered.
func (p *pin) showsSamePages(start, end uint64) bool {
	for _, now := range p.mr.context.client.process.Memory().Mappings(start, end-start) {
		same := func(then memory.Mapping) bool { return then.File == now.File && then.Origin() == now.Origin() }
		if !now.Shared || !slices.ContainsFunc(p.shared, same) {
			return false
		}
		start = now.End
	}
	return start >= end
}

// ForkedWithForkSupport says that the process has forked while libibverbs hides registered pages from children.
func (c *Client) ForkedWithForkSupport() {
	page := uint64(os.Getpagesize())
	for _, p := range c.pins.index.overlapping(0, math.MaxUint64) {
		if p.start%page == 0 && p.end%page == 0 {
			continue
		}
		reason := ib.Because("the region %#x..%#x shares a page with other data, and after ibv_fork_init a child "+
			"lacks that whole page", p.start, p.end).WithID(ib.IDForkSharedPage).
			Hint("Give registered memory pages of its own, with posix_memalign or mmap, or leave fork support off " +
				"where ibv_is_fork_initialized says that it is unneeded.")
		reason.Sites.Registered = p.registered
		p.mr.context.report(ib.SeverityNote, 0, reason)
		return
	}
}
