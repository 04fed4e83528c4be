package uverbs

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/objects"
)

func createSRQ(x *exchange, in *abi.CreateSRQ, out *abi.CreateSRQResp) error {
	return makeSRQ(x, objects.SRQRequest{User: in.UserHandle, PD: in.PDHandle, Depth: in.MaxWR, SGEs: in.MaxSGE}, out)
}

func createTypedSRQ(x *exchange, in *abi.CreateXSRQ, out *abi.CreateSRQResp) error {
	if in.SRQType > abi.SRQXRC {
		return x.Unsupported("SRQs of this type")
	}
	return makeSRQ(x, objects.SRQRequest{
		User: in.UserHandle, PD: in.PDHandle, Depth: in.MaxWR, SGEs: in.MaxSGE,
		XRC: in.SRQType == abi.SRQXRC, XRCD: in.XRCDHandle, CQ: in.CQHandle,
	}, out)
}

func makeSRQ(x *exchange, request objects.SRQRequest, out *abi.CreateSRQResp) error {
	srq, err := x.CreateSRQ(request, &x.driver)
	if err == nil {
		a := srq.Attributes()
		out.SRQHandle, out.MaxWR, out.MaxSGE, out.SRQN = srq.Handle(), a.Depth, a.SGEs, uint32(a.Number)
	}
	return err
}

func modifySRQ(x *exchange, in *abi.ModifySRQ, _ *none) error {
	srq, err := x.SRQ(in.SRQHandle)
	if err != nil {
		return err
	}
	return srq.Modify(objects.SRQChange{
		Depth: ifSet(in.AttrMask&abi.SRQMaxWR, in.MaxWR), Limit: ifSet(in.AttrMask&abi.SRQLimit, in.SRQLimit),
	}, &x.driver)
}

func querySRQ(x *exchange, in *abi.HandleRequest, out *abi.QuerySRQResp) error {
	srq, err := x.SRQ(in.Handle)
	if err == nil {
		a := srq.Attributes()
		out.MaxWR, out.MaxSGE, out.SRQLimit = a.Depth, a.SGEs, a.Limit
	}
	return err
}

func destroySRQ(x *exchange, in *abi.HandleRequest, out *abi.DestroyResp) (err error) {
	out.EventsReported, err = x.DestroySRQ(in.Handle)
	return err
}
