//go:build libibverbs && cgo && linux

package libibverbs

// #include "calls.h"
import "C"

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
)

// features is what a device and its provider can do together. No query tells all of it, so some is found by trying.
// What the device's attributes rule out is not tried: rxed would take the refusal for the program's mistake.
type features struct {
	provider.Traits
	// sendOps is what an RC QP must be created with, for the operations that ibv_post_send lacks.
	sendOps C.uint64_t
	// stampFields is what a CQ with timestamps is created with.
	stampFields C.uint64_t
	clockKHz    uint64
}

// identity tells devices apart for as long as the process lives.
type identity struct {
	name string
	guid uint64
}

// learnt holds the features of each identity, since package cm opens a device for each connection.
var learnt sync.Map

// Open is a [provider.Open].
func Open(env provider.Env) (provider.Context, error) {
	return env.File.(*file), env.GetContext(channel.DriverData{})
}

func (f *file) Traits() provider.Traits { return f.features.Traits }

func (f *file) learnFeatures() (*features, error) {
	device := identity{nameOf(f.context.device), uint64(C.ibv_get_device_guid(f.context.device))}
	if known, ok := learnt.Load(device); ok {
		return known.(*features), nil
	}
	attr, err := f.attributes()
	if err != nil {
		return nil, err
	}
	t := &trial{file: f, attr: attr, iWARP: f.context.device.transport_type == C.IBV_TRANSPORT_IWARP}
	if err := t.run(); err != nil {
		return nil, err
	}
	learnt.Store(device, &t.found)
	return &t.found, nil
}

// providerName returns "mlx5" for "libmlx5.so.1" and for "libmlx5-rdmav34.so".
func providerName(path string) string {
	name := strings.TrimPrefix(filepath.Base(path), "lib")
	name, _, _ = strings.Cut(name, ".")
	name, _, _ = strings.Cut(name, "-rdmav")
	return name
}

// trial finds features with objects of its own.
type trial struct {
	*file
	attr  C.struct_ibv_device_attr_ex
	iWARP bool
	pd    *C.struct_ibv_pd
	cq    *C.struct_ibv_cq
	found features
	// shortage is a failure that says nothing of the device, and so spoils the trial.
	shortage error
}

func (t *trial) run() (errno error) {
	t.pd, errno = C.ibv_alloc_pd(t.context)
	if t.pd == nil {
		return refusal(errno)
	}
	defer C.ibv_dealloc_pd(t.pd)
	t.cq, errno = C.create_cq(t.context, 1, 0, nil, 0)
	if t.cq == nil {
		return pinningRefusal(errno)
	}
	defer C.ibv_destroy_cq(t.cq)

	t.found.Model = providerName(C.GoString(C.provider_path(t.context)))
	t.found.ResizeCQ = t.worked(status(C.ibv_resize_cq(t.cq, 2*t.cq.cqe+1), nil))
	t.tryQPTypes()
	t.tryInline()
	t.tryOperations()
	t.tryReregistering()
	t.tryTimestamps()
	return t.shortage
}

func (t *trial) worked(err error) bool {
	for _, shortage := range []error{syscall.ENOMEM, syscall.EAGAIN, syscall.EMFILE, channel.ErrLost} {
		if errors.Is(err, shortage) {
			t.shortage = err
		}
	}
	return err == nil
}

func (t *trial) has(caps abi.DeviceCaps) bool {
	return (abi.DeviceCaps(t.attr.orig_attr.device_cap_flags)|abi.DeviceCaps(t.attr.device_cap_flags_ex))&caps != 0
}

func (t *trial) createsQP(kind ib.QPType, inline uint32, sendOps C.uint64_t) bool {
	sizes := ib.Capacities{SendDepth: 1, ReceiveDepth: 1, SendSGEs: 1, ReceiveSGEs: 1, Inline: inline}
	attr := qpAttr(kind, t.pd, sizes, sendOps)
	attr.send_cq, attr.recv_cq = t.cq, t.cq
	qp, errno := C.create_qp(t.context, &attr, 0)
	if qp == nil {
		return t.worked(refusal(errno))
	}
	C.ibv_destroy_qp(qp)
	return true
}

func (t *trial) tryQPTypes() {
	candidates := []ib.QPType{ib.RC}
	if !t.iWARP && t.attr.orig_attr.max_ah > 0 {
		candidates = append(candidates, ib.UC, ib.UD)
	}
	t.found.QPTypes = slices.DeleteFunc(candidates, func(kind ib.QPType) bool { return !t.createsQP(kind, 0, 0) })
	if t.has(abi.CapXRC) {
		t.found.QPTypes = append(t.found.QPTypes, ib.XRCInitiator, ib.XRCTarget)
	}
	// These need a privilege, so trying would not tell. Only flows can steer frames to them.
	if t.has(abi.CapFlowSteering) && t.hasEthernet() {
		t.found.QPTypes = append(t.found.QPTypes, ib.RawPacket)
	}
}

func (t *trial) hasEthernet() bool {
	for index := range uint8(t.attr.orig_attr.phys_port_cnt) {
		port, err := t.queryPort(abi.QueryPort{PortNum: index + 1})
		if err == nil && port.LinkLayer == abi.LinkEthernet {
			return true
		}
	}
	return false
}

// tryInline starts from a size that most devices take, and does not look for the limit above it.
func (t *trial) tryInline() {
	t.found.MoreInline = true
	for _, size := range []uint32{96, 64, 48, 32, 16} {
		if len(t.found.QPTypes) > 0 && t.createsQP(t.found.QPTypes[0], size, 0) {
			t.found.MaxInline = size
			return
		}
	}
}

func (t *trial) tryOperations() {
	atomics, reliable := t.attr.orig_attr.atomic_cap != C.IBV_ATOMIC_NONE, slices.Contains(t.found.QPTypes, ib.RC)
	add := func(present bool, opcodes ...ib.Opcode) {
		if present {
			t.found.Opcodes = append(t.found.Opcodes, opcodes...)
		}
	}
	add(true, ib.Send)
	add(reliable, ib.Write, ib.Read)
	// iWARP got immediate data and atomics together, in RFC 7306.
	add(atomics || !t.iWARP, ib.SendImmediate)
	add(reliable && (atomics || !t.iWARP), ib.WriteImmediate)
	add(atomics, ib.CompareSwap, ib.FetchAdd)
	add(t.has(abi.CapWindows), ib.BindWindow)
	// A program can invalidate nothing but a type 2 window, so the providers of other devices need not know how.
	add(t.has(C.IBV_DEVICE_MEM_WINDOW_TYPE_2A|abi.CapWindowsType2B), ib.SendInvalidate, ib.LocalInvalidate)
	add(t.has(abi.CapAtomicWrite) && t.takesSendOp(C.WITH_ATOMIC_WRITE), ib.AtomicWrite)
	add(t.has(abi.CapFlushGlobal) && t.takesSendOp(C.WITH_FLUSH), ib.Flush)
}

func (t *trial) takesSendOp(op C.uint64_t) bool {
	takes := t.createsQP(ib.RC, 0, op)
	if takes {
		t.found.sendOps |= op
	}
	return takes
}

func (t *trial) tryReregistering() {
	memory := array[byte](1)
	defer free(memory)
	start := addressIn(&memory[0])
	mr, errno := C.reg_mr(t.pd, start, 1, start, 0)
	if mr == nil {
		t.worked(pinningRefusal(errno))
		return
	}
	defer C.ibv_dereg_mr(mr)
	t.found.Reregister = t.worked(status(C.rereg_mr(mr, abi.ReregAccess, nil, 0, 0, C.int(ib.LocalWrite)), nil))
}

func (t *trial) tryTimestamps() {
	const (
		needed = C.IBV_WC_EX_WITH_BYTE_LEN | C.IBV_WC_EX_WITH_IMM | C.IBV_WC_EX_WITH_QP_NUM |
			C.IBV_WC_EX_WITH_SRC_QP | C.IBV_WC_EX_WITH_COMPLETION_TIMESTAMP
		// mlx4 keeps the timestamp where these would be.
		sender    = C.IBV_WC_EX_WITH_SLID | C.IBV_WC_EX_WITH_SL
		wallClock = C.IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK
	)
	t.found.clockKHz = uint64(t.attr.hca_core_clock)
	if t.attr.completion_timestamp_mask == 0 || t.found.clockKHz == 0 {
		return
	}
	for _, fields := range []C.uint64_t{needed | sender | wallClock, needed | sender, needed} {
		cq, errno := C.create_cq(t.context, 1, 0, nil, fields)
		if cq != nil {
			C.ibv_destroy_cq(cq)
			t.found.Timestamps, t.found.stampFields = true, fields
			return
		}
		t.worked(refusal(errno))
	}
}
