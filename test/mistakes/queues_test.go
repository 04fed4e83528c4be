//go:build linux

package mistakes

import (
	"slices"
	"strings"
	"testing"
)

// queueCase is a program in queues.c, for the models that it names, or all.
type queueCase struct {
	program, models string
	result, finding string
}

func (c queueCase) appliesTo(b *bench) bool {
	return c.models == "" || slices.Contains(strings.Fields(c.models), b.model)
}

var hangs = []queueCase{
	{program: "unacked_cq_event", finding: "ibv_destroy_cq is stuck: it waits for ibv_ack_cq_events on 1 of the 2"},
	{program: "unacked_qp_event", models: "rxe mlx4",
		finding: "ibv_destroy_qp is stuck: it waits for ibv_ack_async_event"},
	{program: "unacked_srq_event", models: "rxe mlx4",
		finding: "ibv_destroy_srq is stuck: it waits for ibv_ack_async_event"},
	{program: "unacked_cm_event", finding: "rdma_destroy_id is stuck: it waits for rdma_ack_cm_event on 1 of the 1"},
	{program: "unacked_join", models: "rxe mlx4",
		finding: "rdma_leave_multicast is stuck: it waits for rdma_ack_cm_event"},
	{program: "sleep_on_completion", finding: "a CQ has held 1 unpolled completion since before it was armed"},
	{program: "retry_without_polling", models: "mlx4 erdma", finding: "the send queue was full, and no completion has"},
}

var refusals = []queueCase{
	{"too_many_receive_sges", "rxe erdma", "EINVAL",
		"ibv_post_recv: wr_id 7 has a num_sge of 100, and the QP's max_recv_sge"},
	{"too_many_receive_sges", "mlx4", "ENOMEM",
		"ibv_post_recv: wr_id 7 has a num_sge of 100, and the QP's max_recv_sge"},
	{"too_many_srq_sges", "rxe", "EINVAL",
		"ibv_post_srq_recv: wr_id 7 has a num_sge of 100, and the SRQ's max_sge is 1"},
	{"too_many_srq_sges", "mlx4", "EPERM",
		"ibv_post_srq_recv: wr_id 7 has a num_sge of 100, and the SRQ's max_sge is 1"},
	{"receive_beside_srq", "rxe mlx4", "EINVAL", "ibv_post_recv: the QP has no receive queue of its own"},
	{"full_receive_queue", "", "ENOMEM", "ibv_post_recv: the receive queue was full: its max_recv_wr is N"},
	{"full_srq", "rxe", "ENOMEM", "ibv_post_srq_recv: the receive queue was full: its max_wr is 15"},
	{"full_srq", "mlx4", "EPERM", "ibv_post_srq_recv: the receive queue was full: its max_wr is 15"},
	{"full_send_queue", "", "ENOMEM", "ibv_post_send: the send queue was full, and no completion has been polled"},
	{"send_window", "mlx4", "ENOMEM", "ibv_post_send: the send queue was full, and no completion has been polled"},
	{"bind_to_full_queue", "mlx4", "ENOMEM", "ibv_bind_mw: the send queue was full"},
	{"unknown_opcode", "erdma", "EINVAL", "does not take the opcode of wr_id 7, which is 7 (local invalidate)"},
	{"post_in_err", "erdma", "EIO", "ibv_post_recv: the QP is in ERR, where this provider takes no more requests"},
	{"batch_with_too_many_sges", "rxe", "ENOSPC",
		"ibv_wr_complete: a request has 100 SGEs, and the QP's max_send_sge is N"},
	{"batch_with_too_much_inline", "rxe", "ENOSPC", "ibv_wr_complete: a request has 8192 bytes inline"},
}

func TestQueues(t *testing.T) {
	onEachModel(t, func(b *bench) {
		quiet := func(program string, flags ...string) {
			b.t.Helper()
			b.expect(b.right(program).With(flags...).Result(), 0, "ok")
		}
		for _, c := range hangs {
			if !c.appliesTo(b) {
				continue
			}
			stuck := b.wrong(c.program).With("--fault", "timescale=100").Start()
			stuck.AwaitOutput(c.finding)
			stuck.Kill()
			twin := b.right(c.program).With("--fault", "timescale=10").Result()
			if twin.MustSucceed().Stdout != "ok\n" || strings.Contains(twin.Stderr, "pid") {
				b.t.Errorf("the correct twin is not quiet:\n%v", twin)
			}
		}
		for _, c := range refusals {
			if c.appliesTo(b) {
				b.expect(b.wrong(c.program).Result(), 0, c.result, c.finding)
				quiet(c.program)
			}
		}
		b.expect(b.wrong("small_cq").With("--strict").Result(), 0, "ok",
			"a CQ of depth N is owed 199 completions or more")
		quiet("small_cq", "--strict")
		quiet("send_window", "--strict")
		if b.model == "rxe" {
			b.check(mistake{program: "send_window", result: "ok", strict: true, findings: says(
				"a send was posted while the 31 before it, the whole of max_send_wr, held their slots")})
		}
	})
}
