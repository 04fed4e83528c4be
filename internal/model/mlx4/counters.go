package mlx4

import (
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
)

// dataWord is the unit of the port's data counters, in bytes.
const dataWord = 4

func (m *model) Counters(c *link.Counters) []device.Counter {
	drops := &c.Drops
	return []device.Counter{
		{Path: "counters/port_xmit_data", Value: c.Sent.Bytes / dataWord},
		{Path: "counters/port_rcv_data", Value: c.Received.Bytes / dataWord},
		{Path: "counters/port_xmit_packets", Value: c.Sent.Packets},
		{Path: "counters/port_rcv_packets", Value: c.Received.Packets},
		{Path: "counters/unicast_xmit_packets", Value: c.Sent.Packets - c.Sent.Multicast},
		{Path: "counters/unicast_rcv_packets", Value: c.Received.Packets - c.Received.Multicast},
		{Path: "counters/multicast_xmit_packets", Value: c.Sent.Multicast},
		{Path: "counters/multicast_rcv_packets", Value: c.Received.Multicast},
		{Path: "counters/link_downed", Value: c.LinkDowned},
		{Path: "counters/port_rcv_errors", Value: drops[link.DropICRC] + drops[link.DropLength] +
			drops[link.DropOpcode] + drops[link.DropOverflow]},
		{Path: "counters/port_rcv_constraint_errors", Value: drops[link.DropPKey]},
		{Path: "counters/port_xmit_discards", Value: drops[link.DropNoRoute] + drops[link.DropSendFailed] +
			drops[link.DropPortDown] - c.ArrivedWhileDown},
		// There is no cable, switch or link-level flow control to move these.
		{Path: "counters/symbol_error"},
		{Path: "counters/link_error_recovery"},
		{Path: "counters/local_link_integrity_errors"},
		{Path: "counters/excessive_buffer_overrun_errors"},
		{Path: "counters/port_rcv_remote_physical_errors"},
		{Path: "counters/port_rcv_switch_relay_errors"},
		{Path: "counters/port_xmit_constraint_errors"},
		{Path: "counters/port_xmit_wait"},
		{Path: "counters/VL15_dropped"},

		{Path: "hw_counters/sq_num_lle", Value: c.Sends[ib.LocalLengthError]},
		{Path: "hw_counters/sq_num_lqpoe", Value: c.Sends[ib.LocalQPError]},
		{Path: "hw_counters/sq_num_lpe", Value: c.Sends[ib.LocalProtectionError]},
		{Path: "hw_counters/sq_num_wrfe", Value: c.Sends[ib.Flushed]},
		{Path: "hw_counters/sq_num_mwbe", Value: c.Sends[ib.BindError]},
		{Path: "hw_counters/sq_num_bre", Value: c.Sends[ib.BadResponse]},
		{Path: "hw_counters/sq_num_rire", Value: c.Sends[ib.RemoteInvalidRequest]},
		{Path: "hw_counters/sq_num_rae", Value: c.Sends[ib.RemoteAccessError]},
		{Path: "hw_counters/sq_num_roe", Value: c.Sends[ib.RemoteOperationError]},
		{Path: "hw_counters/sq_num_tree", Value: c.Sends[ib.RetryExceeded]},
		{Path: "hw_counters/sq_num_rree", Value: c.Sends[ib.RNRRetryExceeded]},
		{Path: "hw_counters/sq_num_rnr", Value: c.NaksReceived.RNR},
		{Path: "hw_counters/sq_num_oos", Value: c.NaksReceived.Sequence},
		{Path: "hw_counters/sq_num_to", Value: c.Timeouts},
		{Path: "hw_counters/rq_num_lle", Value: c.Receives[ib.LocalLengthError]},
		{Path: "hw_counters/rq_num_lqpoe", Value: c.Receives[ib.LocalQPError]},
		{Path: "hw_counters/rq_num_lpe", Value: c.Receives[ib.LocalProtectionError]},
		{Path: "hw_counters/rq_num_wrfe", Value: c.Receives[ib.Flushed]},
		{Path: "hw_counters/rq_num_rire", Value: c.NaksSent.InvalidRequest},
		{Path: "hw_counters/rq_num_rae", Value: c.NaksSent.RemoteAccess},
		{Path: "hw_counters/rq_num_rnr", Value: c.NaksSent.RNR},
		{Path: "hw_counters/rq_num_oos", Value: c.OutOfSequence},
		{Path: "hw_counters/rq_num_dup", Value: c.Duplicates},
		// The driver has these two beside its ports. There is only one port, so they are kept with it.
		{Path: "hw_counters/num_cqovf", Value: c.CQOverflows},
		{Path: "hw_counters/rq_num_udsdprd", Value: drops[link.DropNoReceive]},
	}
}
