//go:build linux

package stock

import (
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// TestHabits runs the programs that include testdata/habits.h.
func TestHabits(t *testing.T) {
	const all, infiniBand = "rxe mlx4 mlx5 erdma", "mlx4,mode=infiniband,lmc=2"
	// finding is what rxed must say. If it is empty, rxed must say nothing.
	for _, c := range []struct{ program, habit, devices, finding string }{
		{"common", "queries_agree", all, "still"},
		{"common", "regions_go_by_their_iova", all, "REM_ACCESS_ERR"},
		{"common", "signalling", all, ""},
		{"common", "every_vector_raises_events", all, "comp_vector is"},
		{"common", "an_error_flushes_everything", all, ""},
		{"common", "resize_keeps_completions", "mlx4 mlx4,cqe=32", ""},
		{"common", "resize_keeps_completions", "mlx5", "that would fit"},
		{"common", "resize_keeps_completions", "rxe", "do not fit"},
		{"common", "srq_limit", "rxe mlx4 mlx5", "still"},
		{"common", "extended_polling", "rxe mlx4 mlx5", ""},
		{"common", "each_bind_has_the_next_key", "rxe mlx4 mlx5", "REM_ACCESS_ERR"},
		{"common", "groups_reach_only_their_members", "rxe mlx4 mlx5", ""},

		{"rxe", "flags_that_are_refused", "rxe", ""},
		{"rxe", "a_batch_is_all_or_nothing", "rxe", ""},
		{"rxe", "a_batch_that_does_not_fit", "rxe", "ibv_wr_complete"},
		{"rxe", "every_kind_of_payload", "rxe", ""},
		{"rxe", "every_operation", "rxe", ""},
		{"rxe", "datagrams", "rxe", "LOC_LEN_ERR"},
		{"rxe", "a_resized_srq_keeps_its_receives", "rxe", ""},

		{"mlx4", "slots_return_on_polling", "mlx4", ""},
		{"mlx4", "every_inline_length", "mlx4", ""},
		{"mlx4", "reset_and_destroy_take_completions_away", "mlx4 mlx4,cqe=32", ""},
		{"mlx4", "direct_verbs", "mlx4", ""},
		{"mlx4", "blueflame", "mlx4", ""},
		{"mlx4", "only_sends_stop_in_sqe", "mlx4 " + infiniBand, "The QP is in SQE"},
		{"mlx4", "reregistration", "mlx4", "REM_ACCESS_ERR"},
		{"mlx4", "vendor_codes", "mlx4", "LOC_PROT_ERR"},
		{"mlx4", "moderation_delays_events", "mlx4", "attr_mask must be"},
		{"mlx4", "timestamps_follow_the_clock", "mlx4", ""},
		{"mlx4", "the_clock_is_precise", "mlx4", ""},
		{"mlx4_addresses", "handles_name_their_port_and_pd", "mlx4", ""},
		{"mlx4_addresses", "macs_come_from_gids", "mlx4,gids=mac", ""},
		{"mlx4_addresses", "path_bits", infiniBand, "LID 132"},
		{"mlx4_addresses", "static_rates_slow_a_sender", "mlx4", ""},
		{"mlx4_addresses", "own_multicast_is_blocked", "mlx4", ""},
		{"mlx4_xrc", "domains_go_by_file_and_flags", "mlx4", "is not an XRC target"},
		{"mlx4_xrc", "each_send_names_its_srq", "mlx4 " + infiniBand, ""},
		{"mlx4_xrc", "a_target_outlives_its_creator", "mlx4", "is not an XRC target"},

		{"mlx5", "handmade_requests", "mlx5 mlx5,mode=infiniband", ""},
		{"mlx5", "thread_domains_have_their_own_registers", "mlx5", ""},
		{"mlx5", "uncached_doorbells_and_wide_completions", "mlx5", ""},
		{"mlx5", "a_short_size_is_explained", "mlx5", "inline segment at byte 32: byte_count is 44"},
		{"mlx5", "direct_contexts_have_no_devx_and_are_explained", "mlx5", "ibv_wr_complete: the send queue is full for"},
		{"mlx5", "signed_receives", "mlx5", ""},
		{"mlx5", "timestamps_tell_the_time_of_day", "mlx5", ""},

		{"erdma_rings", "every_length_of_entry", "erdma", ""},
		{"erdma_rings", "posts_that_are_refused", "erdma", "ibv_post_send"},
		{"erdma_rings", "impossible_completions_are_skipped", "erdma", ""},
		{"erdma_rings", "contexts_share_a_page", "erdma,doorbell=entry erdma,doorbell=shared", ""},
	} {
		for device := range strings.FieldsSeq(c.devices) {
			t.Run(device+" "+c.habit, func(t *testing.T) {
				h := harness.New(t)
				program := h.CompileC("testdata/"+c.program+".c", "-lmlx4", "-lmlx5", "-ldl")
				h.Serve("--device", device)
				result := h.Run(program, c.habit).Result().MustSucceed().MustContain(c.finding)
				if c.finding == "" {
					result.MustBeQuiet()
				}
			})
		}
	}
}
