//go:build libibverbs && cgo && linux

package libibverbs

// #include "calls.h"
import "C"

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
)

// qp has no queues if it is an XRC target.
type qp struct {
	qp         *C.struct_ibv_qp
	capacities ib.Capacities
	state      ib.QPState
	// extended says that the QP has the ibv_wr calls. Asked of another, ibv_qp_to_qp_ex may read beyond it.
	extended bool
	sends    *sendQueue
	// receives is nil without a receive queue, and sharedCQ without an SRQ.
	receives *receiveQueue
	sharedCQ *cq
}

func qpAttr(kind ib.QPType, pd *C.struct_ibv_pd, sizes ib.Capacities, sendOps C.uint64_t) C.struct_ibv_qp_init_attr_ex {
	attr := C.struct_ibv_qp_init_attr_ex{
		qp_type: uint32(kind), comp_mask: C.IBV_QP_INIT_ATTR_PD, pd: pd,
		cap: C.struct_ibv_qp_cap{
			max_send_wr: C.uint32_t(sizes.SendDepth), max_recv_wr: C.uint32_t(sizes.ReceiveDepth),
			max_send_sge: C.uint32_t(sizes.SendSGEs), max_recv_sge: C.uint32_t(sizes.ReceiveSGEs),
			max_inline_data: C.uint32_t(sizes.Inline),
		},
	}
	if kind == ib.RC && sendOps != 0 {
		attr.comp_mask |= C.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
		attr.send_ops_flags = sendOps
	}
	return attr
}

func (f *file) createQP(request abi.CreateQP) (abi.CreateQPResp, error) {
	kind, q := ib.QPType(request.QPType), new(qp)
	attr := qpAttr(kind, find[C.struct_ibv_pd](f, request.PDHandle), ib.Capacities{
		SendDepth: request.MaxSendWR, ReceiveDepth: request.MaxRecvWR, SendSGEs: request.MaxSendSGE,
		ReceiveSGEs: request.MaxRecvSGE, Inline: request.MaxInlineData,
	}, f.features.sendOps)
	if kind == ib.XRCTarget {
		attr.comp_mask, attr.xrcd = C.IBV_QP_INIT_ATTR_XRCD, find[C.struct_ibv_xrcd](f, request.PDHandle)
	} else {
		attr.send_cq = find[cq](f, request.SendCQHandle).cq
	}
	receiveCQ := find[cq](f, request.RecvCQHandle)
	if receiveCQ != nil {
		attr.recv_cq = receiveCQ.cq
	}
	if request.IsSRQ != 0 {
		attr.srq, q.sharedCQ = find[srq](f, request.SRQHandle).srq, receiveCQ
	}
	q.extended = attr.comp_mask&C.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS != 0
	created, errno := C.create_qp(f.context, &attr, C.uintptr_t(request.UserHandle))
	q.capacities = ib.Capacities{
		SendDepth: uint32(attr.cap.max_send_wr), ReceiveDepth: uint32(attr.cap.max_recv_wr),
		SendSGEs: uint32(attr.cap.max_send_sge), ReceiveSGEs: uint32(attr.cap.max_recv_sge),
		Inline: uint32(attr.cap.max_inline_data),
	}
	return f.addQP(q, created, errno)
}

func (f *file) openQP(request abi.OpenQP) (abi.CreateQPResp, error) {
	// When it closes such a handle, that provider frees a doorbell record that it never made.
	if f.features.Model == "mlx5" {
		return abi.CreateQPResp{}, channel.Refuse(syscall.EOPNOTSUPP, "libmlx5 would crash when the opened QP is closed")
	}
	opened, errno := C.open_qp(find[C.struct_ibv_xrcd](f, request.PDHandle), C.uint32_t(request.QPN),
		C.uintptr_t(request.UserHandle))
	return f.addQP(new(qp), opened, errno)
}

func (f *file) addQP(q *qp, made *C.struct_ibv_qp, errno error) (abi.CreateQPResp, error) {
	if made == nil {
		return abi.CreateQPResp{}, pinningRefusal(errno)
	}
	q.qp = made
	return abi.CreateQPResp{QPHandle: f.add(q), QPN: uint32(made.qp_num)}, nil
}

func (f *file) queryQP(request abi.QueryQP) (abi.QueryQPResp, error) {
	var attr C.struct_ibv_qp_attr
	// It is in C's memory, because the library puts the QP's id in a pointer there.
	created := array[C.struct_ibv_qp_init_attr](1)
	defer free(created)
	result, errno := C.ibv_query_qp(find[qp](f, request.QPHandle).qp, &attr, C.int(request.AttrMask), &created[0])
	return abi.QueryQPResp{
		Dest: destOf(&attr.ah_attr), QPState: uint8(attr.qp_state), QPAccessFlags: uint32(attr.qp_access_flags),
		QKey: uint32(attr.qkey), PKeyIndex: uint16(attr.pkey_index), PathMTU: uint8(attr.path_mtu),
		DestQPNum: uint32(attr.dest_qp_num), RQPSN: uint32(attr.rq_psn), SQPSN: uint32(attr.sq_psn),
		MaxRdAtomic: uint8(attr.max_rd_atomic), MaxDestRdAtomic: uint8(attr.max_dest_rd_atomic),
		MinRNRTimer: uint8(attr.min_rnr_timer), Timeout: uint8(attr.timeout), RetryCnt: uint8(attr.retry_cnt),
		RNRRetry: uint8(attr.rnr_retry),
	}, status(result, errno)
}

func (f *file) modifyQP(request abi.ModifyQP) error {
	q := find[qp](f, request.QPHandle)
	if ib.AttrMask(request.AttrMask)&ib.AttrState != 0 && ib.QPState(request.QPState) == ib.Reset {
		q.saveSharedReceives()
	}
	attr := C.struct_ibv_qp_attr{
		ah_attr: addressOf(&request.Dest), qp_state: uint32(request.QPState), path_mtu: uint32(request.PathMTU),
		qp_access_flags: C.uint(request.QPAccessFlags), qkey: C.uint32_t(request.QKey),
		pkey_index: C.uint16_t(request.PKeyIndex), port_num: C.uint8_t(request.PortNum),
		dest_qp_num: C.uint32_t(request.DestQPNum), en_sqd_async_notify: C.uint8_t(request.EnSQDAsyncNotify),
		rq_psn: C.uint32_t(request.RQPSN), sq_psn: C.uint32_t(request.SQPSN),
		max_rd_atomic: C.uint8_t(request.MaxRdAtomic), max_dest_rd_atomic: C.uint8_t(request.MaxDestRdAtomic),
		min_rnr_timer: C.uint8_t(request.MinRNRTimer), timeout: C.uint8_t(request.Timeout),
		retry_cnt: C.uint8_t(request.RetryCnt), rnr_retry: C.uint8_t(request.RNRRetry),
	}
	result, errno := C.ibv_modify_qp(q.qp, &attr, C.int(request.AttrMask))
	return status(result, errno)
}

// saveSharedReceives stops a QP on an SRQ and takes its completions. Otherwise the provider would purge them,
// and the places of their receives would stay taken. The caller has the locks of the QP and its CQs.
func (q *qp) saveSharedReceives() {
	if q.sharedCQ == nil {
		return
	}
	if q.state >= ib.RTR && q.state != ib.Error {
		C.ibv_modify_qp(q.qp, &C.struct_ibv_qp_attr{qp_state: C.IBV_QPS_ERR}, C.IBV_QP_STATE)
	}
	q.sharedCQ.fetchAll()
}

func (f *file) destroyQP(request abi.HandleRequest) error {
	find[qp](f, request.Handle).saveSharedReceives()
	return destroy(f, request.Handle, func(q *qp) C.int { return C.ibv_destroy_qp(q.qp) })
}

func (f *file) attach(request abi.Multicast) error {
	return status(C.ibv_attach_mcast(find[qp](f, request.QPHandle).qp, &request.GID, C.uint16_t(request.MLID)), nil)
}

func (f *file) detach(request abi.Multicast) error {
	return status(C.ibv_detach_mcast(find[qp](f, request.QPHandle).qp, &request.GID, C.uint16_t(request.MLID)), nil)
}

func (f *file) CreateQP(
	spec provider.QPSpec, create func(ib.Capacities, channel.DriverData) (abi.CreateQPResp, error),
) (provider.QP, error) {
	made, err := create(spec.Capacities, channel.DriverData{})
	if err != nil {
		return nil, err
	}
	q := find[qp](f, made.QPHandle)
	q.sends = f.newSendQueue(q.qp, q.capacities)
	if spec.Capacities.ReceiveDepth > 0 {
		q.receives = f.newReceiveQueue(q.qp, nil, q.capacities.ReceiveDepth, q.capacities.ReceiveSGEs)
	}
	return q, nil
}

func (q *qp) Capacities() ib.Capacities                  { return q.capacities }
func (q *qp) Sends() provider.Queue[provider.Send]       { return q.sends }
func (q *qp) Receives() provider.Queue[provider.Receive] { return q.receives }

func (q *qp) Moved(state ib.QPState) {
	switch {
	case state == ib.Reset:
		q.sends.renew()
		if q.receives != nil {
			q.receives.renew()
		}
	case state == ib.RTS && q.state == ib.SQD && q.extended:
		C.ring_doorbell(q.qp) // Soft-RoCE does not look for the work that it held back
	}
	q.state = state
}

func (q *qp) Close() {
	q.sends.Close()
	if q.receives != nil {
		q.receives.Close()
	}
}
