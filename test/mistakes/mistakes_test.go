//go:build linux

// Package mistakes runs small C programs that misuse stock libibverbs, and checks what rxed says of them.
package mistakes

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

const exitStrict = 3

// mistake is a program in testdata. Done right, it must be quiet even under --strict.
type mistake struct {
	program string
	// result is what the verbs say of the mistake, and mlx4 and erdma what they say there, if that differs.
	result, mlx4, erdma string
	// mlx5 is set where that differs from mlx4.
	mlx5 string
	// right is what they say without the mistake, if not "ok" each time.
	right string
	// findings match all of rxed's messages, in order. In them, N is a number and WR the name of the request.
	findings []string
	// notErdma is for what erdma lacks: UC, UD, and a way to see how far a CQ has been polled.
	notErdma bool
	// strict mistakes get no message without --strict.
	strict bool
	// stuck programs wait for their explanation.
	stuck bool
}

func says(findings ...string) []string { return findings }

var mistakes = []mistake{
	{program: "missing_grh", result: "EINVAL", findings: says(`modify QP N to RTR: the address vector has no GRH, ` +
		`which RoCE requires. Set ah_attr.is_global`)},
	{program: "empty_gid_index", result: "ENODATA",
		findings: says(`modify QP N to RTR: GID index 31 of DEVICE is empty`)},
	{program: "illegal_transition", result: "EINVAL",
		findings: says(`a QP cannot go from INIT to RTS. The way is RESET, INIT, RTR, RTS`)},
	{program: "missing_attribute", result: "EINVAL", notErdma: true,
		findings: says(`to RTR: RNR timer (IBV_QP_MIN_RNR_TIMER) missing`)},
	{program: "extra_attribute", result: "EINVAL", notErdma: true,
		findings: says(`send PSN (IBV_QP_SQ_PSN) not allowed for RC from INIT to RTR`)},
	{program: "capacity_above_limit", result: "EINVAL",
		findings: says(`ibv_create_qp: max_recv_sge is N, above the limit of N on DEVICE`)},
	{program: "capacity_search", result: "EINVAL",
		findings: says(`ibv_create_qp: max_recv_sge is N, above the limit of N on DEVICE`)},
	{program: "remote_write_without_local", result: "EINVAL",
		findings: says(`ibv_reg_mr: IBV_ACCESS_REMOTE_WRITE needs IBV_ACCESS_LOCAL_WRITE too`)},
	{program: "send_before_rts", result: "EINVAL", mlx4: "ok", mlx5: "ENOMEM", erdma: "ok",
		findings: says(`is in RTR, and can send only from RTS on`)},
	{program: "too_much_inline", result: "EINVAL", mlx4: "ENOMEM",
		findings: says(`wr_id 7 has 8192 bytes inline, and the QP's max_inline_data is N`)},
	{program: "too_many_sges", result: "EINVAL", mlx4: "ENOMEM",
		findings: says(`wr_id 7 has a num_sge of 100, and the QP's max_send_sge is N`)},
	{program: "pd_in_use", result: "EBUSY", findings: says(`ibv_dealloc_pd: the PD is still in use by 1 MR, 1 QP`)},
	{program: "cq_in_use", result: "EBUSY", findings: says(`ibv_destroy_cq: the CQ is still in use by 1 QP`)},

	{program: "larger_mtu", result: "REM_INV_REQ_ERR", erdma: "GENERAL_ERR",
		findings: says(`QP N has a path MTU of 1024, and got a packet of 2048 bytes that was cut for another. Give ` +
			`both QPs the same path_mtu`)},
	{program: "smaller_mtu", result: "REM_INV_REQ_ERR", erdma: "GENERAL_ERR",
		findings: says(`QP N has a path MTU of 1024, and got a packet of 512 bytes`)},
	{program: "uc_unequal_mtus", result: "ok nothing", notErdma: true,
		findings: says(`a UC message for QP N was dropped: QP N has a path MTU of 1024`)},
	{program: "unknown_qpn", result: "RETRY_EXC_ERR",
		findings: says(`RDMA WRITE WR failed with RETRY_EXC_ERR: this daemon has no QP N. Check the destination QPN`)},
	{program: "peer_has_wrong_qpn", result: "RETRY_EXC_ERR",
		findings: says(`QP N is connected to QP N, not to this one`)},
	{program: "psn_ahead", result: "RETRY_EXC_ERR",
		findings: says(`QP N has rq_psn 0x100, and this QP's sq_psn is 0x110`)},
	{program: "psn_behind", result: "ok nothing",
		findings: says(`was acknowledged but not carried out: its PSN, 0xff, comes before the rq_psn of QP N, 0x100`)},
	{program: "peer_not_ready", result: "RETRY_EXC_ERR", findings: says(`QP N is still in INIT, not yet in RTR`)},
	{program: "peer_on_another_machine", result: "RETRY_EXC_ERR",
		findings: says(`127.0.0.9 is not an address of this daemon, and the local link reaches no other machine`)},
	{program: "peer_destroyed", result: "RETRY_EXC_ERR", findings: says(`QP N is gone: pid N destroyed it`)},
	{program: "no_receive", result: "RNR_RETRY_EXC_ERR", erdma: "RETRY_EXC_ERR",
		findings: says(`QP N had no receive posted, and rnr_retry is 2`)},
	{program: "endless_rnr", result: "ok", stuck: true,
		findings: says(`SEND WR is stuck: QP N has had no receive posted for 3s, and rnr_retry=7 waits for ever`)},
	{program: "endless_timeout", result: "WR_FLUSH_ERR", stuck: true,
		findings: says(`WR is stuck, and timeout=0 waits for ever: QP N is still in INIT`)},
	{program: "small_receive", result: "REM_INV_REQ_ERR LOC_LEN_ERR", erdma: "GENERAL_ERR REM_ACCESS_ERR",
		findings: says(
			`failed with LOC_LEN_ERR: the message has 100 bytes, and the receive buffer holds 64`,
			`SEND WR failed with REM_INV_REQ_ERR: the message has 100 bytes, and the receive buffer holds 64`)},
	{program: "ud_no_room_for_grh", result: "ok LOC_LEN_ERR", notErdma: true,
		findings: says(`the datagram needs 140 bytes, 40 for the GRH and 100 of data, and the receive buffer holds ` +
			`100`)},
	{program: "ud_no_receive", result: "ok nothing", notErdma: true,
		findings: says(`a UD message for QP N was dropped: no receive was posted`)},
	{program: "ud_wrong_qkey", result: "ok nothing", notErdma: true,
		findings: says(`its Q_Key is 0x1112, and that of the QP is 0x1111`)},
	{program: "ud_unknown_qpn", result: "ok nothing", notErdma: true,
		findings: says(`a UD message was dropped: this daemon has no QP N`)},
	{program: "cq_overrun", result: "CQ_ERR", notErdma: true,
		findings: says(`CQ overrun: the CQ, of depth N, is full`)},

	{program: "write_past_end", result: "REM_ACCESS_ERR WR_FLUSH_ERR WR_FLUSH_ERR WR_FLUSH_ERR",
		findings: says(`rxed: pid N DEVICE QP N: RDMA WRITE WR ` +
			`failed with REM_ACCESS_ERR: rkey N covers N..N, and the write ends 16 bytes past it. 3 later requests ` +
			`were flushed.`)},
	{program: "read_before_start", result: "REM_ACCESS_ERR",
		findings: says(`and the read starts at N, 8 bytes before it`)},
	{program: "unknown_rkey", result: "REM_ACCESS_ERR",
		findings: says(`rkey 0x0 is not the key of any memory of pid N`)},
	{program: "uc_unknown_rkey", result: "ok nothing", notErdma: true,
		findings: says(`a UC message for QP N was dropped: rkey 0x0 is not the key`)},
	{program: "swapped_rkey", result: "REM_ACCESS_ERR",
		findings: says(`rkey N is unknown, but it is the byte-swapped form of the valid key N`)},
	{program: "stale_rkey", result: "REM_ACCESS_ERR", findings: says(`rkey N is stale: its memory was deregistered`)},
	{program: "rkey_of_another_pd", result: "REM_ACCESS_ERR", findings: says(`rkey N belongs to another PD`)},
	{program: "lkey_of_another_pd", result: "LOC_PROT_ERR", erdma: "LOC_ACCESS_ERR",
		findings: says(`lkey N belongs to another PD`)},
	{program: "sge_past_end", result: "LOC_PROT_ERR", erdma: "LOC_ACCESS_ERR",
		findings: says(`lkey N covers N..N, and the send buffer ends 1 byte past it`)},
	{program: "mr_lacks_right", result: "REM_ACCESS_ERR",
		findings: says(`rkey N lacks IBV_ACCESS_REMOTE_READ, which the read needs`)},
	{program: "qp_lacks_right", result: "REM_INV_REQ_ERR", erdma: "GENERAL_ERR",
		findings: says(`the qp_access_flags of QP N lack IBV_ACCESS_REMOTE_WRITE`)},
	{program: "misaligned_atomic", result: "EINVAL", mlx4: "REM_INV_REQ_ERR", erdma: "GENERAL_ERR",
		findings: says(`is misaligned. Use an address that is a multiple of 8`)},

	{program: "no_listener", result: "REJECTED",
		findings: says(`the connection to 127.0.0.1:1 was rejected: nothing listens on that port`)},
	{program: "not_yet_listening", result: "REJECTED", right: "REJECTED ok",
		findings: says(`has not called rdma_listen`)},
	{program: "server_rejects", result: "REJECTED", findings: says(`was rejected: the peer's program refused`)},

	{program: "buffer_changed", result: "ok", strict: true,
		findings: says(`the send buffer of RDMA WRITE WR, at N, changed between the post and its completion`)},
	{program: "buffer_unmapped", result: "ok", strict: true,
		findings: says(`the buffer of RDMA WRITE WR was unmapped before its completion`)},
	{program: "mr_deregistered", result: "ok", strict: true,
		findings: says(`the MR with lkey N was deregistered while RDMA WRITE WR was outstanding`)},
	{program: "read_target_deregistered", result: "ok", strict: true,
		findings: says(`was deregistered while RDMA READ WR was outstanding`)},
	{program: "beyond_memlock", result: "ok", strict: true,
		findings: says(`N bytes are registered, beyond the RLIMIT_MEMLOCK of N`)},
}

// bench is a host with the programs, and a daemon with one device.
type bench struct {
	*harness.Host
	t             *testing.T
	daemon        *harness.Daemon
	model, device string
}

func benchOn(t *testing.T, h *harness.Host, d harness.Device) *bench {
	return &bench{Host: h, t: t, model: d.Model, device: d.Name}
}

func newBench(t *testing.T, model string) *bench {
	t.Helper()
	b := benchOn(t, harness.New(t), harness.DeviceOf(model))
	b.CompileC("testdata/mistake.c", "testdata/setup.c", "testdata/peers.c", "testdata/memory.c", "testdata/luck.c",
		"testdata/connections.c", "testdata/queues.c", "-rdynamic")
	b.daemon = b.Serve("--device", model)
	return b
}

func (b *bench) wrong(program string) harness.Command {
	return b.Run("mistake", b.device, program, "wrong")
}

func (b *bench) right(program string) harness.Command {
	return b.Run("mistake", b.device, program, "right")
}

var placeholder = regexp.MustCompile(`\b(N|WR|DEVICE)\b`)

// expect checks a program's exit status, its results and all that rxed said.
func (b *bench) expect(r harness.Result, exit int, result string, findings ...string) {
	b.t.Helper()
	// Only rxe's rings hold the wr_id.
	meanings := map[string]string{"N": `(0x[0-9a-f]+|\d+)`, "WR": `WQE \d+`, "DEVICE": b.device}
	if b.model == "rxe" {
		meanings["WR"] = "wr_id 7"
	}
	matches := func(said, text string) bool {
		pattern := placeholder.ReplaceAllStringFunc(regexp.QuoteMeta(text),
			func(name string) string { return meanings[name] })
		return regexp.MustCompile(pattern).MatchString(strings.Replace(said, " (this device reports it as "+result+")",
			"", 1))
	}
	// Many of these programs end before they send, which --strict notes.
	said := slices.DeleteFunc(r.Findings(), func(line string) bool { return strings.HasSuffix(line, "[no-traffic]") })
	if r.ExitCode != exit || strings.Join(strings.Fields(r.Stdout), " ") != result ||
		!slices.EqualFunc(said, findings, matches) {
		b.t.Errorf("want exit status %d, the result %q and the messages %q; got\n%v", exit, result, findings, r)
	}
}

// catch runs a wrong program under --strict. On a busy machine, a program of luck.c may be too slow
// to make its mistake before the completion. It says so, and then has another go.
func (b *bench) catch(run harness.Command) (r harness.Result) {
	b.t.Helper()
	harness.Eventually(b.t, "the program to make its mistake in time", func() bool {
		r = run.Result()
		return r.ExitCode != 0 || !strings.Contains(r.Stderr, "the completion may have come first")
	})
	return r
}

func (b *bench) check(m mistake) {
	b.t.Helper()
	result := cmp.Or(map[string]string{"mlx4": m.mlx4, "mlx5": cmp.Or(m.mlx5, m.mlx4), "erdma": m.erdma}[b.model], m.result)
	switch {
	case m.strict:
		caught := b.catch(b.wrong(m.program).With("--strict"))
		b.expect(caught, exitStrict, result, append(m.findings, "--strict found 1 mistake")...)
		b.expect(b.wrong(m.program).Result(), 0, result)
	case m.stuck:
		p := b.wrong(m.program).With("--fault", "timescale=1000").Start()
		p.AwaitOutput("is stuck")
		b.WriteFile("explained", nil)
		b.expect(p.Wait(), 0, result, append(m.findings, `"timescale=1000" fired`)...)
	default:
		b.expect(b.wrong(m.program).Result(), 0, result, m.findings...)
	}
	allOK := strings.TrimSpace(strings.Repeat("ok ", len(strings.Fields(result))))
	b.expect(b.right(m.program).With("--strict").Result(), 0, cmp.Or(m.right, allOK))
}

func onEachModel(t *testing.T, test func(*bench)) {
	t.Parallel()
	for _, model := range []string{"rxe", "mlx4", "mlx5", "erdma"} {
		t.Run(model, func(t *testing.T) {
			t.Parallel()
			test(newBench(t, model))
		})
	}
}

func TestMistakesAreExplainedAndTheirCorrectionsAreQuiet(t *testing.T) {
	onEachModel(t, func(b *bench) {
		for _, m := range mistakes {
			if !m.notErdma || b.model != "erdma" {
				b.check(m)
			}
		}
	})
}

func TestUnsignalledSends(t *testing.T) {
	onEachModel(t, func(b *bench) {
		const forEver = "the send queue is full for ever: its N requests are all unsignalled"
		lucky := says(`follows N unsignalled requests, the whole depth of the send queue`)
		switch run := b.wrong("never_signalled"); b.model {
		case "rxe":
			b.check(mistake{program: "never_signalled", result: "ok", strict: true, findings: lucky})
		case "mlx4", "mlx5":
			b.check(mistake{program: "never_signalled", result: "ENOMEM", findings: says(forEver)})
		default: // Its ring has room for more short requests than it promises.
			b.expect(run.With("--strict").Result(), exitStrict, "ENOMEM", lucky[0], forEver, "--strict found 1 mistake")
		}
	})
}
