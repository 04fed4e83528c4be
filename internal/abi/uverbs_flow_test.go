//go:build linux

package abi

var _ = register(table{
	headers: []string{"rdma/ib_user_verbs.h", "infiniband/verbs.h"},
	layouts: []layout{
		mirrors[FlowAttr]("ib_uverbs_flow_attr"),
		mirrors[CreateFlow]("ib_uverbs_create_flow"),
		mirrors[FlowHandle]("ib_uverbs_create_flow_resp"),
		mirrors[FlowHandle]("ib_uverbs_destroy_flow"),
		mirrors[FlowSpec]("ib_uverbs_flow_spec_hdr"),
		mirrors[FlowEthernet]("ib_uverbs_flow_eth_filter"),
		mirrors[FlowIPv4]("ib_uverbs_flow_ipv4_filter"),
		mirrors[FlowPorts]("ib_uverbs_flow_tcp_udp_filter"),
	},
	constants: map[string]uint64{
		"IB_USER_VERBS_EX_CMD_CREATE_FLOW":  uint64(CmdCreateFlow),
		"IB_USER_VERBS_EX_CMD_DESTROY_FLOW": uint64(CmdDestroyFlow),
		"IBV_DEVICE_UD_IP_CSUM":             uint64(CapUDChecksum),
		"IBV_DEVICE_RAW_IP_CSUM":            uint64(CapRawChecksum),
		"IBV_DEVICE_MANAGED_FLOW_STEERING":  uint64(CapFlowSteering),
		"IBV_SEND_IP_CSUM":                  SendChecksum,
		"IBV_FLOW_ATTR_NORMAL":              uint64(FlowNormal),
		"IBV_FLOW_ATTR_ALL_DEFAULT":         uint64(FlowAllDefault),
		"IBV_FLOW_ATTR_MC_DEFAULT":          uint64(FlowMulticastDefault),
		"IBV_FLOW_ATTR_SNIFFER":             uint64(FlowSniffer),
		"IBV_FLOW_ATTR_FLAGS_DONT_TRAP":     FlowDontTrap,
		"IBV_FLOW_SPEC_ETH":                 uint64(FlowSpecEthernet),
		"IBV_FLOW_SPEC_IPV4":                uint64(FlowSpecIPv4),
		"IBV_FLOW_SPEC_TCP":                 uint64(FlowSpecTCP),
		"IBV_FLOW_SPEC_UDP":                 uint64(FlowSpecUDP),
	},
})
