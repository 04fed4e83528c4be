package verbs_test

import (
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/rxed-project/rxed/verbs"
)

func queues() []behaviour {
	return slices.Concat(workQueues(), states(), completionQueues(), sharedQueues())
}

// emptyWrites returns n writes of no length, with IDs from first on.
func emptyWrites(first, n int) (wrs []verbs.SendWR) {
	for i := range n {
		wrs = append(wrs, verbs.SendWR{ID: uint64(first + i), Op: verbs.OpWrite})
	}
	return wrs
}

func (p *peer) completesWrites(first, n int) {
	p.s.Helper()
	for i := range n {
		p.completes(uint64(first+i), verbs.OpWrite)
	}
}

func workQueues() []behaviour {
	small := verbs.QPConfig{SendDepth: 5, RecvDepth: 5}
	return []behaviour{
		{name: "rings wrap", config: small, run: func(s *scene, a, b *peer) {
			for i := range orOnKernel[uint64](2500, 100) {
				data := pattern(i, 1+int(i%64))
				b.receive(i, 0, 64)
				a.do(verbs.SendWR{Inline: data})
				sameBytes(s, b.MR.Bytes()[:b.completes(i, verbs.OpRecv).Length], data)
			}
		}},
		{name: "a full send queue refuses a batch whole", alone: true, config: small, run: func(s *scene, a, _ *peer) {
			depth := a.QP.Config().SendDepth
			wantError(s, a.QP.PostSend(emptyWrites(100, depth+1)...), verbs.ErrQueueFull)
			for range 3 {
				a.send(emptyWrites(1, depth)...)
				a.completesWrites(1, depth)
			}
		}},
		{name: "a full receive queue refuses a batch whole", alone: true, config: small, run: func(s *scene, a, b *peer) {
			depth := b.QP.Config().RecvDepth
			wantError(s, b.QP.PostRecv(make([]verbs.RecvWR, depth+1)...), verbs.ErrQueueFull)
			for i := range depth {
				b.receive(uint64(1+i), 0, 0)
			}
			wantError(s, b.QP.PostRecv(verbs.RecvWR{}), verbs.ErrQueueFull)
			a.do(verbs.SendWR{})
			b.completes(1, verbs.OpRecv)
			b.receive(0, 0, 0)
		}},
		{name: "a bad request takes back its batch", alone: true, run: func(s *scene, a, b *peer) {
			a.fill(0, 8)
			wantError(s, a.QP.PostSend(a.writeTo(b.MR.Remote(0, 8)), a.writeTo(b.MR.Remote(8, 8)), a.writeTo(b.MR.Remote(0, 7))),
				syscall.EINVAL, "request 3 of 3")
			a.do(verbs.SendWR{Op: verbs.OpWrite})
			b.holds(0, make([]byte, 16))
		}},
		{name: "signaled work frees the slots before it", alone: true, config: small, run: func(_ *scene, a, _ *peer) {
			batch := emptyWrites(1, a.QP.Config().SendDepth)
			for i := range len(batch) - 1 {
				batch[i].Flags = verbs.Unsignaled
			}
			for range 50 {
				a.send(batch...)
				a.completes(uint64(len(batch)), verbs.OpWrite)
			}
		}},
		{name: "a poll takes more than a batch of libibverbs", alone: true, config: verbs.QPConfig{SendDepth: 600}, run: func(s *scene, a, _ *peer) {
			a.send(emptyWrites(0, 600)...)
			for next, all := uint64(0), make([]verbs.Completion, 1000); next < 600; {
				for _, c := range all[:must(a.CQ.Wait(s.ctx, all))(s)] {
					equal(s, "the ID", c.ID, next)
					next++
				}
			}
		}},
		{name: "a QP without room for inline data", config: verbs.QPConfig{Inline: verbs.NoInline}, alone: true, run: func(s *scene, a, b *peer) {
			remote := b.MR.Remote(0, 8)
			equal(s, "the region's key", b.MR.Key(), remote.Key)
			a.do(a.writeTo(remote))
			if a.info.Model == "rxe" && a.QP.Config().Inline >= 64 {
				s.Errorf("it has room for %d bytes", a.QP.Config().Inline)
			}
		}},
		{name: "sends and receives complete on their own queues", alone: true, manual: true, run: func(s *scene, a, b *peer) {
			receives := must(a.Device.CreateCQ(4))(s)
			a = a.with(verbs.QPConfig{RecvCQ: receives})
			s.connect(a, b)
			a.receive(1, 0, 0)
			b.do(verbs.SendWR{})
			a.do(verbs.SendWR{Op: verbs.OpWrite})
			equal(s, "the ID", must(receives.Next(s.ctx))(s).ID, 1)
		}},
	}
}

func states() []behaviour {
	return []behaviour{
		{name: "attributes read back", alone: true, manual: true, run: func(s *scene, a, b *peer) {
			there := b.QP.Endpoint()
			want := verbs.QPAttr{
				State: verbs.StateRTS, Access: verbs.RemoteRead, MTU: 512, DestQPN: there.QPN, RecvPSN: 77, SendPSN: 99,
				Address:  verbs.Address{GID: there.GID, LID: there.LID, Source: a.QP.Endpoint().GID, HopLimit: 9, TrafficClass: 8, FlowLabel: 7},
				MaxReads: 2, MaxDestReads: 4, RNRWait: 1920 * time.Microsecond, Timeout: 4096 << 10, Retries: 3, RNRRetries: 5,
			}
			check(s, a.QP.Connect(there, func(attr *verbs.QPAttr) { *attr = want }))
			want.Address.HopLimit = orOnKernel(want.Address.HopLimit, 64)
			equal(s, "the attributes", must(a.QP.Query())(s), want)
		}},
		{name: "connecting step by step", manual: true, run: func(s *scene, a, b *peer) {
			here, there := a.QP.Endpoint(), b.QP.Endpoint()
			wantError(s, a.QP.PostSend(verbs.SendWR{}), syscall.EINVAL, "INIT")
			a.receive(1, 0, 0)
			check(s, a.QP.Modify(func(attr *verbs.QPAttr) {
				attr.State, attr.Address, attr.MTU = verbs.StateRTR, verbs.Address{GID: there.GID, LID: there.LID}, here.MTU
				attr.DestQPN, attr.RecvPSN = there.QPN, there.PSN
			}))
			check(s, b.QP.Connect(here))
			b.do(verbs.SendWR{})
			a.completes(1, verbs.OpRecv)
			if !*onKernel {
				a.hears(verbs.EventEstablished, a.QP)
			}
			check(s, a.QP.Modify(func(attr *verbs.QPAttr) { attr.State, attr.SendPSN = verbs.StateRTS, here.PSN }))
			a.do(verbs.SendWR{Op: verbs.OpWrite})
		}},
		{name: "a state cannot be skipped", alone: true, manual: true, run: func(s *scene, a, _ *peer) {
			wantError(s, a.QP.Modify(func(attr *verbs.QPAttr) { attr.State = verbs.StateRTS }), syscall.EINVAL)
			equal(s, "the state", must(a.QP.Query())(s).State, verbs.StateInit)
		}},
		{name: "rights change on a live QP", run: func(s *scene, a, b *peer) {
			a.do(a.writeTo(b.MR.Remote(0, 8)))
			check(s, b.QP.Modify(func(attr *verbs.QPAttr) { attr.Access = verbs.RemoteRead }))
			a.refused(a.writeTo(b.MR.Remote(0, 8)), verbs.StatusRemoteInvalid)
		}},
		{name: "reset and reuse", run: func(s *scene, a, b *peer) {
			for round := range uint64(3) {
				data := a.fill(0, 100+int(round))
				b.receive(round, 0, 200)
				b.receive(99, 0, 200)
				a.do(verbs.SendWR{Local: a.MR.SGE(0, len(data))})
				b.completes(round, verbs.OpRecv)
				b.holds(0, data)
				a.moveTo(verbs.StateReset)
				b.moveTo(verbs.StateReset)
				wantError(s, b.QP.PostRecv(verbs.RecvWR{}), syscall.EINVAL, "RESET")
				s.connect(a, b)
			}
		}},
		{name: "reuse after a failure", run: func(s *scene, a, b *peer) {
			a.refused(a.writeTo(verbs.RemoteBuffer{Key: foreignKey}), verbs.StatusRemoteAccess)
			a.moveTo(verbs.StateReset)
			b.moveTo(verbs.StateReset)
			s.connect(a, b)
			a.do(a.writeTo(b.MR.Remote(0, 8)))
		}},
		{name: "a drained send queue holds new work back", a: func(d verbs.DeviceInfo) bool { return !d.IWARP }, run: func(_ *scene, a, b *peer) {
			data := a.fill(0, 8)
			a.do(verbs.SendWR{Op: verbs.OpWrite})
			a.moveTo(verbs.StateSQD)
			if !*onKernel {
				a.hears(verbs.EventSQDrained, a.QP)
			}
			a.send(a.writeTo(b.MR.Remote(0, 8)))
			b.do(verbs.SendWR{Op: verbs.OpRead, Local: b.MR.SGE(100, 8), Remote: a.MR.Remote(0, 8)})
			b.holds(0, nil)
			a.idle()
			a.moveTo(verbs.StateRTS)
			a.completes(0, verbs.OpWrite)
			b.holds(0, data)
		}},
	}
}

// feed gives b a QP whose receives complete on cq. Each call of the result adds one completion there.
func feed(s *scene, a, b *peer, cq *verbs.CQ) (fed *peer, add func(id uint64, flags verbs.SendFlags)) {
	s.Helper()
	b = b.with(verbs.QPConfig{SendCQ: cq})
	s.connect(a, b)
	return b, func(id uint64, flags verbs.SendFlags) {
		s.Helper()
		b.receive(id, 0, 0)
		a.do(verbs.SendWR{Flags: flags})
	}
}

func completionQueues() []behaviour {
	return []behaviour{
		{name: "resizing a CQ keeps its completions", alone: true, manual: true, a: func(d verbs.DeviceInfo) bool { return d.ResizeCQ }, run: func(s *scene, a, b *peer) {
			b, add := feed(s, a, b, must(b.Device.CreateCQ(7))(s))
			added, read := uint64(0), uint64(0)
			for _, depth := range []int{100, 7, 31, 15} {
				for ; added < read+6; added++ {
					add(added, 0)
				}
				wantError(s, b.CQ.Resize(1), syscall.EINVAL)
				check(s, b.CQ.Resize(depth))
				if got := b.CQ.Depth(); got < depth || got > 2*depth {
					s.Fatalf("the depth is %d after asking for %d", got, depth)
				}
				for ; read < added-1; read++ {
					b.completes(read, verbs.OpRecv)
				}
			}
			b.completes(read, verbs.OpRecv)
		}},
		// An erdma device cannot know how far its CQ has been read.
		{name: "a CQ overflows", alone: true, manual: true, a: func(d verbs.DeviceInfo) bool { return d.Model != "erdma" }, run: func(s *scene, a, b *peer) {
			a = a.with(verbs.QPConfig{SendCQ: must(a.Device.CreateCQ(3))(s)})
			s.connect(a, b)
			a.send(emptyWrites(0, a.CQ.Depth()+1)...)
			a.hears(verbs.EventCQError, a.CQ)
			a.completesWrites(0, a.CQ.Depth())
			wantError(s, errOf(a.CQ.Next(s.ctx)), verbs.ErrOverrun)
		}},
		{name: "a solicited message wakes a waiter", manual: true, run: func(s *scene, a, b *peer) {
			b, add := feed(s, a, b, b.CQ)
			for id := range uint64(20) {
				done := make(chan error)
				go func() { done <- errOf(b.CQ.WaitSolicited(s.ctx, make([]verbs.Completion, 1))) }()
				time.Sleep(time.Duration(id) * 50 * time.Microsecond) // so that some waiters are asleep and some not
				add(id, verbs.Solicited)
				check(s, <-done)
			}
		}},
		{name: "timestamps", alone: true, manual: true, a: func(d verbs.DeviceInfo) bool { return d.Timestamps }, run: func(s *scene, a, b *peer) {
			b, add := feed(s, a, b, must(b.Device.CreateCQ(4, verbs.Timestamps))(s))
			const pause = 5 * time.Millisecond
			start := time.Now()
			add(1, 0)
			first := b.completes(1, verbs.OpRecv)
			time.Sleep(pause)
			add(2, 0)
			second := b.completes(2, verbs.OpRecv)
			if gap, most := second.Timestamp-first.Timestamp, time.Since(start); gap < pause*9/10 || gap > most+pause/10 {
				s.Errorf("the timestamps are %v apart, want %v to %v", gap, pause, most)
			}
			if wall := first.Time; (b.info.Model == "rxe" || !wall.IsZero()) && wall.Sub(start).Abs() > time.Since(start)+pause {
				s.Errorf("the wall clock says %v, for a test that began at %v", wall, start)
			}
		}},
	}
}

// share gives b a QP on a new SRQ, connected to a.
func share(s *scene, a, b *peer, depth int) (*peer, *verbs.SRQ) {
	s.Helper()
	srq := must(b.PD.CreateSRQ(verbs.SRQConfig{Depth: depth}))(s)
	b = b.with(verbs.QPConfig{SRQ: srq})
	s.connect(a, b)
	return b, srq
}

func stock(s *scene, srq *verbs.SRQ, first, n int) {
	s.Helper()
	for i := range n {
		check(s, srq.PostRecv(verbs.RecvWR{ID: uint64(first + i)}))
	}
}

func sharedQueues() []behaviour {
	return []behaviour{
		{name: "QPs share an SRQ", manual: true, b: hasSRQ, run: func(s *scene, a, b *peer) {
			b, srq := share(s, a, b, 3)
			a2, b2 := a.with(verbs.QPConfig{}), b.with(verbs.QPConfig{SRQ: srq})
			s.connect(a2, b2)
			wantError(s, b.QP.PostRecv(verbs.RecvWR{}), syscall.EINVAL, "SRQ")
			for i := range uint64(20) {
				data := a.fill(0, 5000+int(i))
				check(s, srq.PostRecv(verbs.RecvWR{ID: 2 * i, Local: b.MR.SGE(0, 6000)}, verbs.RecvWR{ID: 2*i + 1, Local: b.MR.SGE(9000, 6000)}))
				a2.do(verbs.SendWR{Local: a.MR.SGE(0, len(data))})
				b2.completes(2*i, verbs.OpRecv)
				a.do(verbs.SendWR{Local: a.MR.SGE(0, len(data))})
				b.completes(2*i+1, verbs.OpRecv)
				b.holds(0, data)
				b.holds(9000, data)
			}
			wantError(s, srq.PostRecv(make([]verbs.RecvWR, srq.Depth()+1)...), verbs.ErrQueueFull)
			stock(s, srq, 0, srq.Depth())
		}},
		{name: "an SRQ's limit", alone: true, manual: true, b: hasSRQ, run: func(s *scene, a, b *peer) {
			b, srq := share(s, a, b, 8)
			stock(s, srq, 0, 4)
			check(s, srq.SetLimit(3))
			a.do(verbs.SendWR{})
			b.completes(0, verbs.OpRecv)
			equal(s, "the limit with 3 receives left", must(srq.Limit())(s), 3)
			a.do(verbs.SendWR{})
			b.completes(1, verbs.OpRecv)
			b.hears(verbs.EventSRQLimit, srq)
			equal(s, "the limit after its event", must(srq.Limit())(s), 0)
		}},
		{name: "resizing an SRQ keeps its receives", alone: true, manual: true, b: hasSRQ, run: func(s *scene, a, b *peer) {
			b, srq := share(s, a, b, 7)
			stock(s, srq, 0, 5)
			if !b.info.ResizeSRQ {
				wantError(s, srq.Resize(40), errors.ErrUnsupported)
				return
			}
			wantError(s, srq.Resize(1), syscall.EINVAL)
			check(s, srq.Resize(40))
			stock(s, srq, 5, 35)
			for i := range uint64(40) {
				a.do(verbs.SendWR{})
				b.completes(i, verbs.OpRecv)
			}
		}},
		{name: "closing a QP frees the places of its unread receives", alone: true, manual: true, b: hasSRQ, run: func(s *scene, a, b *peer) {
			used, srq := share(s, a, b, 3)
			stock(s, srq, 0, srq.Depth())
			for range srq.Depth() {
				a.do(verbs.SendWR{})
			}
			check(s, used.QP.Close())
			must(b.CQ.Poll(make([]verbs.Completion, srq.Depth())))(s) // they may be there or not
			stock(s, srq, 0, srq.Depth())
		}},
		{name: "a failed QP leaves an SRQ's receives", alone: true, manual: true, b: hasSRQ, run: func(s *scene, a, b *peer) {
			b, srq := share(s, a, b, 4)
			stock(s, srq, 1, 1)
			b.moveTo(verbs.StateError)
			b.hears(verbs.EventLastWQE, b.QP)
			a, b = a.with(verbs.QPConfig{}), b.with(verbs.QPConfig{SRQ: srq})
			s.connect(a, b)
			a.do(verbs.SendWR{})
			b.completes(1, verbs.OpRecv)
		}},
	}
}
