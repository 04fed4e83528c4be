package connectx

import (
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/link"
)

// dataWord is the unit of the port's data counters, in bytes.
const dataWord = 4

// PortCounters returns the counters that InfiniBand defines for a port.
func PortCounters(c *link.Counters) []device.Counter {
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
	}
}
