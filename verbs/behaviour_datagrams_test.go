package verbs_test

import (
	"net/netip"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

func datagrams() []behaviour {
	ud := verbs.QPConfig{Type: verbs.UD, QKey: 0x11223344}
	return []behaviour{
		{name: "UD send", config: ud, run: func(s *scene, a, b *peer) {
			for _, n := range []int{0, 1, 1023, a.QP.Endpoint().MTU} {
				data := a.fill(0, n)
				b.receive(1, 0, verbs.GRHSize+n)
				a.do(verbs.SendWR{Local: a.MR.SGE(0, n)})
				c := b.completes(1, verbs.OpRecv)
				equal(s, "the length", c.Length, verbs.GRHSize+n)
				equal(s, "the source QP", c.SrcQP, a.QP.Number())
				equal(s, "GRH", c.GRH, true)
				b.holds(verbs.GRHSize, data)
			}
		}},
		{name: "UD inline send with immediate", config: ud, run: func(s *scene, a, b *peer) {
			data := pattern(1, 64)
			b.receive(1, 0, 200)
			a.do(verbs.SendWR{Op: verbs.OpSendImm, Inline: data, Imm: immediate})
			equal(s, "the immediate", b.completes(1, verbs.OpRecvImm).Imm, immediate)
			b.holds(verbs.GRHSize, data)
		}},
		{name: "UD reply, over each IP version", config: ud, run: func(s *scene, a, b *peer) {
			for _, gid := range must(b.Device.Port())(s).GIDs {
				if gid != b.QP.Endpoint().GID && gid != netip.IPv6Loopback() {
					continue
				}
				to := a.To
				to.AH = must(a.PD.CreateAH(verbs.Address{GID: gid, LID: b.QP.Endpoint().LID, TrafficClass: 0x20}))(s)
				b.receive(1, 0, 100)
				a.do(verbs.SendWR{To: to})
				c := b.completes(1, verbs.OpRecv)
				back := c.Sender(b.MR.Bytes())
				back.FlowLabel = 0
				equal(s, "the sender", back, verbs.Address{GID: gid, LID: a.QP.Endpoint().LID, Source: gid, TrafficClass: 0x20})
				a.receive(2, 0, 100)
				b.do(verbs.SendWR{To: verbs.Destination{AH: must(b.PD.CreateAH(back))(s), QPN: c.SrcQP, QKey: ud.QKey}})
				a.completes(2, verbs.OpRecv)
			}
		}},
		{name: "UD drops a wrong Q_Key", config: ud, run: func(s *scene, a, b *peer) {
			wrong := a.To
			wrong.QKey++
			b.receive(1, 0, 100)
			a.do(verbs.SendWR{Op: verbs.OpSendImm, Imm: 1, To: wrong})
			a.do(verbs.SendWR{Op: verbs.OpSendImm, Imm: 2})
			equal(s, "the datagram received", b.completes(1, verbs.OpRecvImm).Imm, 2)
			check(s, b.QP.Modify(func(attr *verbs.QPAttr) { attr.QKey = wrong.QKey }))
			b.receive(2, 0, 100)
			a.do(verbs.SendWR{To: wrong})
			b.completes(2, verbs.OpRecv)
		}},
		{name: "UD on an SRQ", config: ud, manual: true, b: hasSRQ, run: func(s *scene, a, b *peer) {
			config := ud
			config.SRQ = must(b.PD.CreateSRQ(verbs.SRQConfig{}))(s)
			b = b.with(config)
			s.connect(a, b)
			check(s, config.SRQ.PostRecv(verbs.RecvWR{ID: 1, Local: b.MR.SGE(0, 100)}))
			a.do(verbs.SendWR{Inline: []byte("shared")})
			b.completes(1, verbs.OpRecv)
			b.holds(verbs.GRHSize, []byte("shared"))
		}},
		{name: "local length: a datagram beyond the MTU", config: ud, alone: true, run: func(_ *scene, a, _ *peer) {
			a.refused(verbs.SendWR{Local: a.MR.SGE(0, a.QP.Endpoint().MTU+1)}, orOnKernel(verbs.StatusLocalLength, verbs.StatusSuccess))
		}},
		{name: "local length: no room for a datagram's header", config: ud, notOnKernel: true, run: func(_ *scene, a, b *peer) {
			b.receive(1, 0, 100)
			a.do(verbs.SendWR{Local: a.MR.SGE(0, 100)})
			b.fails(1, verbs.StatusLocalLength)
		}},
		{name: "UD takes only sends", config: ud, alone: true, run: func(s *scene, a, _ *peer) {
			wantError(s, a.QP.PostSend(verbs.SendWR{Op: verbs.OpWrite, To: a.To}), syscall.EINVAL, "UD QP cannot")
			wantError(s, a.QP.PostSend(verbs.SendWR{}), syscall.EINVAL, "address handle")
		}},
		{name: "multicast", config: ud, notOnKernel: true, run: func(s *scene, a, b *peer) {
			group := netip.MustParseAddr("239.1.2.3")
			other := s.newPeer(b.info.Name, ud)
			to := verbs.Destination{AH: must(a.PD.CreateAH(verbs.Address{GID: group}))(s), QPN: verbs.MulticastQPN, QKey: ud.QKey}
			members := []*peer{b, other}
			for _, member := range members {
				check(s, member.QP.Join(group))
				member.receive(1, 0, 100)
				member.receive(2, 0, 100)
			}
			a.do(verbs.SendWR{Inline: []byte("all"), To: to})
			for _, member := range members {
				member.completes(1, verbs.OpRecv)
				member.holds(verbs.GRHSize, []byte("all"))
			}
			check(s, b.QP.Leave(group))
			a.do(verbs.SendWR{To: to})
			other.completes(2, verbs.OpRecv)
			check(s, other.QP.Close())
		}},
	}
}

func TestInfiniBandNeedsOnlyLIDs(t *testing.T) {
	fabric := verbstest.NewFabric(t, "mlx4,mode=infiniband", "mlx4,mode=infiniband")
	s := &scene{T: t, ctx: patience(t), fabric: fabric}
	a, b := s.newPeer("mlx4_0", verbs.QPConfig{}), s.newPeer("mlx4_1", verbs.QPConfig{})
	s.connect(a, b, func(attr *verbs.QPAttr) { attr.Address = verbs.Address{LID: attr.Address.LID} })
	data := a.fill(0, 8)
	a.do(a.writeTo(b.MR.Remote(0, 8)))
	b.holds(0, data)

	a, b = a.with(verbs.QPConfig{Type: verbs.UD}), b.with(verbs.QPConfig{Type: verbs.UD})
	b.receive(1, 0, 100)
	a.do(verbs.SendWR{To: verbs.Destination{AH: must(a.PD.CreateAH(verbs.Address{LID: b.QP.Endpoint().LID}))(t), QPN: b.QP.Number()}})
	c := b.completes(1, verbs.OpRecv)
	equal(t, "GRH", c.GRH, false)
	equal(t, "the sender", c.Sender(b.MR.Bytes()), verbs.Address{LID: must(a.Device.Port())(t).LID})
}
