package nldev

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/cm/sockaddr"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/objects"
)

// maxSRQUsers is more QPs than the rdma command prints for an SRQ.
const maxSRQUsers = 48

// resourceKind is how the objects of one kind are found and named.
type resourceKind struct {
	// table holds an entry for each resource, and id names it.
	table, entry, id uint16
	hasPort          bool
	slots            func(Process) int
	// at returns what is in a slot, if it is on the device.
	at func(p Process, slot int, d *device.Device) (resource, bool)
}

func resourceKindOf(command abi.NldevCommand) (*resourceKind, bool) {
	switch command {
	case abi.NldevResQPGet:
		kind := verbsKind(abi.NldevAttrResQP, abi.NldevAttrResQPEntry, abi.NldevAttrResLQPN, (*objects.Client).QPs, qp)
		kind.hasPort = true
		return kind, true
	case abi.NldevResCQGet:
		return verbsKind(abi.NldevAttrResCQ, abi.NldevAttrResCQEntry, abi.NldevAttrResCQN,
			(*objects.Client).CQs, cq), true
	case abi.NldevResMRGet:
		return verbsKind(abi.NldevAttrResMR, abi.NldevAttrResMREntry, abi.NldevAttrResMRN,
			(*objects.Client).MRs, mr), true
	case abi.NldevResPDGet:
		return verbsKind(abi.NldevAttrResPD, abi.NldevAttrResPDEntry, abi.NldevAttrResPDN,
			(*objects.Client).PDs, pd), true
	case abi.NldevResSRQGet:
		return verbsKind(abi.NldevAttrResSRQ, abi.NldevAttrResSRQEntry, abi.NldevAttrResSRQN,
			(*objects.Client).SRQs, srq), true
	case abi.NldevResCtxGet:
		return &resourceKind{
			table: abi.NldevAttrResCtx, entry: abi.NldevAttrResCtxEntry, id: abi.NldevAttrResCtxn,
			slots: func(p Process) int { return len(p.Objects().Contexts()) }, at: contextAt,
		}, true
	case abi.NldevResCMIDGet:
		return &resourceKind{
			table: abi.NldevAttrResCMID, entry: abi.NldevAttrResCMIDEntry, id: abi.NldevAttrResCMIDN, hasPort: true,
			slots: func(p Process) int { return p.IDs().Slots() }, at: idAt,
		}, true
	}
	return nil, false
}

// verbsObject is an object that has a handle, or nil.
type verbsObject interface {
	comparable
	Context() *objects.Context
}

func verbsKind[T verbsObject](
	table, entry, id uint16, slots func(*objects.Client) []T, describe func(T) resource,
) *resourceKind {
	return &resourceKind{
		table: table, entry: entry, id: id,
		slots: func(p Process) int { return len(slots(p.Objects())) },
		at: func(p Process, slot int, d *device.Device) (resource, bool) {
			var none T
			if object := slots(p.Objects())[slot]; object != none && object.Context().Device == d {
				return describe(object), true
			}
			return resource{}, false
		},
	}
}

func qp(qp *objects.QP) resource {
	return resource{id: uint32(qp.Number()), port: qp.PortNumber(), fields: func(e *encoder) {
		a, t := qp.Attributes(), qp.Type()
		if t == ib.RC || t == ib.UC {
			e.Uint32(abi.NldevAttrResRQPN, uint32(a.DestQPN))
			e.Uint32(abi.NldevAttrResRQPSN, uint32(a.ReceivePSN))
		}
		if t == ib.RC || t == ib.UC || t == ib.XRCInitiator || t == ib.XRCTarget {
			e.Uint8(abi.NldevAttrResPathMigState, uint8(a.Migration))
		}
		e.Uint32(abi.NldevAttrResSQPSN, uint32(a.SendPSN))
		e.Uint8(abi.NldevAttrResType, uint8(t.InABI()))
		e.Uint8(abi.NldevAttrResState, uint8(a.State))
		if pd := qp.PD(); pd != nil {
			e.Uint32(abi.NldevAttrResPDN, pd.Serial())
		}
	}}
}

func cq(cq *objects.CQ) resource {
	return resource{id: cq.Serial(), fields: func(e *encoder) {
		e.Uint32(abi.NldevAttrResCQE, cq.Depth())
		e.Uint64(abi.NldevAttrResUsecnt, uint64(cq.Users()))
		e.Uint32(abi.NldevAttrResCtxn, cq.Context().Serial)
	}}
}

func mr(mr *objects.MR) resource {
	return resource{id: mr.Serial(), fields: func(e *encoder) {
		e.Uint32(abi.NldevAttrResRKey, uint32(mr.Key()))
		e.Uint32(abi.NldevAttrResLKey, uint32(mr.Key()))
		e.Uint64(abi.NldevAttrResIOVA, mr.Range().IOVA)
		e.Uint64(abi.NldevAttrResMRLen, mr.Range().Length)
		e.Uint32(abi.NldevAttrResPDN, mr.PD().Serial())
	}}
}

func pd(pd *objects.PD) resource {
	return resource{id: pd.Serial(), fields: func(e *encoder) {
		e.Uint64(abi.NldevAttrResUsecnt, uint64(pd.Users()))
		e.Uint32(abi.NldevAttrResCtxn, pd.Context().Serial)
	}}
}

func srq(srq *objects.SRQ) resource {
	const basic, xrc = 0, 1
	return resource{id: srq.Serial(), fields: func(e *encoder) {
		if cq := srq.CQ(); cq != nil {
			e.Uint8(abi.NldevAttrResType, xrc)
			e.Uint32(abi.NldevAttrResCQN, cq.Serial())
		} else {
			e.Uint8(abi.NldevAttrResType, basic)
		}
		e.Uint32(abi.NldevAttrResPDN, srq.PD().Serial())
		nest(e, abi.NldevAttrResQP, func(e *encoder) {
			for _, qpn := range srq.OldestQPs(maxSRQUsers) {
				nest(e, abi.NldevAttrResQPEntry, func(e *encoder) { e.Uint32(abi.NldevAttrResLQPN, uint32(qpn)) })
			}
		})
	}}
}

func contextAt(p Process, slot int, d *device.Device) (resource, bool) {
	context := p.Objects().Contexts()[slot]
	return resource{id: context.Serial, fields: func(*encoder) {}}, context.Device == d
}

func idAt(p Process, slot int, d *device.Device) (resource, bool) {
	id, ok := p.IDs().At(slot, d)
	if !ok {
		return resource{}, false
	}
	return resource{id: id.Serial, port: id.Port, fields: func(e *encoder) {
		if id.QPN != 0 {
			e.Uint32(abi.NldevAttrResLQPN, uint32(id.QPN))
			e.Uint8(abi.NldevAttrResType, uint8(id.QPType))
		}
		e.Uint32(abi.NldevAttrResPS, uint32(id.Space))
		e.Uint8(abi.NldevAttrResState, uint8(id.State))
		putAddress(e, abi.NldevAttrResSrcAddr, id.Local)
		putAddress(e, abi.NldevAttrResDstAddr, id.Remote)
	}}, true
}

func putAddress(e *encoder, attr uint16, addr sockaddr.Addr) {
	if addr.Family != 0 {
		raw := addr.Encode()
		e.Bytes(attr, raw[:])
	}
}
