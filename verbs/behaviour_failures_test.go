package verbs_test

import (
	"slices"
	"syscall"
	"time"

	"github.com/rxed-project/rxed/verbs"
)

// foreignKey is a key that no device has issued.
const foreignKey = 0x7eadbeef

// unsent is the status of a request that fails before its first packet. The kernel flushes it with the rest.
func unsent(status verbs.Status) verbs.Status { return orOnKernel(status, verbs.StatusFlushed) }

// hasStock reports whether the peer posts through a model's stock provider. docs/go.md lists what those refuse.
func (p *peer) hasStock(model string) bool { return onStock && p.info.Model == model }

func failures() []behaviour {
	return slices.Concat(localFailures(), remoteFailures(), receiveFailures(), connectionFailures())
}

// region returns another region of the peer, in a new domain if foreign.
func (p *peer) region(access verbs.Access, foreign bool) *verbs.MR {
	p.s.Helper()
	pd := p.PD
	if foreign {
		pd = must(p.Device.AllocPD())(p.s)
	}
	return must(pd.AllocMR(4096, access))(p.s)
}

func localFailures() (all []behaviour) {
	for _, bad := range []struct {
		name  string
		op    verbs.Op
		local func(*peer) verbs.SGE
	}{
		{"unknown key", verbs.OpWrite, func(p *peer) verbs.SGE { return verbs.SGE{Addr: p.MR.SGE(0, 8).Addr, Length: 8, Key: foreignKey} }},
		{"closed region", verbs.OpWrite, func(p *peer) verbs.SGE {
			mr := p.region(0, false)
			check(p.s, mr.Close())
			return mr.SGE(0, 8)
		}},
		{"out of bounds", verbs.OpWrite, func(p *peer) verbs.SGE {
			sge := p.region(0, false).SGE(4088, 8)
			sge.Addr++
			return sge
		}},
		{"other domain", verbs.OpWrite, func(p *peer) verbs.SGE { return p.region(0, true).SGE(0, 8) }},
		{"read into read-only memory", verbs.OpRead, func(p *peer) verbs.SGE { return p.region(0, false).SGE(0, 8) }},
		{"atomic into read-only memory", verbs.OpFetchAdd, func(p *peer) verbs.SGE { return p.region(0, false).SGE(0, 8) }},
	} {
		all = append(all, behaviour{name: "local protection: " + bad.name, alone: true, run: func(_ *scene, a, b *peer) {
			status := verbs.StatusLocalProtection
			if bad.op == verbs.OpWrite {
				status = unsent(status)
			}
			a.refused(verbs.SendWR{Op: bad.op, Local: bad.local(a), Remote: b.MR.Remote(0, 8), Flags: verbs.Unsignaled}, status)
			a.reachesError()
		}})
	}
	return append(all, behaviour{name: "local operation: invalidating an unknown key", alone: true, a: does(verbs.OpInvalidate), run: func(_ *scene, a, _ *peer) {
		a.refused(verbs.SendWR{Op: verbs.OpInvalidate, Invalidate: foreignKey}, unsent(verbs.StatusLocalOperation))
		a.reachesError()
	}})
}

func remoteFailures() (all []behaviour) {
	rights := map[verbs.Op]verbs.Access{verbs.OpWrite: verbs.RemoteWrite, verbs.OpRead: verbs.RemoteRead, verbs.OpFetchAdd: verbs.RemoteAtomic}
	for _, op := range []verbs.Op{verbs.OpWrite, verbs.OpRead, verbs.OpFetchAdd} {
		request := func(a *peer, remote verbs.RemoteBuffer) verbs.SendWR {
			a.fill(0, 8)
			return verbs.SendWR{Op: op, Local: a.MR.SGE(0, 8), Remote: remote, Value: 1}
		}
		for _, bad := range []struct {
			name    string
			access  verbs.Access
			foreign bool
			spoil   func(*verbs.RemoteBuffer)
		}{
			{"unknown key", verbs.FullAccess, false, func(r *verbs.RemoteBuffer) { r.Key = foreignKey }},
			{"stale key", verbs.FullAccess, false, func(r *verbs.RemoteBuffer) { r.Key ^= 1 }},
			{"past the end", verbs.FullAccess, false, func(r *verbs.RemoteBuffer) { r.Addr += 4096 }},
			{"before the start", verbs.FullAccess, false, func(r *verbs.RemoteBuffer) { r.Addr -= 8 }},
			{"no right", verbs.FullAccess &^ rights[op], false, func(*verbs.RemoteBuffer) {}},
			{"other domain", verbs.FullAccess, true, func(*verbs.RemoteBuffer) {}},
		} {
			all = append(all, behaviour{name: "remote access: " + op.String() + ", " + bad.name, run: func(s *scene, a, b *peer) {
				mr := b.region(bad.access, bad.foreign)
				remote := mr.Remote(0, 8)
				bad.spoil(&remote)
				a.refused(request(a, remote), verbs.StatusRemoteAccess)
				sameBytes(s, mr.Bytes(), make([]byte, 4096))
				a.reachesError()
				b.reachesError()
				switch {
				case b.info.Model == "erdma":
					b.hears(verbs.EventQPFatal, b.QP)
				case !*onKernel:
					b.hears(verbs.EventQPAccessError, b.QP)
				}
			}})
		}
		all = append(all, behaviour{
			name: "remote invalid: the QP does not admit a " + op.String(),
			tune: func(attr *verbs.QPAttr) { attr.Access &^= rights[op] },
			b:    func(d verbs.DeviceInfo) bool { return !d.IWARP || op != verbs.OpFetchAdd },
			run: func(_ *scene, a, b *peer) {
				a.refused(request(a, b.MR.Remote(0, 8)), verbs.StatusRemoteInvalid)
				b.holds(0, nil)
			},
		})
	}
	return append(all,
		behaviour{name: "remote invalid: misaligned atomic", run: func(s *scene, a, b *peer) {
			add := verbs.SendWR{Op: verbs.OpFetchAdd, Local: a.MR.SGE(0, 8), Remote: b.MR.Remote(4, 8), Value: 1}
			if a.hasStock("rxe") {
				wantError(s, a.QP.PostSend(verbs.SendWR{ID: 1, Op: verbs.OpWrite}, add), syscall.EINVAL, "posted 1 of 2")
				a.completes(1, verbs.OpWrite)
				a.do(verbs.SendWR{Op: verbs.OpWrite})
				return
			}
			a.refused(add, verbs.StatusRemoteInvalid)
			b.holds(0, make([]byte, 16))
			b.reachesError()
		}},
		behaviour{name: "UC drops a write that it may not do", config: verbs.QPConfig{Type: verbs.UC}, run: func(s *scene, a, b *peer) {
			a.fill(0, 8)
			closed := b.region(verbs.LocalWrite, false)
			a.do(verbs.SendWR{Op: verbs.OpWrite, Local: a.MR.SGE(0, 8), Remote: closed.Remote(0, 8)})
			b.receive(1, 0, 0)
			a.do(verbs.SendWR{Op: verbs.OpSend})
			b.completes(1, verbs.OpRecv)
			sameBytes(s, closed.Bytes()[:8], make([]byte, 8))
		}},
	)
}

func receiveFailures() []behaviour {
	return []behaviour{
		{name: "local length: the receive is too small", run: func(_ *scene, a, b *peer) {
			a.fill(0, 101)
			b.receive(1, 0, 100)
			b.receive(2, 0, 1000)
			a.refused(verbs.SendWR{Local: a.MR.SGE(0, 101)}, orOnKernel(verbs.StatusRemoteInvalid, verbs.StatusRemoteOperation))
			b.failsReceive(1, verbs.StatusLocalLength)
			b.fails(2, verbs.StatusFlushed)
			b.holds(100, nil)
		}},
		{name: "remote operation: the receive is read-only", run: func(s *scene, a, b *peer) {
			a.fill(0, 8)
			mr := b.region(0, false)
			check(s, b.QP.PostRecv(verbs.RecvWR{ID: 1, Local: mr.SGE(0, 8)}))
			a.refused(verbs.SendWR{Local: a.MR.SGE(0, 8)}, verbs.StatusRemoteOperation)
			b.failsReceive(1, verbs.StatusLocalProtection)
			sameBytes(s, mr.Bytes()[:8], make([]byte, 8))
		}},
		{
			name: "RNR retries exceeded", tune: func(attr *verbs.QPAttr) { attr.RNRRetries, attr.RNRWait = 2, time.Microsecond },
			run: func(s *scene, a, b *peer) {
				a.refused(verbs.SendWR{}, verbs.StatusRNRRetryExceeded)
				a.reachesError()
				equal(s, "the responder's state", must(b.QP.Query())(s).State, verbs.StateRTS)
			},
		},
	}
}

func connectionFailures() []behaviour {
	impatient := func(attr *verbs.QPAttr) { attr.Timeout, attr.Retries = time.Millisecond, 1 }
	return []behaviour{
		{name: "retries exceeded: the peer has gone", tune: impatient, run: func(s *scene, a, b *peer) {
			check(s, b.QP.Close())
			a.send(verbs.SendWR{ID: 1, Op: verbs.OpWrite}, verbs.SendWR{ID: 2, Op: verbs.OpWrite})
			a.fails(1, verbs.StatusRetryExceeded)
			a.fails(2, verbs.StatusFlushed)
			a.reachesError()
		}},
		{name: "retries exceeded: the peer is not connected", manual: true, run: func(s *scene, a, b *peer) {
			check(s, a.QP.Connect(b.QP.Endpoint(), impatient))
			a.refused(verbs.SendWR{Op: verbs.OpWrite}, verbs.StatusRetryExceeded)
		}},
		{name: "bad response: the path MTUs differ", manual: true, notOnKernel: true, run: func(s *scene, a, b *peer) {
			check(s, a.QP.Connect(b.QP.Endpoint(), func(attr *verbs.QPAttr) { attr.MTU = 512 }))
			check(s, b.QP.Connect(a.QP.Endpoint(), func(attr *verbs.QPAttr) { attr.MTU = 256 }))
			a.refused(verbs.SendWR{Op: verbs.OpRead, Local: a.MR.SGE(0, 2000), Remote: b.MR.Remote(0, 2000)}, verbs.StatusBadResponse)
		}},
		{name: "a failure flushes all later work", run: func(_ *scene, a, b *peer) {
			a.fill(0, 8)
			good := verbs.SendWR{ID: 1, Op: verbs.OpWrite, Local: a.MR.SGE(0, 8), Remote: b.MR.Remote(0, 8)}
			bad, late := good, good
			bad.ID, bad.Remote.Key = 2, foreignKey
			late.ID, late.Remote, late.Flags = 3, b.MR.Remote(100, 8), verbs.Unsignaled
			a.send(good, bad, late)
			a.completes(1, verbs.OpWrite)
			a.fails(2, verbs.StatusRemoteAccess)
			a.fails(3, verbs.StatusFlushed)
			b.holds(100, nil)
		}},
		{name: "flushed: moving to the error state", alone: true, run: func(s *scene, a, _ *peer) {
			a.send(verbs.SendWR{ID: 1}, verbs.SendWR{ID: 2, Flags: verbs.Unsignaled})
			a.moveTo(verbs.StateError)
			a.fails(1, verbs.StatusFlushed)
			a.fails(2, verbs.StatusFlushed)
			if a.hasStock("erdma") {
				wantError(s, a.QP.PostSend(verbs.SendWR{}), syscall.EINVAL, "in ERR")
				return
			}
			a.refused(verbs.SendWR{}, verbs.StatusFlushed)
		}},
		{name: "flushed: receives", alone: true, run: func(_ *scene, a, _ *peer) {
			a.receive(1, 0, 8)
			a.receive(2, 0, 8)
			a.moveTo(verbs.StateError)
			a.fails(1, verbs.StatusFlushed)
			a.fails(2, verbs.StatusFlushed)
		}},
		{name: "flushed: a receive posted after the failure", alone: true, notOnKernel: true, run: func(s *scene, a, _ *peer) {
			a.moveTo(verbs.StateError)
			if a.hasStock("erdma") {
				wantError(s, a.QP.PostRecv(verbs.RecvWR{}), syscall.EINVAL, "in ERR")
				return
			}
			a.receive(3, 0, 8)
			a.fails(3, verbs.StatusFlushed)
		}},
	}
}
