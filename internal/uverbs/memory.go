package uverbs

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/objects"
)

func allocPD(x *exchange, _ *abi.ResponseOnly, out *abi.HandleOnly) error {
	pd, err := x.AllocPD(&x.driver)
	if err == nil {
		out.Handle = pd.Handle()
	}
	return err
}

func regMR(x *exchange, in *abi.RegMR, out *abi.RegMRResp) error {
	memory := objects.Range{Addr: in.Start, IOVA: in.HCAVA, Length: in.Length}
	mr, err := x.RegisterMR(in.PDHandle, memory, ib.Access(in.AccessFlags))
	if err == nil {
		out.MRHandle, out.LKey, out.RKey = mr.Handle(), uint32(mr.Key()), uint32(mr.Key())
	}
	return err
}

func reregMR(x *exchange, in *abi.ReregMR, out *abi.ReregMRResp) error {
	const known = abi.ReregTranslation | abi.ReregPD | abi.ReregAccess
	if in.Flags == 0 || in.Flags&^known != 0 {
		return ib.Refuse(syscall.EINVAL, "the flags %#x name no change that exists", in.Flags)
	}
	mr, err := x.ReregisterMR(in.MRHandle, objects.MRChange{
		PD:     ifSet(in.Flags&abi.ReregPD, in.PDHandle),
		Range:  ifSet(in.Flags&abi.ReregTranslation, objects.Range{Addr: in.Start, IOVA: in.HCAVA, Length: in.Length}),
		Access: ifSet(in.Flags&abi.ReregAccess, ib.Access(in.AccessFlags)),
	})
	if err == nil {
		out.LKey, out.RKey = uint32(mr.Key()), uint32(mr.Key())
	}
	return err
}

func allocMW(x *exchange, in *abi.AllocMW, out *abi.AllocMWResp) error {
	mw, err := x.AllocMW(in.PDHandle, in.MWType)
	if err == nil {
		out.MWHandle, out.RKey = mw.Handle(), uint32(mw.Key())
	}
	return err
}
