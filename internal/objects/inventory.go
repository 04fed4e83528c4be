package objects

import (
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// This file shows a process's objects to those who list them. The slices are the tables themselves,
// by handle and with nil in the free slots. They are valid until the next request.

// Contexts returns the process's contexts, oldest first.
func (c *Client) Contexts() []*Context { return c.contexts }

// PDs returns the table of protection domains.
func (c *Client) PDs() []*PD { return c.pds.slots }

// CQs returns the table of completion queues.
func (c *Client) CQs() []*CQ { return c.cqs.slots }

// QPs returns the table of queue pairs.
func (c *Client) QPs() []*QP { return c.qps.slots }

// SRQs returns the table of shared receive queues.
func (c *Client) SRQs() []*SRQ { return c.srqs.slots }

// MRs returns the table of memory regions.
func (c *Client) MRs() []*MR { return c.mrs.slots }

// Context returns the context that the object belongs to.
func (o *object) Context() *Context { return o.context }

// Serial is the object's place among those of its kind in the daemon.
func (o *object) Serial() uint32 { return o.serial }

func (c *Counts) total() (sum int) {
	for _, n := range c {
		sum += n
	}
	return sum
}

// Users returns how many objects depend on the PD.
func (pd *PD) Users() int { return pd.users.total() }

// Users returns how many objects depend on the CQ.
func (cq *CQ) Users() int { return cq.users.total() }

// PD returns the region's protection domain.
func (mr *MR) PD() *PD { return mr.pd }

// Range returns the memory that is registered.
func (mr *MR) Range() Range {
	return Range{Addr: mr.transport.Addr, IOVA: mr.transport.Start, Length: mr.transport.Length}
}

// Type returns the QP's service.
func (qp *QP) Type() ib.QPType { return qp.transport.Type }

// PD returns the QP's protection domain, or nil for an XRC target.
func (qp *QP) PD() *PD { return qp.pd }

// PortNumber returns the QP's port, or 0 before it has been given one.
func (qp *QP) PortNumber() uint8 {
	if qp.transport.State() == ib.Reset {
		return 0
	}
	return qp.transport.Port.Number
}

// PD returns the SRQ's protection domain.
func (srq *SRQ) PD() *PD { return srq.pd }

// CQ returns where an XRC SRQ completes, and nil for another.
func (srq *SRQ) CQ() *CQ { return srq.cq }

// OldestQPs returns the numbers of up to limit QPs that receive from the SRQ.
func (srq *SRQ) OldestQPs(limit int) (qpns []roce.QPN) {
	for e := srq.qps.Front(); e != nil && len(qpns) < limit; e = e.Next() {
		qpn, _ := e.Value.(roce.QPN)
		qpns = append(qpns, qpn)
	}
	return qpns
}
