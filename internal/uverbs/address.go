package uverbs

import (
	"net/netip"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

type addressHandle struct {
	object
	pd      *protectionDomain
	address ib.Address
}

func (c *Context) createAH(x *exchange, in *abi.CreateAH, out *abi.HandleOnly) error {
	if !c.hasDatagrams() {
		return c.unsupported("address handles")
	}
	pd, err := c.client.pds.get(c, in.PDHandle)
	if err != nil {
		return err
	}
	a, grh := &in.Attr, &in.Attr.GRH
	address := addressOf(&abi.QPDest{
		DGID: grh.DGID, FlowLabel: grh.FlowLabel, SGIDIndex: grh.SGIDIndex, HopLimit: grh.HopLimit, TrafficClass: grh.TrafficClass,
		DLID: a.DLID, SL: a.SL, SrcPathBits: a.SrcPathBits, StaticRate: a.StaticRate, IsGlobal: a.IsGlobal, PortNum: a.PortNum,
	})
	if _, refusal := c.Device.Port.Resolve(&address); refusal != nil {
		return refusal
	}
	place, err := c.client.ahs.vacancy(c)
	if err != nil {
		return err
	}
	c.client.ahs.put(&addressHandle{place, pd, address})
	pd.users["AH"]++
	c.model.Annotate(abi.CmdCreateAH, place.number(), &x.driver)
	out.Handle = place.handle
	return nil
}

func (c *Context) destroyAH(_ *exchange, in *abi.HandleOnly, _ *none) error {
	ah, err := c.client.ahs.get(c, in.Handle)
	if err == nil {
		ah.pd.users["AH"]--
		c.client.ahs.remove(ah)
	}
	return err
}

func (c *Context) lookUpAddress(qpn roce.QPN, number uint32) (*ib.Address, *ib.Refusal) {
	ah := c.client.ahs.at(abi.Handle(number - 1))
	if ah == nil {
		return nil, ib.Refuse(syscall.EINVAL, "its address handle does not exist").Hint("Destroy a handle only after the sends that use it have completed.")
	}
	if qp := c.host.engine.Lookup(qpn); qp == nil || qp.Domain != &ah.pd.Domain {
		return nil, ib.Refuse(syscall.EINVAL, "its address handle belongs to another PD than the QP does")
	}
	return &ah.address, nil
}

func addressOf(d *abi.QPDest) ib.Address {
	a := ib.Address{LID: d.DLID, SL: d.SL, PathBits: d.SrcPathBits, Rate: d.StaticRate, Port: d.PortNum}
	if d.IsGlobal != 0 {
		a.Global, a.GID, a.GIDIndex = true, ib.GID(d.DGID), d.SGIDIndex
		a.FlowLabel, a.HopLimit, a.TrafficClass = d.FlowLabel, d.HopLimit, d.TrafficClass
	}
	return a
}

func destOf(a *ib.Address) abi.QPDest {
	d := abi.QPDest{DLID: a.LID, SL: a.SL, SrcPathBits: a.PathBits, StaticRate: a.Rate, PortNum: a.Port}
	if a.Global {
		d.IsGlobal, d.DGID, d.SGIDIndex = 1, a.GID.As16(), a.GIDIndex
		d.FlowLabel, d.HopLimit, d.TrafficClass = a.FlowLabel, a.HopLimit, a.TrafficClass
	}
	return d
}

func (c *Context) groupMember(in *abi.Multicast) (*queuePair, netip.Addr, error) {
	qp, err := c.client.qps.get(c, in.QPHandle)
	group := ib.GID(in.GID)
	switch {
	case !c.hasDatagrams():
		err = c.unsupported("multicast")
	case err != nil:
	case qp.Type != ib.UD:
		err = ib.Refuse(syscall.EINVAL, "QP %#x is %v, and only UD has multicast", qp.QPN, qp.Type)
	case !group.IsMulticast():
		err = ib.Refuse(syscall.EINVAL, "%v is not a multicast GID", group)
	}
	return qp, group, err
}

func (c *Context) attach(_ *exchange, in *abi.Multicast, _ *none) error {
	qp, group, err := c.groupMember(in)
	if err != nil {
		return err
	}
	if qp.Groups() >= maxGroups {
		return ib.Refuse(syscall.ENOMEM, "a QP may be attached to %d groups", maxGroups)
	}
	return qp.Attach(group)
}

func (c *Context) detach(_ *exchange, in *abi.Multicast, _ *none) error {
	qp, group, err := c.groupMember(in)
	if err == nil && !qp.Detach(group) {
		return ib.Refuse(syscall.EINVAL, "QP %#x is not attached to %v", qp.QPN, group)
	}
	return err
}
