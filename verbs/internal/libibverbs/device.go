//go:build libibverbs && cgo && linux

package libibverbs

// #include <fcntl.h>
// #include "calls.h"
//
// static int open_to_read(const char *path) { return open(path, O_RDONLY | O_CLOEXEC); }
import "C"

import (
	"encoding/binary"
	"math"
	"os"
	"syscall"
	"unsafe"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs/internal/channel"
)

func (f *file) attributes() (attr C.struct_ibv_device_attr_ex, err error) {
	result, errno := C.ibv_query_device_ex(f.context, nil, &attr)
	return attr, status(result, errno)
}

func (f *file) queryDevice(abi.ExQueryDevice) (abi.ExQueryDeviceResp, error) {
	attr, err := f.attributes()
	base := &attr.orig_attr
	response := abi.ExQueryDeviceResp{
		Base: abi.QueryDeviceResp{
			VendorID: uint32(base.vendor_id), VendorPartID: uint32(base.vendor_part_id),
			DeviceCapFlags: uint32(base.device_cap_flags), AtomicCap: base.atomic_cap,
			MaxQPWR: uint32(base.max_qp_wr), MaxCQE: uint32(base.max_cqe), MaxSGE: uint32(base.max_sge),
			// Some drivers leave this out.
			MaxSGERd:    uint32(max(base.max_sge_rd, 1)),
			MaxQPRdAtom: uint32(min(base.max_qp_rd_atom, math.MaxUint8)), PhysPortCnt: uint8(base.phys_port_cnt),
			MaxQPInitRdAtom: uint32(min(base.max_qp_init_rd_atom, math.MaxUint8)),
		},
		ODPCaps:       abi.ODPCaps{GeneralCaps: uint64(attr.odp_caps.general_caps)},
		TimestampMask: uint64(attr.completion_timestamp_mask), DeviceCapFlagsEx: uint64(attr.device_cap_flags_ex),
	}
	binary.NativeEndian.PutUint64(response.Base.NodeGUID[:], uint64(base.node_guid))
	if base.max_srq > 0 {
		response.Base.MaxSRQWR, response.Base.MaxSRQSGE = uint32(base.max_srq_wr), uint32(base.max_srq_sge)
	}
	return response, err
}

func (f *file) queryPort(request abi.QueryPort) (abi.QueryPortResp, error) {
	var attr C.struct_ibv_port_attr
	result, errno := C.query_port(f.context, C.uint8_t(request.PortNum), &attr)
	return abi.QueryPortResp{
		State: uint8(attr.state), ActiveMTU: uint8(attr.active_mtu), LID: uint16(attr.lid),
		LinkLayer: uint8(attr.link_layer),
	}, status(result, errno)
}

func (f *file) GIDs(port uint8) (gids []proto.GID, err error) {
	const room = 1024
	entries := make([]C.struct_ibv_gid_entry, room)
	count := C.ibv_query_gid_table(f.context, &entries[0], room, 0)
	if count < 0 {
		return nil, refusal(syscall.Errno(-count))
	}
	for _, entry := range entries[:count] {
		// An address vector has one byte for the index.
		if index := int(entry.gid_index); uint8(entry.port_num) == port && index <= math.MaxUint8 {
			gids = append(gids, make([]proto.GID, max(index+1-len(gids), 0))...)
			gids[index] = proto.GID{Addr: ib.GID(entry.gid), RoCEv1: entry.gid_type == C.IBV_GID_TYPE_ROCE_V1}
		}
	}
	return gids, nil
}

func (f *file) Counters(port uint8) (map[string]uint64, error) {
	return channel.ReadCounters(C.GoString(&f.context.device.ibdev_path[0]), port, openThroughLibc), nil
}

// openThroughLibc sees the sysfs that libibverbs sees, which "rxed run" redirects.
func openThroughLibc(path string) (*os.File, error) {
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	fd, err := C.open_to_read(name)
	if fd < 0 {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

func addressOf(to *abi.QPDest) (attr C.struct_ibv_ah_attr) {
	attr.grh.dgid, attr.grh.flow_label = to.DGID, C.uint32_t(to.FlowLabel)
	attr.grh.sgid_index, attr.grh.hop_limit = C.uint8_t(to.SGIDIndex), C.uint8_t(to.HopLimit)
	attr.grh.traffic_class, attr.is_global = C.uint8_t(to.TrafficClass), C.uint8_t(to.IsGlobal)
	attr.dlid, attr.sl, attr.port_num = C.uint16_t(to.DLID), C.uint8_t(to.SL), C.uint8_t(to.PortNum)
	return attr
}

func destOf(attr *C.struct_ibv_ah_attr) abi.QPDest {
	return abi.QPDest{
		DGID: attr.grh.dgid, FlowLabel: uint32(attr.grh.flow_label), SGIDIndex: uint8(attr.grh.sgid_index),
		HopLimit: uint8(attr.grh.hop_limit), TrafficClass: uint8(attr.grh.traffic_class),
		IsGlobal: uint8(attr.is_global), DLID: uint16(attr.dlid), SL: uint8(attr.sl), PortNum: uint8(attr.port_num),
	}
}

// createAH also gives the handle as the driver's number, by which sends name it.
func (f *file) createAH(request abi.CreateAH) (handleAndNumber [2]abi.Handle, err error) {
	to, grh := &request.Attr, &request.Attr.GRH
	attr := addressOf(&abi.QPDest{
		DGID: grh.DGID, FlowLabel: grh.FlowLabel, SGIDIndex: grh.SGIDIndex, HopLimit: grh.HopLimit,
		TrafficClass: grh.TrafficClass, IsGlobal: to.IsGlobal, DLID: to.DLID, SL: to.SL, PortNum: to.PortNum,
	})
	ah, errno := C.ibv_create_ah(find[C.struct_ibv_pd](f, request.PDHandle), &attr)
	made, err := added(f, ah, errno)
	return [2]abi.Handle{made.Handle, made.Handle}, err
}

func (f *file) destroyAH(handle abi.Handle) error {
	return destroy(f, handle, func(ah *C.struct_ibv_ah) C.int { return C.ibv_destroy_ah(ah) })
}
