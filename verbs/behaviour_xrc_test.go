package verbs_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/rxed-project/rxed/verbs"
)

func hasXRC(d verbs.DeviceInfo) bool { return slices.Contains(d.QPTypes, verbs.XRCRecv) }

// connectXRC connects a's initiator to a new target in the domain.
func connectXRC(s *scene, a *peer, xrcd *verbs.XRCD, tune ...func(*verbs.QPAttr)) *verbs.QP {
	s.Helper()
	target := must(xrcd.CreateQP())(s)
	check(s, target.Connect(a.QP.Endpoint(), tune...))
	check(s, a.QP.Connect(target.Endpoint(), tune...))
	return target
}

func (p *peer) xrcQueue(xrcd *verbs.XRCD) (*verbs.SRQ, verbs.Destination) {
	p.s.Helper()
	srq := must(p.PD.CreateSRQ(verbs.SRQConfig{XRCD: xrcd, CQ: p.CQ}))(p.s)
	return srq, verbs.Destination{SRQ: srq.Number()}
}

func domainFile(s *scene) *os.File {
	file := must(os.Create(filepath.Join(s.TempDir(), "xrcd")))(s)
	s.Cleanup(func() { check(s, file.Close()) })
	return file
}

func xrc() []behaviour {
	initiator := verbs.QPConfig{Type: verbs.XRCSend}
	return []behaviour{
		{name: "XRC reaches the SRQs of every opener", config: initiator, manual: true, run: func(s *scene, a, b *peer) {
			file := domainFile(s)
			xrcd := must(b.Device.OpenXRCD(file, os.O_CREATE))(s)
			target := connectXRC(s, a, xrcd)
			other := s.newPeer(b.info.Name, verbs.QPConfig{})
			for p, domain := range map[*peer]*verbs.XRCD{b: xrcd, other: must(other.Device.OpenXRCD(file, 0))(s)} {
				srq, to := p.xrcQueue(domain)
				data := a.fill(0, 9000)
				check(s, srq.PostRecv(verbs.RecvWR{ID: 7, Local: p.MR.SGE(0, 9000)}))
				a.do(verbs.SendWR{Op: verbs.OpSendImm, Local: a.MR.SGE(0, 9000), Imm: immediate, To: to})
				c := must(p.CQ.Next(s.ctx))(s)
				equal(s, "the completion", verbs.Completion{ID: c.ID, Op: c.Op, QPN: c.QPN, Length: c.Length, Imm: c.Imm},
					verbs.Completion{ID: 7, Op: verbs.OpRecvImm, QPN: target.Number(), Length: 9000, Imm: immediate})
				p.holds(0, data)
			}
		}},
		{name: "XRC one-sided work uses the SRQ's domain", config: initiator, manual: true, run: func(s *scene, a, b *peer) {
			xrcd := must(b.Device.OpenXRCD(nil, 0))(s)
			connectXRC(s, a, xrcd)
			_, to := b.xrcQueue(xrcd)
			data := a.fill(0, 9000)
			a.do(verbs.SendWR{Op: verbs.OpWrite, Local: a.MR.SGE(0, 9000), Remote: b.MR.Remote(8, 9000), To: to})
			a.do(verbs.SendWR{Op: verbs.OpRead, Local: a.MR.SGE(20_000, 9000), Remote: b.MR.Remote(8, 9000), To: to})
			a.holds(20_000, data)
			a.do(verbs.SendWR{Op: verbs.OpFetchAdd, Local: a.MR.SGE(0, 8), Remote: b.MR.Remote(0, 8), Value: 5, To: to})
			equal(s, "the sum", b.word(0), 5)
			write := a.writeTo(b.region(verbs.FullAccess, true).Remote(0, 8))
			write.To = to
			a.refused(write, verbs.StatusRemoteAccess)
		}},
		{name: "XRC refuses an SRQ of another domain", config: initiator, manual: true, run: func(s *scene, a, b *peer) {
			connectXRC(s, a, must(b.Device.OpenXRCD(nil, 0))(s))
			srq, to := b.xrcQueue(must(b.Device.OpenXRCD(nil, 0))(s))
			stock(s, srq, 0, 1)
			a.refused(verbs.SendWR{To: to}, verbs.StatusRemoteInvalid)
		}},
		{name: "an XRC target lives until its last handle closes", config: initiator, manual: true, run: func(s *scene, a, b *peer) {
			file := domainFile(s)
			xrcd := must(b.Device.OpenXRCD(file, os.O_CREATE))(s)
			target := connectXRC(s, a, xrcd)
			other := s.newPeer(b.info.Name, verbs.QPConfig{})
			shared := must(other.Device.OpenXRCD(file, 0))(s)
			opened, err := shared.OpenQP(target.Number())
			if outside() && b.info.Model == "mlx5" && errors.Is(err, errors.ErrUnsupported) {
				s.Skip("libmlx5 cannot close an opened QP")
			}
			check(s, err)
			_, to := other.xrcQueue(shared)
			check(s, target.Close())
			equal(s, "the state", must(opened.Query())(s).State, verbs.StateRTS)
			a.do(verbs.SendWR{Op: verbs.OpWrite, To: to})
			check(s, opened.Close())
			wantError(s, errOf(shared.OpenQP(target.Number())), syscall.EINVAL)
		}},
		{name: "XRC sends wait for a receive", config: initiator, manual: true, run: func(s *scene, a, b *peer) {
			xrcd := must(b.Device.OpenXRCD(nil, 0))(s)
			connectXRC(s, a, xrcd, func(attr *verbs.QPAttr) { attr.RNRRetries, attr.RNRWait = 1, time.Microsecond })
			_, to := b.xrcQueue(xrcd)
			a.refused(verbs.SendWR{To: to}, verbs.StatusRNRRetryExceeded)
		}},
		{name: "opening an XRC domain", config: initiator, alone: true, manual: true, run: func(s *scene, a, _ *peer) {
			file := domainFile(s)
			wantError(s, errOf(a.Device.OpenXRCD(file, 0)), syscall.EAGAIN)
			xrcd := must(a.Device.OpenXRCD(file, os.O_CREATE|os.O_EXCL))(s)
			wantError(s, errOf(a.Device.OpenXRCD(file, os.O_CREATE|os.O_EXCL)), syscall.EINVAL)
			srq, _ := a.xrcQueue(xrcd)
			wantError(s, xrcd.Close(), syscall.EBUSY, srq.String())
		}},
	}
}
