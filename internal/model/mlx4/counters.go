package mlx4

import (
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/model/connectx"
)

func (m *model) Counters(c *link.Counters) []device.Counter {
	return append(connectx.PortCounters(c), []device.Counter{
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
		// The driver has these two beside its ports. Here each port shows those that were counted on it.
		{Path: "hw_counters/num_cqovf", Value: c.CQOverflows},
		{Path: "hw_counters/rq_num_udsdprd", Value: c.Drops[link.DropNoReceive]},
	}...)
}
