package uverbs

import (
	"syscall"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/objects"
)

func createChannel(x *exchange, _ *abi.ResponseOnly, _ *abi.CreateCompChannelResp) (err error) {
	x.call.Made, err = x.CreateChannel()
	return err
}

func createCQ(x *exchange, in *abi.CreateCQ, out *abi.CreateCQResp) error {
	return makeCQ(x, objects.CQRequest{User: in.UserHandle, Depth: in.CQE, Vector: int32(in.CompVector)},
		in.CompChannel, out)
}

func createCQExtended(x *exchange, in *abi.ExCreateCQ, out *abi.ExCreateCQResp) error {
	switch {
	case in.CompMask != 0 || in.Reserved != 0:
		return ib.Refuse(syscall.EINVAL, "comp_mask must be 0")
	case in.Flags&^(abi.CQTimestamps|abi.CQIgnoreOverrun) != 0:
		return x.Unsupported("CQs with these flags")
	}
	out.ResponseLength = responseLength[abi.ExCreateCQResp](x)
	request := objects.CQRequest{
		User: in.UserHandle, Depth: in.CQE, Vector: int32(in.CompVector), Extended: true,
		Timestamps: in.Flags&abi.CQTimestamps != 0, IgnoreOverrun: in.Flags&abi.CQIgnoreOverrun != 0,
	}
	return makeCQ(x, request, in.CompChannel, &out.Base)
}

func makeCQ(x *exchange, request objects.CQRequest, channel int32, out *abi.CreateCQResp) (err error) {
	// Any negative number means no channel.
	if request.Channel, err = x.descriptor(max(channel, -1)); err != nil {
		return err
	}
	cq, err := x.CreateCQ(request, &x.driver)
	if err == nil {
		out.CQHandle, out.CQE = cq.Handle(), cq.Depth()
	}
	return err
}

func resizeCQ(x *exchange, in *abi.ResizeCQ, out *abi.ResizeCQResp) error {
	cq, err := x.ResizeCQ(in.CQHandle, in.CQE, &x.driver)
	if err == nil {
		out.CQE = cq.Depth()
	}
	return err
}

func modifyCQ(x *exchange, in *abi.ExModifyCQ, _ *none) error {
	switch {
	case in.AttrMask == 0 || in.Reserved != 0:
		return ib.Refuse(syscall.EINVAL, "attr_mask must be IBV_CQ_ATTR_MODERATE")
	case in.AttrMask != abi.CQModerate:
		return x.Unsupported("CQ attributes but moderation")
	}
	period := time.Duration(in.CQPeriod) * time.Microsecond
	return x.ModerateCQ(in.CQHandle, int(in.CQCount), period)
}

func armCQ(x *exchange, in *abi.ReqNotifyCQ, _ *none) error {
	return x.ArmCQ(in.CQHandle, in.SolicitedOnly != 0)
}

func destroyCQ(x *exchange, in *abi.HandleRequest, out *abi.DestroyCQResp) (err error) {
	out.CompEventsReported, out.AsyncEventsReported, err = x.DestroyCQ(in.Handle)
	return err
}
