package objects

import (
	"cmp"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

const inlineField = "max_inline_data"

// QPRequest describes a new queue pair.
type QPRequest struct {
	// User comes back in the QP's events.
	User uint64
	Type ib.QPType
	// Domain is the PD, or the XRCD of an XRC target.
	Domain            abi.Handle
	SendCQ, ReceiveCQ abi.Handle
	// SRQ is nil for a QP that has its own receive queue.
	SRQ        *abi.Handle
	Capacities ib.Capacities
	SignalAll  bool
	// BlockOwnMulticast keeps a UD or raw packet QP from receiving what it sends to a group.
	BlockOwnMulticast bool
}

// CreateQP makes a queue pair in the RESET state.
func (c *Context) CreateQP(r QPRequest, driver *device.DriverData) (*QP, error) {
	kind, err := c.resolveType(r.Type, driver)
	if err != nil {
		return nil, err
	}
	r.Type = kind.Type
	if r.BlockOwnMulticast && !c.Profile.BlocksOwnMulticast {
		return nil, c.Unsupported("QPs with these creation flags")
	}
	place, err := c.client.qps.vacancy(c)
	if err != nil {
		return nil, err
	}
	shared := new(sharedQP)
	config := transport.QPConfig{
		Type: r.Type, Owner: c.Owner, Port: c.Device.Ports[0], SignalAll: r.SignalAll,
		BlockOwnMulticast: r.BlockOwnMulticast, Quirks: c.Profile.Quirks, MaxMessage: c.Profile.MaxMessage,
		Checksums: c.Profile.Checksums(r.Type), Raise: shared.raiseOnAll, Changed: shared.changed, DCKey: kind.DCKey,
		Backlogged: shared.backlogged,
	}
	if config.QPN, err = c.freeNumber(r.Type); err != nil {
		return nil, err
	}
	parts, err := c.findParts(&r, &config)
	if err != nil {
		return nil, err
	}
	if r.Type != ib.XRCTarget {
		if err := c.makeRings(r.Capacities, shared, &config, driver); err != nil {
			return nil, err
		}
	}
	shared.transport = c.engine.NewQP(config)
	if r.Type == ib.XRCTarget {
		c.client.registry.targets[shared.transport] = shared
	}
	qp := c.addQP(c.newEventSource(place, r.User), shared, parts)
	qp.pinRanges(memory.Ring, driver.Rings...)
	return qp, nil
}

// resolveType returns the type that a program asks for, if the device has it.
func (c *Context) resolveType(t ib.QPType, driver *device.DriverData) (kind device.DriverQP, err error) {
	kind.Type = t
	if typer, ok := c.model.(device.QPTyper); ok && t == ib.DriverDefined {
		kind, err = typer.DriverQP(driver)
	}
	if err == nil && (kind.Type.InABI() != t || !slices.Contains(c.Profile.QPTypes, kind.Type)) {
		err = c.Unsupported(kind.Type.String() + " QPs")
	}
	return kind, err
}

func (c *Context) freeNumber(t ib.QPType) (roce.QPN, error) {
	qpn, ok := c.engine.FreeNumber(func(candidate roce.QPN) (roce.QPN, bool) { return c.model.FitQPN(t, candidate) })
	if !ok {
		return 0, ib.Refuse(syscall.ENOMEM, "no QP number is left")
	}
	return qpn, nil
}

// findParts looks up what a new QP is to use, and enters it in config.
func (c *Context) findParts(r *QPRequest, config *transport.QPConfig) (parts qpParts, err error) {
	if r.Type == ib.XRCTarget {
		xrcd, err := c.client.xrcds.get(c, r.Domain)
		if err != nil {
			return parts, err
		}
		config.XRC = &xrcd.shared.domain
		return xrcd.targetParts(), nil
	}
	pd, pdErr := c.pd(r.Domain)
	sendCQ, err := c.client.cqs.get(c, r.SendCQ)
	if err := cmp.Or(pdErr, err); err != nil {
		return parts, err
	}
	config.Domain, config.SendCQ = &pd.domain, sendCQ.transport
	parts.pd, parts.uses = pd, dependencies{&pd.users, &sendCQ.users}
	if r.Type == ib.XRCInitiator {
		return parts, nil
	}
	receiveCQ, err := c.client.cqs.get(c, r.ReceiveCQ)
	if err != nil {
		return parts, err
	}
	config.ReceiveCQ = receiveCQ.transport
	if receiveCQ != sendCQ {
		parts.uses = append(parts.uses, &receiveCQ.users)
	}
	if r.SRQ == nil && r.Type == ib.DCTarget {
		return parts, ib.Refuse(syscall.EINVAL, "a DC target needs an SRQ")
	}
	if r.SRQ == nil {
		return parts, nil
	}
	srq, err := c.SRQ(*r.SRQ)
	if err != nil {
		return parts, err
	}
	if srq.transport.XRC != nil {
		return parts, ib.Refuse(syscall.EINVAL, "an XRC SRQ serves XRC targets only")
	}
	parts.uses = append(parts.uses, &srq.users)
	if r.Type != ib.DCInitiator { // which may name one, and receives nothing
		parts.srq, config.SRQ = srq, &srq.transport
	}
	return parts, nil
}

// CheckCapacities refuses sizes that no QP of the device can have.
func (c *Context) CheckCapacities(caps ib.Capacities) error {
	p := c.Profile
	return cmp.Or(
		c.checkLimit("max_send_wr", caps.SendDepth, p.MaxSendDepth),
		c.checkLimit("max_recv_wr", caps.ReceiveDepth, p.MaxReceiveDepth),
		c.checkLimit("max_send_sge", caps.SendSGEs, p.MaxSendSGEs),
		c.checkLimit("max_recv_sge", caps.ReceiveSGEs, p.MaxReceiveSGEs),
		c.checkLimit(inlineField, caps.Inline, p.MaxInline),
	)
}

func (c *Context) makeRings(
	caps ib.Capacities, shared *sharedQP, config *transport.QPConfig, driver *device.DriverData,
) error {
	spec := device.QPSpec{
		QPN: config.QPN, Type: config.Type, Capacities: caps, Schedule: shared.schedule,
		NoReceiveQueue: config.SRQ != nil || config.Type == ib.XRCInitiator || config.Type == ib.DCInitiator,
	}
	if config.Type == ib.DCTarget {
		spec.Capacities = ib.Capacities{}
	}
	if spec.NoReceiveQueue {
		spec.Capacities.ReceiveDepth, spec.Capacities.ReceiveSGEs = 0, 0
	}
	if err := c.CheckCapacities(spec.Capacities); err != nil {
		return err
	}
	rings, err := c.model.CreateQP(spec, driver)
	if err != nil {
		return err
	}
	shared.postLimit = rings.Capacities().SendDepth
	if packed, ok := rings.(device.PackedQP); ok {
		shared.postLimit = packed.PostLimit()
	}
	rings = auditQP(rings, config)
	shared.rings, config.Capacities = rings, rings.Capacities()
	if config.Type != ib.DCTarget {
		config.Sends = rings
	}
	if !spec.NoReceiveQueue {
		config.Receives = rings
	}
	return nil
}

func (c *Context) addQP(source eventSource, shared *sharedQP, parts qpParts) *QP {
	qp := &QP{eventSource: source, sharedQP: shared, qpParts: parts}
	shared.handles = append(shared.handles, qp)
	c.client.qps.put(qp)
	c.doorbells.AddQP(qp.handle, shared.rings)
	qp.uses.add(KindQP, +1)
	if qp.srq != nil {
		qp.onSRQ = qp.srq.qps.PushBack(qp.Number())
	}
	return qp
}
