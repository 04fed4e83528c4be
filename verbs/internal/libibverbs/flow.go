//go:build libibverbs && cgo && linux

package libibverbs

// #include "calls.h"
import "C"

import (
	"unsafe"

	"github.com/rxed-project/rxed/internal/abi"
)

// createFlow turns the kernel's specifications into the library's, which have other sizes and offsets.
func (f *file) createFlow(request abi.CreateFlow, specs []byte) (abi.FlowHandle, error) {
	rule := &request.FlowAttr
	memory := array[byte](C.sizeof_struct_ibv_flow_attr + uint32(rule.NumOfSpecs)*C.sizeof_struct_ibv_flow_spec)
	defer free(memory)
	end := C.sizeof_struct_ibv_flow_attr
	for range rule.NumOfSpecs {
		spec := abi.Decode[abi.FlowSpec](specs)
		filters := specs[abi.Size[abi.FlowSpec]():spec.Size]
		end += copy(memory[end:], librarySpec(spec.Type, filters[:len(filters)/2], filters[len(filters)/2:]))
		specs = specs[spec.Size:]
	}
	attr := (*C.struct_ibv_flow_attr)(unsafe.Pointer(&memory[0]))
	*attr = C.struct_ibv_flow_attr{
		_type: uint32(rule.Type), size: C.uint16_t(end), priority: C.uint16_t(rule.Priority),
		num_of_specs: C.uint8_t(rule.NumOfSpecs), port: C.uint8_t(rule.Port),
	}
	flow, errno := C.ibv_create_flow(find[qp](f, request.QPHandle).qp, attr)
	made, err := added(f, flow, errno)
	return abi.FlowHandle{FlowHandle: made.Handle}, err
}

func librarySpec(kind abi.FlowSpecType, value, mask []byte) []byte {
	switch kind {
	case abi.FlowSpecEthernet:
		filter := abi.Decode[C.struct_ibv_flow_eth_filter]
		return abi.Bytes(&C.struct_ibv_flow_spec_eth{
			_type: uint32(kind), size: C.sizeof_struct_ibv_flow_spec_eth, val: filter(value), mask: filter(mask),
		})
	case abi.FlowSpecIPv4:
		filter := abi.Decode[C.struct_ibv_flow_ipv4_filter]
		return abi.Bytes(&C.struct_ibv_flow_spec_ipv4{
			_type: uint32(kind), size: C.sizeof_struct_ibv_flow_spec_ipv4, val: filter(value), mask: filter(mask),
		})
	}
	filter := abi.Decode[C.struct_ibv_flow_tcp_udp_filter]
	return abi.Bytes(&C.struct_ibv_flow_spec_tcp_udp{
		_type: uint32(kind), size: C.sizeof_struct_ibv_flow_spec_tcp_udp, val: filter(value), mask: filter(mask),
	})
}

func (f *file) destroyFlow(request abi.FlowHandle) error {
	return destroy(f, request.FlowHandle, func(flow *C.struct_ibv_flow) C.int { return C.ibv_destroy_flow(flow) })
}
