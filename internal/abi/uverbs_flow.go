package abi

import "structs"

// FlowType is enum ibv_flow_attr_type.
type FlowType uint32

// The types of flow.
const (
	FlowNormal FlowType = iota
	FlowAllDefault
	FlowMulticastDefault
	FlowSniffer
)

// FlowDontTrap is a flag of [FlowAttr].
const FlowDontTrap = 1 << 1

// FlowSpecType is enum ibv_flow_spec_type.
type FlowSpecType uint32

// The types of a flow's specifications.
const (
	FlowSpecEthernet FlowSpecType = 0x20
	FlowSpecIPv4     FlowSpecType = 0x30
	FlowSpecTCP      FlowSpecType = 0x40
	FlowSpecUDP      FlowSpecType = 0x41
)

// FlowAttr is struct ib_uverbs_flow_attr. Size counts the bytes of the specifications, which follow it.
type FlowAttr struct {
	_          structs.HostLayout
	Type       FlowType
	Size       uint16
	Priority   uint16
	NumOfSpecs uint8
	_          [2]uint8
	Port       uint8
	Flags      uint32
}

// CreateFlow is struct ib_uverbs_create_flow.
type CreateFlow struct {
	_        structs.HostLayout
	CompMask uint32
	QPHandle Handle
	FlowAttr FlowAttr
}

// FlowHandle is the response to [CreateFlow], and the request to destroy the flow.
type FlowHandle struct {
	_          structs.HostLayout
	CompMask   uint32
	FlowHandle Handle
}

// FlowSpec is struct ib_uverbs_flow_spec_hdr. Two filters follow it, a value and a mask, and Size counts all three.
type FlowSpec struct {
	_    structs.HostLayout
	Type FlowSpecType
	Size uint16
	_    uint16
}

// FlowEthernet is struct ib_uverbs_flow_eth_filter. The numbers in all filters are big-endian.
type FlowEthernet struct {
	_         structs.HostLayout
	DstMAC    [6]byte
	SrcMAC    [6]byte
	EtherType [2]byte
	VLANTag   [2]byte
}

// FlowIPv4 is struct ib_uverbs_flow_ipv4_filter. Its older form ends after the addresses.
type FlowIPv4 struct {
	_     structs.HostLayout
	SrcIP [4]byte
	DstIP [4]byte
	Proto uint8
	TOS   uint8
	TTL   uint8
	Flags uint8
}

// FlowPorts is struct ib_uverbs_flow_tcp_udp_filter.
type FlowPorts struct {
	_       structs.HostLayout
	DstPort [2]byte
	SrcPort [2]byte
}
