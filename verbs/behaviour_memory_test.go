package verbs_test

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/verbs"
)

func memory() []behaviour { return slices.Concat(regions(), windows()) }

func pages(d verbs.DeviceInfo) bool       { return d.OnDemandPaging }
func reregisters(d verbs.DeviceInfo) bool { return d.Reregister }

func regions() []behaviour {
	return []behaviour{
		{name: "a slice of the heap", run: func(s *scene, a, b *peer) {
			data := pattern(1, 50_001)
			source := must(a.PD.RegisterMR(slices.Clone(data), 0))(s)
			target := must(b.PD.RegisterMR(make([]byte, len(data)+3)[3:], verbs.FullAccess))(s)
			runtime.GC()
			a.do(verbs.SendWR{Op: verbs.OpWrite, Local: source.SGE(0, len(data)), Remote: target.Remote(0, len(data))})
			sameBytes(s, target.Bytes(), data)
			a.do(verbs.SendWR{Op: verbs.OpRead, Local: a.MR.SGE(0, len(data)), Remote: target.Remote(0, len(data))})
			a.holds(0, data)
		}},
		{name: "a region with its own addresses", run: func(s *scene, a, b *peer) {
			iova := uint64(5 * os.Getpagesize())
			source := must(a.PD.RegisterMRAt(a.MR.Bytes()[:9000], 0, 0))(s)
			target := must(b.PD.RegisterMRAt(b.MR.Bytes()[:9000], iova, verbs.FullAccess))(s)
			equal(s, "the address of byte 100", target.Remote(100, 1).Addr, iova+100)
			data := a.fill(10, 8000)
			a.do(verbs.SendWR{Op: verbs.OpWrite, Local: source.SGE(10, 8000), Remote: target.Remote(100, 8000)})
			b.holds(100, data)
		}},
		{name: "closing a region revokes its key", run: func(s *scene, a, b *peer) {
			mr := b.region(verbs.FullAccess, false)
			write := verbs.SendWR{Op: verbs.OpWrite, Local: a.MR.SGE(0, 8), Remote: mr.Remote(0, 8)}
			a.do(write)
			check(s, mr.Close())
			a.refused(write, verbs.StatusRemoteAccess)
		}},
		{name: "remote write needs local write", alone: true, run: func(s *scene, a, _ *peer) {
			wantError(s, errOf(a.PD.AllocMR(8, verbs.RemoteWrite)), syscall.EINVAL)
		}},
		{name: "on-demand paging", b: pages, run: func(s *scene, a, b *peer) {
			mr := must(b.PD.RegisterMR(make([]byte, 9000), verbs.FullAccess|verbs.OnDemand))(s)
			data := a.fill(0, 9000)
			a.do(verbs.SendWR{Op: verbs.OpWrite, Local: a.MR.SGE(0, 9000), Remote: mr.Remote(0, 9000)})
			sameBytes(s, mr.Bytes(), data)
		}},
		{name: "the whole address space", alone: true, a: pages, run: func(s *scene, a, b *peer) {
			data, target := pattern(1, 9000), make([]byte, 9000)
			local, _, err := must(a.PD.RegisterAll(0))(s).Pin(data)
			check(s, err)
			_, remote, err := must(b.PD.RegisterAll(verbs.FullAccess))(s).Pin(target)
			check(s, err)
			a.do(verbs.SendWR{Op: verbs.OpWrite, Local: local, Remote: remote})
			sameBytes(s, target, data)
		}},
		{name: "re-registering changes rights and buffer", b: reregisters, run: func(s *scene, a, b *peer) {
			mr, data := b.region(verbs.LocalWrite, false), a.fill(0, 100)
			write := func() verbs.SendWR {
				return verbs.SendWR{Op: verbs.OpWrite, Local: a.MR.SGE(0, 100), Remote: mr.Remote(0, 100)}
			}
			check(s, mr.Reregister(nil, nil, verbs.FullAccess))
			a.do(write())
			sameBytes(s, mr.Bytes()[:100], data)
			other := make([]byte, 100)
			check(s, mr.Reregister(nil, other, verbs.FullAccess))
			a.do(write())
			sameBytes(s, other, data)
			check(s, mr.Reregister(nil, nil, verbs.LocalWrite))
			a.refused(write(), verbs.StatusRemoteAccess)
		}},
		{name: "re-registering changes the domain", alone: true, a: reregisters, run: func(s *scene, a, b *peer) {
			pd := must(b.Device.AllocPD())(s)
			mr := must(pd.AllocMR(8, verbs.FullAccess))(s)
			check(s, mr.Reregister(b.PD, nil, verbs.FullAccess))
			check(s, pd.Close())
			a.do(verbs.SendWR{Op: verbs.OpWrite, Local: a.MR.SGE(0, 8), Remote: mr.Remote(0, 8)})
		}},
		{name: "what a device lacks is unsupported", alone: true, run: func(s *scene, a, _ *peer) {
			for feature, c := range map[string]struct {
				claimed bool
				err     error
			}{
				"re-registration": {a.info.Reregister, a.MR.Reregister(nil, nil, verbs.FullAccess)},
				"paging":          {a.info.OnDemandPaging, errOf(a.PD.RegisterAll(0))},
				"windows":         {does(verbs.OpBind)(a.info), errOf(a.PD.AllocMW(verbs.MWType1))},
				"SRQs":            {hasSRQ(a.info), errOf(a.PD.CreateSRQ(verbs.SRQConfig{}))},
				"XRC":             {hasXRC(a.info), errOf(a.Device.OpenXRCD(nil, 0))},
				"UD":              {slices.Contains(a.info.QPTypes, verbs.UD), errOf(a.PD.CreateQP(verbs.QPConfig{Type: verbs.UD, SendCQ: a.CQ}))},
				"timestamps":      {a.info.Timestamps, errOf(a.Device.CreateCQ(1, verbs.Timestamps))},
				"resizing a CQ":   {a.info.ResizeCQ, a.CQ.Resize(5000)},
			} {
				if c.claimed && c.err != nil || !c.claimed && !errors.Is(c.err, errors.ErrUnsupported) {
					s.Errorf("%s: claimed is %t, and the error is %v", feature, c.claimed, c.err)
				}
			}
		}},
	}
}

// bind gives a window 4096 bytes of the peer's region, from offset 1000.
func (p *peer) bind(mw *verbs.MW, access verbs.Access) verbs.RemoteBuffer {
	p.s.Helper()
	bound := p.MR.SGE(1000, 4096)
	p.do(verbs.SendWR{Op: verbs.OpBind, Window: mw, Local: bound, Access: access})
	return mw.Remote(bound)
}

func (p *peer) writeTo(remote verbs.RemoteBuffer) verbs.SendWR {
	return verbs.SendWR{Op: verbs.OpWrite, Local: p.MR.SGE(0, 8), Remote: remote}
}

func windows() (all []behaviour) {
	binds := does(verbs.OpBind)
	for i, name := range []string{"type 1", "type 2"} {
		t := verbs.MWType(i + 1)
		all = append(all,
			behaviour{name: name + " window admits its range alone", b: binds, run: func(s *scene, a, b *peer) {
				remote, data := b.bind(must(b.PD.AllocMW(t))(s), verbs.RemoteWrite), a.fill(0, 8)
				a.do(a.writeTo(remote.Slice(4088, 8)))
				b.holds(5088, data)
				remote.Addr += 4089
				a.refused(a.writeTo(remote), orOnKernel(verbs.StatusRemoteAccess, verbs.StatusSuccess))
			}},
			behaviour{name: name + " window admits its rights alone", b: binds, run: func(s *scene, a, b *peer) {
				remote := b.bind(must(b.PD.AllocMW(t))(s), verbs.RemoteRead)
				a.do(verbs.SendWR{Op: verbs.OpRead, Local: a.MR.SGE(0, 8), Remote: remote})
				a.refused(a.writeTo(remote), verbs.StatusRemoteAccess)
			}},
			behaviour{name: name + " window holds its region until closed", alone: true, b: binds, run: func(s *scene, a, b *peer) {
				mw := must(b.PD.AllocMW(t))(s)
				remote := b.bind(mw, verbs.RemoteWrite)
				if b.MR.Close() == nil {
					s.Fatal("closed a region that a window is bound to")
				}
				check(s, mw.Close())
				a.refused(a.writeTo(remote), verbs.StatusRemoteAccess)
				check(s, b.MR.Close())
			}},
			behaviour{name: "bind failed: " + name + " window on a region that admits none", alone: true, a: binds, run: func(s *scene, a, _ *peer) {
				bind := verbs.SendWR{Op: verbs.OpBind, Window: must(a.PD.AllocMW(t))(s), Access: verbs.RemoteRead}
				bind.Local = a.region(verbs.FullAccess, false).SGE(0, 8)
				a.refused(bind, unsent(verbs.StatusBindFailed))
			}},
		)
	}
	return append(all,
		behaviour{name: "binding a type 1 window again revokes its key", b: binds, run: func(s *scene, a, b *peer) {
			mw := must(b.PD.AllocMW(verbs.MWType1))(s)
			old := b.bind(mw, verbs.RemoteWrite)
			a.do(a.writeTo(b.bind(mw, verbs.RemoteWrite)))
			a.refused(a.writeTo(old), verbs.StatusRemoteAccess)
		}},
		behaviour{name: "bind failed: a type 2 window is already bound", alone: true, a: binds, run: func(s *scene, a, _ *peer) {
			mw := must(a.PD.AllocMW(verbs.MWType2))(s)
			a.bind(mw, verbs.RemoteRead)
			a.refused(verbs.SendWR{Op: verbs.OpBind, Window: mw, Local: a.MR.SGE(0, 8), Access: verbs.RemoteRead}, unsent(verbs.StatusBindFailed))
		}},
		behaviour{name: "a zero-based window", b: binds, run: func(s *scene, a, b *peer) {
			remote, data := b.bind(must(b.PD.AllocMW(verbs.MWType2))(s), verbs.RemoteWrite|verbs.ZeroBased), a.fill(0, 8)
			remote.Addr = 0
			a.do(a.writeTo(remote.Slice(16, 8)))
			b.holds(1016, data)
		}},
		behaviour{name: "local invalidate", b: does(verbs.OpBind, verbs.OpInvalidate), run: func(s *scene, a, b *peer) {
			mw := must(b.PD.AllocMW(verbs.MWType2))(s)
			b.do(verbs.SendWR{Op: verbs.OpInvalidate, Invalidate: b.bind(mw, verbs.RemoteWrite).Key})
			remote := b.bind(mw, verbs.RemoteWrite)
			a.do(a.writeTo(remote))
			b.do(verbs.SendWR{Op: verbs.OpInvalidate, Invalidate: remote.Key})
			a.refused(a.writeTo(remote), verbs.StatusRemoteAccess)
		}},
		behaviour{name: "send with invalidate", a: does(verbs.OpSendInvalidate), b: binds, run: func(s *scene, a, b *peer) {
			remote, data := b.bind(must(b.PD.AllocMW(verbs.MWType2))(s), verbs.RemoteWrite), a.fill(0, 8)
			b.receive(1, 0, 8)
			a.do(verbs.SendWR{Op: verbs.OpSendInvalidate, Local: a.MR.SGE(0, 8), Invalidate: remote.Key})
			equal(s, "the key invalidated", b.completes(1, verbs.OpRecvInvalidate).Invalidated, remote.Key)
			b.holds(0, data)
			a.refused(a.writeTo(remote), verbs.StatusRemoteAccess)
		}},
		behaviour{name: "a refused batch leaves a window's key alone", alone: true, a: binds, run: func(s *scene, a, _ *peer) {
			mw := must(a.PD.AllocMW(verbs.MWType1))(s)
			key, bind := mw.Key(), verbs.SendWR{Op: verbs.OpBind, Window: mw, Local: a.MR.SGE(0, 8)}
			wantError(s, a.QP.PostSend(bind, bind, verbs.SendWR{Op: verbs.OpRecv}), syscall.EINVAL)
			equal(s, "the key", mw.Key(), key)
			a.do(bind)
		}},
	)
}
