package verbs_test

import (
	"syscall"

	"github.com/rxed-project/rxed/verbs"
)

func isMlx4(d verbs.DeviceInfo) bool { return d.Model == "mlx4" }

// commands holds what the devices answer to unusual requests.
func commands() []behaviour {
	return []behaviour{
		{name: "a query gives the present PSNs", run: func(s *scene, a, b *peer) {
			first := must(a.QP.Query())(s)
			const packets = 3
			a.do(verbs.SendWR{Op: verbs.OpWrite, Local: a.MR.SGE(0, packets*first.MTU), Remote: b.MR.Remote(0, packets*first.MTU)})
			equal(s, "the send PSN", must(a.QP.Query())(s).SendPSN, first.SendPSN.Add(packets))
			equal(s, "the receive PSN", must(b.QP.Query())(s).RecvPSN, first.SendPSN.Add(packets))
		}},
		{name: "mlx4 takes a read depth of 0 as 1", a: isMlx4, b: isMlx4,
			tune: func(attr *verbs.QPAttr) { attr.MaxReads, attr.MaxDestReads = 0, 0 },
			run: func(s *scene, a, b *peer) {
				data := b.fill(0, 8)
				a.do(verbs.SendWR{Op: verbs.OpRead, Local: a.MR.SGE(0, 8), Remote: b.MR.Remote(0, 8)})
				a.holds(0, data)
				equal(s, "the depth", must(a.QP.Query())(s).MaxReads, 1)
			}},
		{name: "mlx4 recovers from a failed datagram", config: verbs.QPConfig{Type: verbs.UD}, a: isMlx4, run: func(s *scene, a, b *peer) {
			a.send(verbs.SendWR{Local: verbs.SGE{Addr: a.MR.SGE(0, 8).Addr, Length: 8, Key: foreignKey}})
			c := a.next()
			equal(s, "the status", c.Status, verbs.StatusLocalProtection)
			equal(s, "whether it has a vendor's code", c.VendorError != 0, true)
			equal(s, "the state", must(a.QP.Query())(s).State, verbs.StateSQE)
			a.moveTo(verbs.StateRTS)
			b.receive(1, 0, 100)
			a.do(verbs.SendWR{})
			b.completes(1, verbs.OpRecv)
		}},
		{name: "mlx4 issues more reads than it answers", a: isMlx4, alone: true, manual: true, run: func(s *scene, a, b *peer) {
			check(s, a.QP.Connect(b.QP.Endpoint(), func(attr *verbs.QPAttr) { attr.MaxReads, attr.MaxDestReads = 128, 16 }))
			err := b.QP.Connect(a.QP.Endpoint(), func(attr *verbs.QPAttr) { attr.MaxDestReads = 17 })
			wantError(s, err, syscall.EINVAL)
		}},
	}
}
