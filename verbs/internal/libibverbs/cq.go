//go:build libibverbs && cgo && linux

package libibverbs

// #include "calls.h"
import "C"

import (
	"encoding/binary"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
	"github.com/rxed-project/rxed/wire/roce"
)

// cq takes completions from the library in batches, and hands them on one by one.
type cq struct {
	file  *file
	cq    *C.struct_ibv_cq
	depth uint32
	// fields is 0 without timestamps.
	fields C.uint64_t
	fail   func(error)

	batch   []C.struct_completion
	pending []provider.Completion
	taken   int
	// emptied says that this run of Next has fetched all that there was.
	emptied bool
}

func (f *file) newCQ(id uint64, depth uint32, fields C.uint64_t) (abi.CreateCQResp, error) {
	created, errno := C.create_cq(f.context, C.int(depth), C.uintptr_t(id), f.completions, fields)
	if created == nil {
		return abi.CreateCQResp{}, pinningRefusal(errno)
	}
	q := &cq{file: f, cq: created, fields: fields}
	q.makeRoom()
	return abi.CreateCQResp{CQHandle: f.add(q)}, nil
}

func (q *cq) makeRoom() {
	q.depth = uint32(q.cq.cqe)
	q.batch = make([]C.struct_completion, min(q.Depth()+1, C.POLL_BATCH))
	q.pending, q.taken = append(make([]provider.Completion, 0, len(q.batch)), q.pending[q.taken:]...), 0
}

func (f *file) createCQ(request abi.CreateCQ) (abi.CreateCQResp, error) {
	return f.newCQ(request.UserHandle, request.CQE, 0)
}

func (f *file) createStampedCQ(request abi.ExCreateCQ) (abi.CreateCQResp, error) {
	return f.newCQ(request.UserHandle, request.CQE, f.features.stampFields)
}

func (f *file) resizeCQ(request abi.ResizeCQ) (abi.ResizeCQResp, error) {
	result, errno := C.ibv_resize_cq(find[cq](f, request.CQHandle).cq, C.int(request.CQE))
	return abi.ResizeCQResp{}, status(result, errno)
}

func (f *file) destroyCQ(request abi.HandleRequest) error {
	return destroy(f, request.Handle, func(q *cq) C.int { return C.ibv_destroy_cq(q.cq) })
}

func (f *file) CreateCQ(
	spec provider.CQSpec, create func(uint32, channel.DriverData) (abi.CreateCQResp, error),
) (provider.CQ, error) {
	made, err := create(spec.Depth, channel.DriverData{})
	if err != nil {
		return nil, err
	}
	q := find[cq](f, made.CQHandle)
	q.fail = spec.Fail
	return q, nil
}

func (q *cq) Depth() uint32 { return q.depth }

func (q *cq) Next(c *provider.Completion) bool {
	for q.taken == len(q.pending) {
		if q.emptied && q.taken > 0 {
			return false
		}
		q.pending, q.taken = q.pending[:0], 0
		q.emptied = !q.fetch()
		if q.emptied && len(q.pending) == 0 {
			return false
		}
	}
	*c = q.pending[q.taken]
	q.taken++
	return true
}

func (q *cq) Release() { q.emptied = false }

// fetch adds a batch to what is pending, and reports whether there may be more.
func (q *cq) fetch() (more bool) {
	var count C.int
	if q.fields == 0 {
		count = C.poll_plain(q.cq, &q.batch[0], C.int(len(q.batch)))
	} else {
		count = C.poll_stamped(q.cq, q.fields, &q.batch[0], C.int(len(q.batch)))
	}
	if count < 0 {
		q.fail(status(count, nil))
	}
	if count <= 0 {
		return false
	}
	q.file.mu.RLock()
	defer q.file.mu.RUnlock()
	for i := range q.batch[:count] {
		c := &q.batch[i]
		if id, ok := q.file.retire(ticket(c.id)); ok {
			q.pending = append(q.pending, q.describe(id, c))
		}
	}
	return int(count) == len(q.batch)
}

// fetchAll comes before a provider would purge a QP's completions, with the places of an SRQ that they stand for.
func (q *cq) fetchAll() {
	for left := int(q.Depth()); left >= 0 && q.fetch(); {
		left -= len(q.batch)
	}
}

func (q *cq) describe(id uint64, c *C.struct_completion) provider.Completion {
	described := provider.Completion{
		ID: id, Status: ib.Status(c.status), Opcode: uint32(c.opcode), Flags: uint32(c.flags),
		VendorError: uint32(c.vendor_error), Length: uint32(c.length), QPN: roce.QPN(c.qpn),
		Immediate: binary.BigEndian.Uint32(abi.Bytes(&c.operand)), Invalidated: roce.Key(c.operand),
		SrcQP: roce.QPN(c.source_qpn), SLID: uint16(c.slid), SL: uint8(c.sl), Realtime: int64(c.wall_clock),
	}
	if q.file.features.Model == "rxe" {
		described.Flags = provider.SoftRoCEFlags(described.Flags)
	}
	if q.fields != 0 {
		described.Timestamp = provider.Elapsed(uint64(c.ticks), q.file.features.clockKHz)
	}
	return described
}

func (q *cq) Arm(solicitedOnly bool) error {
	var only C.int
	if solicitedOnly {
		only = 1
	}
	return status(C.ibv_req_notify_cq(q.cq, only), nil)
}

// Notified has nothing to do: the library has told the provider.
func (q *cq) Notified() {}

func (q *cq) Resize(depth uint32, resize func(uint32, channel.DriverData) (abi.ResizeCQResp, error)) error {
	_, err := resize(depth, channel.DriverData{})
	q.makeRoom()
	return err
}

func (q *cq) Close() {}
