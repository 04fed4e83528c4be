package verbs_test

import (
	"encoding/binary"
	"slices"

	"github.com/rxed-project/rxed/verbs"
)

func corners() []behaviour {
	return slices.Concat(sharedReceiveDomains(), lateChecks(), invalidations())
}

func sharedReceiveDomains() (all []behaviour) {
	for _, t := range []verbs.QPType{verbs.RC, verbs.UD} {
		all = append(all, behaviour{
			name:   "an SRQ's buffers belong to its domain: " + t.String(),
			config: verbs.QPConfig{Type: t}, manual: true, b: hasSRQ, notOnKernel: true,
			run: func(s *scene, a, b *peer) {
				pd := must(b.Device.AllocPD())(s)
				srq, mr := must(pd.CreateSRQ(verbs.SRQConfig{}))(s), must(pd.AllocMR(100, verbs.LocalWrite))(s)
				b = b.with(verbs.QPConfig{Type: t, SRQ: srq})
				s.connect(a, b)
				check(s, srq.PostRecv(verbs.RecvWR{ID: 1, Local: mr.SGE(0, 100)}))
				a.do(verbs.SendWR{Inline: []byte("shared")})
				b.completes(1, verbs.OpRecv)

				check(s, srq.PostRecv(verbs.RecvWR{ID: 2, Local: b.MR.SGE(0, 100)}))
				if t == verbs.UD {
					a.do(verbs.SendWR{Inline: []byte("shared")})
				} else {
					a.refused(verbs.SendWR{Inline: []byte("shared")}, verbs.StatusRemoteOperation)
				}
				b.failsReceive(2, verbs.StatusLocalProtection)
			},
		})
	}
	return all
}

func lateChecks() []behaviour {
	unknown := func(p *peer) verbs.SGE { return verbs.SGE{Addr: p.MR.SGE(0, 8).Addr, Length: 8, Key: foreignKey} }
	return []behaviour{
		{name: "an atomic with a bad result buffer is carried out", run: func(s *scene, a, b *peer) {
			binary.NativeEndian.PutUint64(b.MR.Bytes(), 40)
			add := verbs.SendWR{Op: verbs.OpFetchAdd, Local: unknown(a), Remote: b.MR.Remote(0, 8), Value: 2}
			a.refused(add, verbs.StatusLocalProtection)
			equal(s, "the word", binary.NativeEndian.Uint64(b.MR.Bytes()), 42)
		}},
		{name: "a read with two bad keys gets the responder's verdict", run: func(_ *scene, a, b *peer) {
			read := verbs.SendWR{Op: verbs.OpRead, Local: unknown(a), Remote: b.MR.Remote(0, 8)}
			read.Remote.Key = foreignKey
			a.refused(read, verbs.StatusRemoteAccess)
		}},
		{name: "a write with immediate and a bad key fails its receive", run: func(_ *scene, a, b *peer) {
			b.receive(1, 0, 0)
			write := verbs.SendWR{Op: verbs.OpWriteImm, Local: a.MR.SGE(0, 8), Remote: b.MR.Remote(0, 8)}
			write.Remote.Key = foreignKey
			a.refused(write, verbs.StatusRemoteAccess)
			if b.info.Model == "erdma" {
				b.failsReceive(1, verbs.StatusLocalAccess)
			} else {
				b.fails(1, orOnKernel(verbs.StatusLocalAccess, verbs.StatusRemoteAccess))
			}
		}},
	}
}

func invalidations() []behaviour {
	return []behaviour{
		{
			name:  "another QP cannot invalidate a type 2 window",
			alone: true, a: does(verbs.OpBind, verbs.OpInvalidate), notOnKernel: true,
			run: func(s *scene, a, b *peer) {
				remote := b.bind(must(b.PD.AllocMW(verbs.MWType2))(s), verbs.RemoteWrite)
				other := b.with(verbs.QPConfig{})
				s.connect(a.with(verbs.QPConfig{}), other)
				other.refused(verbs.SendWR{Op: verbs.OpInvalidate, Invalidate: remote.Key}, verbs.StatusLocalOperation)
				a.do(a.writeTo(remote))
			},
		},
		{
			name: "a bad key to invalidate fails the receiver alone",
			a:    does(verbs.OpSendInvalidate), b: does(verbs.OpBind),
			run: func(_ *scene, a, b *peer) {
				b.receive(1, 0, 8)
				a.do(verbs.SendWR{Op: verbs.OpSendInvalidate, Local: a.MR.SGE(0, 8), Invalidate: foreignKey})
				b.fails(1, verbs.StatusRemoteInvalid)
				b.reachesError()
			},
		},
	}
}
