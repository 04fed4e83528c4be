package objects

import (
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// This file has the notes of --strict about what works here and may not on Linux.

func (c *Context) noteRisk(qpn roce.QPN, reason ib.Reason) {
	if c.Owner.Strict() {
		c.report(ib.SeverityNote, qpn, reason)
	}
}

func (c *Context) noteCQDepth(depth uint32) {
	if limit := c.Profile.LinuxMaxCQDepth; limit != 0 && depth > limit {
		c.noteRisk(0, ib.Because("a CQ of %d entries is deeper than the %d that Linux's driver allows", depth, limit).
			Hint("Take max_cqe from ibv_query_device on the real device, or use several CQs.").WithID(ib.IDBeyondLinux))
	}
}

func (qp *QP) noteQKey(key roce.QKey) {
	const controlled = 1 << 31
	if key&controlled != 0 {
		qp.context.noteRisk(qp.Number(),
			ib.Because("the Q_Key %#x has its top bit set, for which Linux wants CAP_NET_RAW", key).
				Hint("Use a Q_Key below 0x80000000.").WithID(ib.IDNeedsPrivilege))
	}
}

func (c *Context) noteGroup(qpn roce.QPN, lid uint16, members int) {
	const firstMulticastLID, permissiveLID = 0xc000, 0xffff
	if c.Profile.InfiniBand && (lid < firstMulticastLID || lid == permissiveLID) {
		c.noteRisk(qpn, ib.Because("%#x is not a multicast LID, which Linux refuses on an InfiniBand port", lid).
			Hint("Pass the group's LID, from 0xc000 to 0xfffe, to ibv_attach_mcast.").WithID(ib.IDBeyondLinux))
	}
	if limit := c.Profile.LinuxMaxGroupMembers; limit != 0 && members > limit {
		c.noteRisk(qpn, ib.Because("%d QPs are attached to one group, and Linux's driver allows %d", members, limit).
			Hint("Take max_mcast_qp_attach from ibv_query_device on the real device.").WithID(ib.IDBeyondLinux))
	}
}
