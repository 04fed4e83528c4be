//go:build libibverbs && cgo && linux

package libibverbs

// #include "calls.h"
import "C"

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
)

type srq struct {
	*receiveQueue
	srq *C.struct_ibv_srq
	// size is what the device last granted.
	size C.struct_ibv_srq_attr
}

func (f *file) createSRQ(request abi.CreateSRQ) (abi.CreateSRQResp, error) {
	return f.createXSRQ(abi.CreateXSRQ{
		UserHandle: request.UserHandle, PDHandle: request.PDHandle, MaxWR: request.MaxWR, MaxSGE: request.MaxSGE,
	})
}

func (f *file) createXSRQ(request abi.CreateXSRQ) (abi.CreateSRQResp, error) {
	attr := C.struct_ibv_srq_init_attr_ex{
		attr:      C.struct_ibv_srq_attr{max_wr: C.uint32_t(request.MaxWR), max_sge: C.uint32_t(request.MaxSGE)},
		comp_mask: C.IBV_SRQ_INIT_ATTR_PD, pd: find[C.struct_ibv_pd](f, request.PDHandle),
	}
	if request.SRQType == abi.SRQXRC {
		attr.comp_mask |= C.IBV_SRQ_INIT_ATTR_TYPE | C.IBV_SRQ_INIT_ATTR_XRCD | C.IBV_SRQ_INIT_ATTR_CQ
		attr.srq_type, attr.xrcd = C.IBV_SRQT_XRC, find[C.struct_ibv_xrcd](f, request.XRCDHandle)
		attr.cq = find[cq](f, request.CQHandle).cq
	}
	created, errno := C.create_srq(&attr, C.uintptr_t(request.UserHandle))
	if created == nil {
		return abi.CreateSRQResp{}, refusal(errno)
	}
	var number C.uint32_t
	if request.SRQType == abi.SRQXRC {
		if err := status(C.ibv_get_srq_num(created, &number), nil); err != nil {
			C.ibv_destroy_srq(created)
			return abi.CreateSRQResp{}, err
		}
	}
	return abi.CreateSRQResp{SRQHandle: f.add(&srq{srq: created, size: attr.attr}), SRQN: uint32(number)}, nil
}

func (f *file) modifySRQ(request abi.ModifySRQ) error {
	q := find[srq](f, request.SRQHandle)
	attr := C.struct_ibv_srq_attr{max_wr: C.uint32_t(request.MaxWR), srq_limit: C.uint32_t(request.SRQLimit)}
	result, errno := C.ibv_modify_srq(q.srq, &attr, C.int(request.AttrMask))
	if result == 0 && request.AttrMask&abi.SRQMaxWR != 0 {
		q.size.max_wr = attr.max_wr
	}
	return status(result, errno)
}

func (f *file) querySRQ(request abi.HandleRequest) (abi.QuerySRQResp, error) {
	var attr C.struct_ibv_srq_attr
	result, errno := C.ibv_query_srq(find[srq](f, request.Handle).srq, &attr)
	return abi.QuerySRQResp{SRQLimit: uint32(attr.srq_limit)}, status(result, errno)
}

func (f *file) destroySRQ(request abi.HandleRequest) error {
	return destroy(f, request.Handle, func(q *srq) C.int { return C.ibv_destroy_srq(q.srq) })
}

func (f *file) CreateSRQ(
	spec provider.SRQSpec, create func(uint32, uint32, channel.DriverData) (abi.CreateSRQResp, error),
) (provider.SRQ, error) {
	made, err := create(spec.Depth, spec.SGEs, channel.DriverData{})
	if err != nil {
		return nil, err
	}
	q := find[srq](f, made.SRQHandle)
	depth, sges := q.Size()
	q.receiveQueue = f.newReceiveQueue(nil, q.srq, depth, sges)
	return q, nil
}

func (q *srq) Size() (depth, sges uint32) { return uint32(q.size.max_wr), uint32(q.size.max_sge) }

func (q *srq) Resize(modify func(channel.DriverData) error) error {
	err := modify(channel.DriverData{})
	if err == nil {
		q.resize(uint32(q.size.max_wr))
	}
	return err
}
