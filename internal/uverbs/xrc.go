package uverbs

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/objects"
	"github.com/rxed-project/rxed/wire/roce"
)

func openXRCD(x *exchange, in *abi.OpenXRCD, out *abi.HandleOnly) error {
	file, err := x.descriptor(in.FD)
	if err != nil {
		return err
	}
	xrcd, err := x.OpenXRCD(objects.XRCDRequest{
		File: file, Create: in.OFlags&abi.OpenCreate != 0, Exclusive: in.OFlags&abi.OpenExclusive != 0,
	})
	if err == nil {
		out.Handle = xrcd.Handle()
	}
	return err
}

func openQP(x *exchange, in *abi.OpenQP, out *abi.CreateQPResp) error {
	qp, err := x.OpenQP(in.PDHandle, ib.QPType(in.QPType), roce.QPN(in.QPN), in.UserHandle)
	if err == nil {
		*out = describeNewQP(qp)
	}
	return err
}
