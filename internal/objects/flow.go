package objects

import (
	"net/netip"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/ethernet"
	"github.com/rxed-project/rxed/wire/roce"
)

// Flow is a rule that steers frames to a raw packet QP.
type Flow struct {
	object
	qp *QP
	steered
}

// steered is a flow in the table of a port.
type steered struct {
	port *link.Port
	rule *link.Flow
}

func (s steered) remove() { s.port.Steering.Remove(s.rule) }

// FlowRequest describes a new flow.
type FlowRequest struct {
	QP          abi.Handle
	Port        uint8
	Type        abi.FlowType
	Priority    uint16
	DontTrap    bool
	Value, Mask ethernet.Fields
}

// CreateFlow makes a raw packet QP receive the frames that match a rule.
func (c *Context) CreateFlow(r FlowRequest) (*Flow, error) {
	if c.Profile.Caps&abi.CapFlowSteering == 0 {
		return nil, c.Unsupported("flow steering")
	}
	qp, err := c.QP(r.QP)
	if err != nil {
		return nil, err
	}
	switch t := qp.transport.Type; {
	case t == ib.UD:
		return nil, c.Unsupported("flows for UD QPs")
	case t != ib.RawPacket:
		return nil, ib.Refuse(syscall.EINVAL, "QP %#x is %v, and a flow needs a raw packet QP", qp.Number(), t)
	}
	port, err := c.Port(r.Port)
	if err != nil {
		return nil, err
	}
	rule, err := c.ruleOf(&r)
	if err != nil {
		return nil, err
	}
	place, err := c.client.flows.vacancy(c)
	if err != nil {
		return nil, err
	}
	if err := checkFlowRoom(port, &rule); err != nil {
		return nil, err
	}
	if r.Type == abi.FlowNormal && rule.Mask != r.Mask {
		c.noteRisk(qp.Number(), ib.Because("%s ignores part of a flow's filter, so more frames will match",
			c.Device.Name).Hint(c.Profile.FlowAdvice).WithID(ib.IDIgnoredFilter))
	}
	flow := &Flow{place, qp, qp.steer(port, rule)}
	c.client.flows.put(flow)
	qp.users[KindFlow]++
	return flow, nil
}

func checkFlowRoom(port *link.Port, rule *link.Flow) error {
	if port.Steering.HasRoom(rule) {
		return nil
	}
	return ib.Refuse(syscall.ENOMEM, "the flows of a port may have %d masks, and %d may have one filter",
		link.MaxFlowMasks, link.MaxEqualFlows)
}

func (c *Context) ruleOf(r *FlowRequest) (link.Flow, error) {
	groupBit := ethernet.Fields{Dst: roce.MAC{1}}
	rule := link.Flow{Value: r.Value, Mask: r.Mask.And(c.Profile.FlowFields), Rank: link.Rank(r.Priority)}
	switch {
	case r.Priority > c.Profile.MaxFlowPriority:
		return rule, ib.Refuse(syscall.EINVAL, "the flow's priority is %d, above the limit of %d on %s",
			r.Priority, c.Profile.MaxFlowPriority, c.Device.Name).WithID(ib.IDOverLimit)
	case r.DontTrap && (r.Type != abi.FlowNormal || r.Priority != 0):
		return rule, c.Unsupported("IBV_FLOW_ATTR_FLAGS_DONT_TRAP but for normal flows of priority 0")
	case r.DontTrap && rule.Mask.And(groupBit) != rule.Mask:
		return rule, ib.Refuse(syscall.EINVAL,
			"a flow with IBV_FLOW_ATTR_FLAGS_DONT_TRAP can filter by the multicast bit of dst_mac, and by nothing else")
	case r.DontTrap:
		rule.Rank = link.Copy
	case r.Type == abi.FlowAllDefault:
		rule = link.Flow{Rank: link.AllDefault}
	case r.Type == abi.FlowMulticastDefault:
		rule = link.Flow{Value: groupBit, Mask: groupBit, Rank: link.MulticastDefault}
	case r.Type == abi.FlowSniffer:
		rule = link.Flow{Rank: link.Sniffer}
	case r.Type != abi.FlowNormal:
		return rule, ib.Refuse(syscall.EINVAL, "the flow's type is %d, which is no ibv_flow_attr_type", r.Type)
	}
	return rule, nil
}

func (qp *QP) steer(port *link.Port, rule link.Flow) steered {
	rule.QPN, rule.BlockOwn = qp.Number(), qp.transport.BlockOwnMulticast
	port.Steering.Add(&rule)
	return steered{port, &rule}
}

// DestroyFlow destroys a flow.
func (c *Context) DestroyFlow(handle abi.Handle) error {
	flow, err := c.client.flows.get(c, handle)
	if err == nil {
		flow.destroy()
	}
	return err
}

func (f *Flow) destroy() {
	f.remove()
	f.qp.users[KindFlow]--
	f.context.client.flows.remove(f)
}

// attachmentTo returns the MAC address that ends a GID, and the place of a raw packet QP's attachment to it, or -1.
func (qp *QP) attachmentTo(gid netip.Addr) (roce.MAC, int) {
	raw := gid.As16()
	mac := roce.MAC(raw[10:])
	return mac, slices.IndexFunc(qp.attachments, func(s steered) bool { return s.rule.Value.Dst == mac })
}

// attachMAC makes a raw packet QP receive the frames for an address. Attaching twice is the same as once.
func (qp *QP) attachMAC(gid netip.Addr) error {
	mac, i := qp.attachmentTo(gid)
	switch {
	case i >= 0:
		return nil
	case len(qp.attachments) >= MaxGroups:
		return errTooManyGroups()
	}
	rule := link.Flow{
		Value: ethernet.Fields{Dst: mac}, Mask: ethernet.Fields{Dst: ethernet.Broadcast()}, Rank: link.Attached,
	}
	if err := checkFlowRoom(qp.transport.Port, &rule); err != nil {
		return err
	}
	qp.attachments = append(qp.attachments, qp.steer(qp.transport.Port, rule))
	reason := ib.Because("a raw packet QP was attached to %v, and Linux's own drivers attach only UD QPs", mac)
	qp.context.noteRisk(qp.Number(), reason.Hint("Use ibv_create_flow with that dst_mac.").WithID(ib.IDBeyondLinux))
	return nil
}

func (qp *QP) detachMAC(gid netip.Addr) error {
	mac, i := qp.attachmentTo(gid)
	if i < 0 {
		return ib.Refuse(syscall.EINVAL, "QP %#x is not attached to %v", qp.Number(), mac)
	}
	qp.attachments[i].remove()
	qp.attachments = slices.Delete(qp.attachments, i, i+1)
	return nil
}

// checkAttachmentRoom refuses a move to a port that cannot take the QP's MAC addresses.
func (qp *QP) checkAttachmentRoom(port *link.Port) error {
	for _, attachment := range qp.attachments {
		if err := checkFlowRoom(port, attachment.rule); err != nil && attachment.port != port {
			return err
		}
	}
	return nil
}

// startRaw follows a raw packet QP's move to INIT, which gives it its port.
func (qp *QP) startRaw() {
	c, port := qp.context, qp.transport.Port
	for i, attachment := range qp.attachments {
		attachment.remove()
		qp.attachments[i] = qp.steer(port, *attachment.rule)
	}
	c.noteRisk(qp.Number(), ib.Because("Linux wants CAP_NET_RAW for a raw packet QP, and for its flows").
		Hint("Run the program as root there, or give it that capability.").WithID(ib.IDNeedsPrivilege))
	if _, wired := port.Link.(link.FrameLink); port.Link != nil && !wired {
		c.report(ib.SeverityNote, qp.Number(),
			ib.Because("the link of %s carries no Ethernet frames, so those of this QP stay in the daemon", port.Name).
				Hint("Use link=tap:NAME to reach a network.").WithID(ib.IDUnsupported))
	}
}
