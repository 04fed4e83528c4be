package uverbs

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/objects"
	"github.com/rxed-project/rxed/wire/roce"
)

func createQP(x *exchange, in *abi.CreateQP, out *abi.CreateQPResp) error {
	return makeQP(x, requestOf(&in.QPInit), out)
}

func createQPExtended(x *exchange, in *abi.ExCreateQP, out *abi.ExCreateQPResp) error {
	if in.CompMask != 0 || in.CreateFlags&^abi.QPBlockOwnMulticast != 0 {
		return x.Unsupported("QPs with these creation flags, or with indirection tables")
	}
	request := requestOf(&in.QPInit)
	request.BlockOwnMulticast = in.CreateFlags != 0
	out.ResponseLength = responseLength[abi.ExCreateQPResp](x)
	return makeQP(x, request, &out.Base)
}

func requestOf(in *abi.QPInit) objects.QPRequest {
	return objects.QPRequest{
		User: in.UserHandle, Type: ib.QPType(in.QPType), Domain: in.PDHandle, SignalAll: in.SQSigAll != 0,
		SendCQ: in.SendCQHandle, ReceiveCQ: in.RecvCQHandle, SRQ: ifSet(uint32(in.IsSRQ), in.SRQHandle),
		Capacities: ib.Capacities{
			SendDepth: in.MaxSendWR, ReceiveDepth: in.MaxRecvWR,
			SendSGEs: in.MaxSendSGE, ReceiveSGEs: in.MaxRecvSGE, Inline: in.MaxInlineData,
		},
	}
}

func makeQP(x *exchange, request objects.QPRequest, out *abi.CreateQPResp) error {
	qp, err := x.CreateQP(request, &x.driver)
	if err == nil {
		*out = describeNewQP(qp)
	}
	return err
}

func describeNewQP(qp *objects.QP) abi.CreateQPResp {
	caps := qp.Capacities()
	return abi.CreateQPResp{
		QPHandle: qp.Handle(), QPN: uint32(qp.KnownNumber()), MaxInlineData: caps.Inline,
		MaxSendWR: caps.SendDepth, MaxRecvWR: caps.ReceiveDepth, MaxSendSGE: caps.SendSGEs,
		MaxRecvSGE: caps.ReceiveSGEs,
	}
}

func modifyQPExtended(x *exchange, in *abi.ExModifyQP, out *abi.ExModifyQPResp) error {
	out.ResponseLength = responseLength[abi.ExModifyQPResp](x)
	return modifyQP(x, &in.Base, nil)
}

func modifyQP(x *exchange, in *abi.ModifyQP, _ *none) error {
	qp, err := x.QP(in.QPHandle)
	if err != nil {
		return err
	}
	err = qp.Modify(objects.QPChange{
		Mask: ib.AttrMask(in.AttrMask), CurrentState: ib.QPState(in.CurQPState), Port: in.PortNum,
		PKeyIndex: in.PKeyIndex, Migration: objects.MigrationState(in.PathMigState),
		Attributes: ib.Attributes{
			State: ib.QPState(in.QPState), NotifyDrained: in.EnSQDAsyncNotify != 0, Access: ib.Access(in.QPAccessFlags),
			QKey: roce.QKey(in.QKey), Address: addressOf(&in.Dest), PathMTU: ib.MTU(in.PathMTU),
			DestQPN: roce.QPN(in.DestQPNum), ReceivePSN: roce.PSN(in.RQPSN), SendPSN: roce.PSN(in.SQPSN),
			Timeout: in.Timeout, RetryCount: in.RetryCnt, RNRRetry: in.RNRRetry, MinRNRTimer: in.MinRNRTimer,
			MaxReads: in.MaxRdAtomic, MaxDestReads: in.MaxDestRdAtomic,
		},
	})
	if err == nil {
		qp.AnnotateChange(&x.driver)
	}
	return err
}

func queryQP(x *exchange, in *abi.QueryQP, out *abi.QueryQPResp) error {
	qp, err := x.QP(in.QPHandle)
	if err != nil {
		return err
	}
	a, caps := qp.Attributes(), qp.Capacities()
	*out = abi.QueryQPResp{
		QPState: uint8(a.State), CurQPState: uint8(a.State), PortNum: a.Port,
		Dest: destOf(&a.Address), PathMTU: uint8(a.PathMTU), PathMigState: uint8(a.Migration),
		QKey: uint32(a.QKey), RQPSN: uint32(a.ReceivePSN), SQPSN: uint32(a.SendPSN), DestQPNum: uint32(a.DestQPN),
		QPAccessFlags: uint32(a.Access), MaxRdAtomic: a.MaxReads, MaxDestRdAtomic: a.MaxDestReads,
		MinRNRTimer: a.MinRNRTimer, Timeout: a.Timeout, RetryCnt: a.RetryCount, RNRRetry: a.RNRRetry,
		MaxSendWR: caps.SendDepth, MaxRecvWR: caps.ReceiveDepth,
		MaxSendSGE: caps.SendSGEs, MaxRecvSGE: caps.ReceiveSGEs, MaxInlineData: caps.Inline,
	}
	if a.Draining {
		out.SQDraining = 1
	}
	if a.SignalAll {
		out.SQSigAll = 1
	}
	return nil
}

func destroyQP(x *exchange, in *abi.HandleRequest, out *abi.DestroyResp) (err error) {
	out.EventsReported, err = x.DestroyQP(in.Handle)
	return err
}

// postSend with no work requests is Soft-RoCE's doorbell.
func postSend(x *exchange, in *abi.PostSend, _ *abi.PostSendResp) error {
	qp, err := x.QP(in.QPHandle)
	switch {
	case err != nil:
		return err
	case in.WRCount != 0:
		return x.Unsupported("way to post requests but through its rings")
	}
	return qp.RingDoorbell()
}
