package uverbs

import (
	"cmp"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

// queuePair is a handle of a QP. Only an XRC target can have several.
type queuePair struct {
	eventSource
	*sharedQP
	uses []users
}

type sharedQP struct {
	*transport.QP
	// rings is nil for an XRC target.
	rings   device.QP
	handles []*queuePair
}

func (s *sharedQP) raiseOnAll(event ib.Event) {
	for _, handle := range s.handles {
		handle.raise(event)
	}
}

// changed keeps the rings and the client's bell in step with the QP's state.
func (s *sharedQP) changed(state ib.QPState) {
	if s.rings == nil {
		return
	}
	bell := proto.BellReady
	switch {
	case state == ib.Reset:
		s.rings.Reset()
		bell = proto.BellSlow
	case state < ib.RTS || s.Owner.Strict():
		// Under --strict a post waits, so that its buffer is fingerprinted before the program goes on.
		bell = proto.BellSlow
	case state == ib.Error:
		bell = proto.BellFailed
	}
	qp := s.handles[0]
	qp.context.client.Bell.States[qp.handle] = bell
}

func (c *Context) freeNumber(t ib.QPType) (roce.QPN, error) {
	qpn, ok := c.host.engine.FreeNumber(func(candidate roce.QPN) (roce.QPN, bool) { return c.model.FitQPN(t, candidate) })
	if !ok {
		return 0, ib.Refuse(syscall.ENOMEM, "no QP number is left")
	}
	return qpn, nil
}

func (c *Context) createQP(x *exchange, in *abi.CreateQP, out *abi.CreateQPResp) error {
	return c.makeQP(x, &in.QPInit, false, out)
}

func (c *Context) createQPExtended(x *exchange, in *abi.ExCreateQP, out *abi.ExCreateQPResp) error {
	deaf := in.CreateFlags == abi.QPBlockOwnMulticast && c.profile.BlocksOwnMulticast && ib.QPType(in.QPType) == ib.UD
	if in.CompMask != 0 || in.CreateFlags != 0 && !deaf {
		return c.unsupported("QPs with these creation flags, or with indirection tables")
	}
	out.ResponseLength = responseLength[abi.ExCreateQPResp](x)
	return c.makeQP(x, &in.QPInit, deaf, &out.Base)
}

func (c *Context) newHandle(user uint64) (*queuePair, error) {
	place, err := c.client.qps.vacancy(c)
	return &queuePair{eventSource: eventSource{object: place, user: user}}, err
}

func (c *Context) makeQP(x *exchange, in *abi.QPInit, deafToItself bool, out *abi.CreateQPResp) error {
	t := ib.QPType(in.QPType)
	if !slices.Contains(c.profile.QPTypes, t) {
		return c.unsupported(t.String() + " QPs")
	}
	qp, err := c.newHandle(in.UserHandle)
	if err != nil {
		return err
	}
	shared := &sharedQP{}
	config := transport.QPConfig{
		Type: t, Owner: c.Owner, Port: c.Device.Port, SignalAll: in.SQSigAll != 0, DeafToItself: deafToItself,
		AtomicsImplied: c.profile.RNIC, IndexedWork: c.profile.IndexedWork, Raise: shared.raiseOnAll, Changed: shared.changed,
	}
	if config.QPN, err = c.freeNumber(t); err != nil {
		return err
	}
	if t == ib.XRCTarget {
		domain, err := c.client.xrcds.get(c, in.PDHandle)
		if err != nil {
			return err
		}
		config.XRC, qp.uses = &domain.shared.XRCDomain, []users{domain.users}
	} else {
		if qp.uses, err = c.findQueues(in, &config); err != nil {
			return err
		}
		if err := c.makeRings(x, in, shared, &config); err != nil {
			return err
		}
	}
	shared.QP = c.host.engine.NewQP(config)
	if t == ib.XRCTarget {
		c.host.targets[shared.QP] = shared
	}
	c.addHandle(qp, shared, out)
	return nil
}

// findQueues looks up what a new QP is to use.
func (c *Context) findQueues(in *abi.QPInit, config *transport.QPConfig) ([]users, error) {
	pd, pdErr := c.client.pds.get(c, in.PDHandle)
	sendCQ, err := c.client.cqs.get(c, in.SendCQHandle)
	if err := cmp.Or(pdErr, err); err != nil {
		return nil, err
	}
	config.Domain, config.SendCQ = &pd.Domain, sendCQ.inner
	uses := []users{pd.users, sendCQ.users}
	if config.Type == ib.XRCInitiator {
		return uses, nil
	}
	receiveCQ, err := c.client.cqs.get(c, in.RecvCQHandle)
	if err != nil {
		return nil, err
	}
	if config.ReceiveCQ = receiveCQ.inner; receiveCQ != sendCQ {
		uses = append(uses, receiveCQ.users)
	}
	if in.IsSRQ == 0 {
		return uses, nil
	}
	srq, err := c.client.srqs.get(c, in.SRQHandle)
	if err != nil {
		return nil, err
	}
	if srq.inner.XRC != nil {
		return nil, ib.Refuse(syscall.EINVAL, "an XRC SRQ serves XRC targets only")
	}
	config.SRQ = &srq.inner
	return append(uses, srq.users), nil
}

func (c *Context) checkCapacities(caps ib.Capacities) error {
	p := c.profile
	return cmp.Or(
		c.checkLimit("max_send_wr", caps.SendDepth, p.MaxSendDepth), c.checkLimit("max_recv_wr", caps.ReceiveDepth, p.MaxReceiveDepth),
		c.checkLimit("max_send_sge", caps.SendSGEs, p.MaxSendSGEs), c.checkLimit("max_recv_sge", caps.ReceiveSGEs, p.MaxReceiveSGEs),
		c.checkLimit("max_inline_data", caps.Inline, p.MaxInline),
	)
}

func (c *Context) makeRings(x *exchange, in *abi.QPInit, shared *sharedQP, config *transport.QPConfig) (err error) {
	spec := device.QPSpec{
		QPN: config.QPN, Type: config.Type, NoReceiveQueue: config.SRQ != nil || config.Type == ib.XRCInitiator,
		Capacities: ib.Capacities{SendDepth: in.MaxSendWR, SendSGEs: in.MaxSendSGE, Inline: in.MaxInlineData},
		Ring:       func() { shared.Ring() },
	}
	caps := &spec.Capacities
	if !spec.NoReceiveQueue {
		caps.ReceiveDepth, caps.ReceiveSGEs = in.MaxRecvWR, in.MaxRecvSGE
	}
	if err := c.checkCapacities(*caps); err != nil {
		return err
	}
	if shared.rings, err = c.model.CreateQP(spec, &x.driver); err != nil {
		return err
	}
	if config.Sends, config.Capacities = shared.rings, shared.rings.Capacities(); !spec.NoReceiveQueue {
		config.Receives = shared.rings
	}
	return nil
}

func (c *Context) addHandle(qp *queuePair, shared *sharedQP, out *abi.CreateQPResp) {
	qp.sharedQP, shared.handles = shared, append(shared.handles, qp)
	c.client.qps.put(qp)
	c.client.Bell.States[qp.handle] = proto.BellSlow
	depend(qp.uses, "QP", +1)
	caps := shared.Capacities
	*out = abi.CreateQPResp{
		QPHandle: qp.handle, QPN: uint32(shared.QPN), MaxInlineData: caps.Inline,
		MaxSendWR: caps.SendDepth, MaxRecvWR: caps.ReceiveDepth, MaxSendSGE: caps.SendSGEs, MaxRecvSGE: caps.ReceiveSGEs,
	}
}

func (c *Context) destroyQP(_ *exchange, in *abi.HandleRequest, out *abi.DestroyResp) error {
	qp, err := c.client.qps.get(c, in.Handle)
	if err != nil {
		return err
	}
	if err := (users{"multicast group": qp.Groups()}).refuseIfAny("QP"); err != nil {
		return err
	}
	qp.destroy()
	out.EventsReported = qp.withdrawEvents()
	return nil
}

func (qp *queuePair) destroy() {
	c := qp.context
	if len(qp.handles) == 1 {
		qp.Close(c.client.Exited())
		delete(c.host.targets, qp.QP)
		if qp.rings != nil {
			qp.rings.Close()
		}
	}
	if qp.handles = slices.DeleteFunc(qp.handles, func(other *queuePair) bool { return other == qp }); len(qp.handles) > 0 {
		qp.Owner = qp.handles[0].context.Owner
	}
	depend(qp.uses, "QP", -1)
	c.client.qps.remove(qp)
}

// postSend is the doorbell of a client that waits for its outcome.
func (c *Context) postSend(_ *exchange, in *abi.PostSend, _ *abi.PostSendResp) error {
	qp, err := c.client.qps.get(c, in.QPHandle)
	switch {
	case err != nil:
		return err
	case in.WRCount != 0:
		return c.unsupported("way to post requests but through its rings")
	case qp.State() < ib.RTS:
		return ib.Refuse(syscall.EINVAL, "QP %#x is in %v, and can send only from RTS on", qp.QPN, qp.State()).
			Hint("Move it through INIT and RTR to RTS first.")
	}
	qp.Serve()
	return nil
}

func (c *Context) queryQP(_ *exchange, in *abi.QueryQP, out *abi.QueryQPResp) error {
	qp, err := c.client.qps.get(c, in.QPHandle)
	if err != nil {
		return err
	}
	a, caps := qp.Attributes(), qp.Capacities
	*out = abi.QueryQPResp{
		QPState: uint8(a.State), CurQPState: uint8(a.State), PortNum: portNumber, Dest: destOf(&a.Address), PathMTU: uint8(a.PathMTU),
		QKey: uint32(a.QKey), RQPSN: uint32(a.ReceivePSN), SQPSN: uint32(a.SendPSN), DestQPNum: uint32(a.DestQPN), QPAccessFlags: uint32(a.Access),
		MaxRdAtomic: a.MaxReads, MaxDestRdAtomic: a.MaxDestReads, MinRNRTimer: a.MinRNRTimer, Timeout: a.Timeout, RetryCnt: a.RetryCount, RNRRetry: a.RNRRetry,
		MaxSendWR: caps.SendDepth, MaxRecvWR: caps.ReceiveDepth, MaxSendSGE: caps.SendSGEs, MaxRecvSGE: caps.ReceiveSGEs, MaxInlineData: caps.Inline,
	}
	if qp.Draining() {
		out.SQDraining = 1
	}
	if qp.SignalAll {
		out.SQSigAll = 1
	}
	return nil
}
