package objects

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/ib"
)

// inheritance is what a context knows of the one that it replaces in a forked child.
type inheritance struct {
	// handles is where the parent's handles ended at the fork.
	handles proto.HandleCounts
	// pds stand in for those of the parent's PDs that the child has used.
	pds map[abi.Handle]*PD
}

// handleSpace is a table of any kind.
type handleSpace interface {
	issued() uint32
	reserve(count uint32)
}

func (c *Client) handleSpaces() [numKinds]handleSpace {
	return [...]handleSpace{
		KindAH: &c.ahs, KindCQ: &c.cqs, KindMR: &c.mrs, KindMW: &c.mws, KindPD: &c.pds, KindQP: &c.qps,
		KindSRQ: &c.srqs, KindXRCD: &c.xrcds, KindFlow: &c.flows,
	}
}

// HandleCounts returns where the handles of each kind end, which a child needs for [Context.Inherit].
func (c *Client) HandleCounts() (counts proto.HandleCounts) {
	for kind, space := range c.handleSpaces() {
		counts[kind] = space.issued()
	}
	return counts
}

// Inherit makes a new context take the place of one that a forked child has from its parent, as librdmacm's are.
// The child still holds the parent's handles, so they are not issued again.
func (c *Context) Inherit(handles proto.HandleCounts) {
	for kind, space := range c.client.handleSpaces() {
		handles[kind] = min(handles[kind], Kind(kind).Limit())
		space.reserve(handles[kind])
	}
	c.inherited = &inheritance{handles: handles, pds: map[abi.Handle]*PD{}}
}

// parents reports whether a handle is that of an object from before the fork.
func (c *Context) parents(kind Kind, handle abi.Handle) bool {
	return c.inherited != nil && uint32(handle) < c.inherited.handles[kind]
}

// pd returns one of the context's PDs. A PD holds nothing that a child lacks, so it gets one for each of its parent's.
func (c *Context) pd(handle abi.Handle) (*PD, error) {
	if !c.parents(KindPD, handle) {
		return c.client.pds.get(c, handle)
	}
	pd := c.inherited.pds[handle]
	if pd == nil {
		var err error
		if pd, err = c.newPD(); err != nil {
			return nil, err
		}
		c.inherited.pds[handle] = pd
	}
	if c.client.pds.at(pd.handle) != pd {
		return nil, unknownHandle(KindPD, handle)
	}
	return pd, nil
}

func refuseParents(kind Kind) error {
	return ib.Refuse(syscall.EACCES, "the %v was made before the fork, and only the parent may use it", kind).
		Hint("A child can use its parent's contexts and PDs. Make all else after the fork.").
		WithID(ib.IDInheritedContext)
}
