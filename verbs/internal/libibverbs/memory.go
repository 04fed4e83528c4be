//go:build libibverbs && cgo && linux

package libibverbs

// #include "calls.h"
import "C"

import (
	"unsafe"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

func (f *file) allocPD(abi.ResponseOnly) (abi.HandleOnly, error) {
	pd, errno := C.ibv_alloc_pd(f.context)
	return added(f, pd, errno)
}

func (f *file) deallocPD(handle abi.Handle) error {
	return destroy(f, handle, func(pd *C.struct_ibv_pd) C.int { return C.ibv_dealloc_pd(pd) })
}

func (f *file) openXRCD(request abi.OpenXRCD) (abi.HandleOnly, error) {
	xrcd, errno := C.ibv_open_xrcd(f.context, &C.struct_ibv_xrcd_init_attr{
		comp_mask: C.IBV_XRCD_INIT_ATTR_FD | C.IBV_XRCD_INIT_ATTR_OFLAGS,
		fd:        C.int(request.FD), oflags: C.int(request.OFlags),
	})
	return added(f, xrcd, errno)
}

func (f *file) closeXRCD(handle abi.Handle) error {
	return destroy(f, handle, func(xrcd *C.struct_ibv_xrcd) C.int { return C.ibv_close_xrcd(xrcd) })
}

// region keeps its range as numbers, since the library's copy of the address must not reach Go's collector.
type region struct {
	mr                  *C.struct_ibv_mr
	start, length, iova uint64
}

func (r *region) key() roce.Key { return roce.Key(r.mr.lkey) }

// holdsInPlace reports whether a range is in the region, and its address is also that of its memory.
func (r *region) holdsInPlace(sge ib.SGE) bool {
	offset := sge.Addr - r.start
	return r.iova == r.start && offset < r.length && uint64(sge.Length) <= r.length-offset
}

func (f *file) regMR(request abi.RegMR) (abi.RegMRResp, error) {
	mr, errno := C.reg_mr(find[C.struct_ibv_pd](f, request.PDHandle), C.uintptr_t(request.Start),
		C.size_t(request.Length), C.uint64_t(request.HCAVA), C.unsigned(request.AccessFlags))
	if mr == nil {
		return abi.RegMRResp{}, pinningRefusal(errno)
	}
	handle := f.add(&region{mr, request.Start, request.Length, request.HCAVA})
	return abi.RegMRResp{MRHandle: handle, LKey: uint32(mr.lkey), RKey: uint32(mr.rkey)}, nil
}

func (f *file) reregMR(request abi.ReregMR) (abi.ReregMRResp, error) {
	r := find[region](f, request.MRHandle)
	f.remove(request.MRHandle) // its key may change
	defer f.restore(request.MRHandle, r)
	err := status(C.rereg_mr(r.mr, C.int(request.Flags), find[C.struct_ibv_pd](f, request.PDHandle),
		C.uintptr_t(request.Start), C.size_t(request.Length), C.int(request.AccessFlags)), nil)
	if err == nil && request.Flags&abi.ReregTranslation != 0 {
		r.start, r.length, r.iova = request.Start, request.Length, request.Start
	}
	return abi.ReregMRResp{LKey: uint32(r.mr.lkey), RKey: uint32(r.mr.rkey)}, err
}

func (f *file) deregMR(handle abi.Handle) error {
	return destroy(f, handle, func(r *region) C.int { return C.ibv_dereg_mr(r.mr) })
}

func (f *file) allocMW(request abi.AllocMW) (abi.AllocMWResp, error) {
	mw, errno := C.ibv_alloc_mw(find[C.struct_ibv_pd](f, request.PDHandle), uint32(request.MWType))
	if mw == nil {
		return abi.AllocMWResp{}, refusal(errno)
	}
	return abi.AllocMWResp{MWHandle: f.add(mw), RKey: uint32(mw.rkey)}, nil
}

func (f *file) deallocMW(handle abi.Handle) error {
	return destroy(f, handle, func(mw *C.struct_ibv_mw) C.int { return C.ibv_dealloc_mw(mw) })
}

// addressIn returns the number that a work request has for a place in C's memory.
func addressIn[T any](place *T) C.uint64_t { return C.uint64_t(uintptr(unsafe.Pointer(place))) }
