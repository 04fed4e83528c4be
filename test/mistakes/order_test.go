//go:build linux

package mistakes

import (
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestMistakesOfOrder(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.CompileC("testdata/mistake.c", "testdata/order.c", "-rdynamic")
	h.Serve()
	for _, d := range harness.Devices {
		b := benchOn(t, h, d)
		for program, finding := range map[string]string{
			"write_over_read": "RDMA WRITE WR has no fence, and changes bytes at N that the unfinished RDMA " +
				"READ WR is",
			"write_of_read_result": "RDMA WRITE WR has no fence, and sends a buffer that the unfinished RDMA " +
				"READ WR is",
			"peer_overwrites_buffer": "was overwritten before its completion by a peer's write, from QP N of pid N",
		} {
			b.check(mistake{program: program, result: "ok", strict: true, findings: says(finding)})
		}
		b.check(mistake{program: "self_connected", result: "WR_FLUSH_ERR", findings: says("rkey 0x0 is not the key")})

		if d.Model != "erdma" {
			b.expect(b.wrong("undrained_srq").With("--strict").Result(), 0, "", "the 2 receives that it left unpolled")
			b.expect(b.right("undrained_srq").With("--strict").Result(), 0, "")
		}

		unlucky := []string{"--fault", "unlucky", "--seed", "1"}
		b.expect(b.wrong("early_look").With(unlucky...).Result(), 0, "early", `"unlucky" fired`)
		b.expect(b.right("early_look").With(unlucky...).Result(), 0, "ok", `"unlucky" fired`)
	}
}

func TestLossesByARuleAreInjected(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.CompileC("testdata/mistake.c", "testdata/order.c", "-rdynamic")
	for _, rule := range []string{"drop", "port-down", "qp-error", "complete=GENERAL_ERR"} {
		h.Run("mistake", "rxe0", "write_over_read", "right").
			With("--private", "--fail-on", "error", "--fault", "timescale=100", "--fault", rule).Result().
			MustSucceed().MustContain("[injected]")
	}
}
