package uverbs

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
)

func createAH(x *exchange, in *abi.CreateAH, out *abi.HandleOnly) error {
	a, grh := &in.Attr, &in.Attr.GRH
	address := addressOf(&abi.QPDest{
		DGID: grh.DGID, FlowLabel: grh.FlowLabel, SGIDIndex: grh.SGIDIndex, HopLimit: grh.HopLimit,
		TrafficClass: grh.TrafficClass, DLID: a.DLID, SL: a.SL, SrcPathBits: a.SrcPathBits,
		StaticRate: a.StaticRate, IsGlobal: a.IsGlobal, PortNum: a.PortNum,
	})
	ah, err := x.CreateAH(in.PDHandle, address, &x.driver)
	if err == nil {
		out.Handle = ah.Handle()
	}
	return err
}

func attachMulticast(x *exchange, in *abi.Multicast, _ *none) error {
	return x.AttachMulticast(in.QPHandle, ib.GID(in.GID), in.MLID)
}

func detachMulticast(x *exchange, in *abi.Multicast, _ *none) error {
	return x.DetachMulticast(in.QPHandle, ib.GID(in.GID))
}

func addressOf(d *abi.QPDest) ib.Address {
	a := ib.Address{LID: d.DLID, SL: d.SL, PathBits: d.SrcPathBits, Rate: d.StaticRate, Port: d.PortNum}
	if d.IsGlobal != 0 {
		a.Global, a.GID, a.GIDIndex = true, ib.GID(d.DGID), d.SGIDIndex
		a.FlowLabel, a.HopLimit, a.TrafficClass = d.FlowLabel, d.HopLimit, d.TrafficClass
	}
	return a
}

func destOf(a *ib.Address) abi.QPDest {
	d := abi.QPDest{DLID: a.LID, SL: a.SL, SrcPathBits: a.PathBits, StaticRate: a.Rate, PortNum: a.Port}
	if a.Global {
		d.IsGlobal, d.DGID, d.SGIDIndex = 1, a.GID.As16(), a.GIDIndex
		d.FlowLabel, d.HopLimit, d.TrafficClass = a.FlowLabel, a.HopLimit, a.TrafficClass
	}
	return d
}
