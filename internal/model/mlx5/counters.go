package mlx5

import (
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/model/connectx"
)

func failures(byStatus *[ib.NumStatuses]uint64) (sum uint64) {
	for _, status := range ib.Failures() {
		sum += byStatus[status]
	}
	return sum
}

func (m *model) Counters(c *link.Counters) []device.Counter {
	return append(connectx.PortCounters(c), []device.Counter{
		{Path: "hw_counters/rx_write_requests", Value: c.Writes},
		{Path: "hw_counters/rx_read_requests", Value: c.Reads},
		{Path: "hw_counters/rx_atomic_requests", Value: c.Atomics},
		{Path: "hw_counters/rx_dct_connect", Value: c.DCConnects},
		{Path: "hw_counters/out_of_buffer", Value: c.NaksSent.RNR + c.Drops[link.DropNoReceive]},
		{Path: "hw_counters/out_of_sequence", Value: c.OutOfSequence},
		{Path: "hw_counters/duplicate_request", Value: c.Duplicates},
		{Path: "hw_counters/rnr_nak_retry_err", Value: c.NaksReceived.RNR},
		{Path: "hw_counters/packet_seq_err", Value: c.NaksReceived.Sequence},
		{Path: "hw_counters/local_ack_timeout_err", Value: c.Timeouts},

		{Path: "hw_counters/req_cqe_error", Value: failures(&c.Sends)},
		{Path: "hw_counters/req_cqe_flush_error", Value: c.Sends[ib.Flushed]},
		{Path: "hw_counters/req_remote_invalid_request", Value: c.Sends[ib.RemoteInvalidRequest]},
		{Path: "hw_counters/req_remote_access_errors", Value: c.Sends[ib.RemoteAccessError]},
		{Path: "hw_counters/req_transport_retries_exceeded", Value: c.Sends[ib.RetryExceeded]},
		{Path: "hw_counters/req_rnr_retries_exceeded", Value: c.Sends[ib.RNRRetryExceeded]},
		{Path: "hw_counters/resp_cqe_error", Value: failures(&c.Receives)},
		{Path: "hw_counters/resp_cqe_flush_error", Value: c.Receives[ib.Flushed]},
		{Path: "hw_counters/resp_local_length_error", Value: c.Receives[ib.LocalLengthError]},
		{Path: "hw_counters/resp_remote_access_errors", Value: c.NaksSent.RemoteAccess},

		{Path: "hw_counters/np_ecn_marked_roce_packets", Value: c.Marked},
		{Path: "hw_counters/np_cnp_sent", Value: c.CNPsSent},
		{Path: "hw_counters/rp_cnp_handled", Value: c.CNPsHandled},
		{Path: "hw_counters/rp_cnp_ignored", Value: c.CNPsIgnored},
	}...)
}
