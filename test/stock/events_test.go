//go:build linux

package stock

import (
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestCompletionEvents(t *testing.T) {
	h := harness.New(t)
	h.Serve(harness.EveryModel...)
	program := h.CompileC("testdata/events.c", "-ldl")
	for device, rules := range map[string][]string{
		"rxe0": {"wider_stands wrapped", "narrow_stays_narrow wrapped", "only_later_ones wrapped"},
		"mlx4_0": {
			"wider_stands wrapped", "wider_stands unwrapped", "narrow_stays_narrow wrapped",
			"already_there wrapped", "already_there unwrapped",
		},
		"mlx5_0": {
			"wider_stands wrapped", "wider_stands unwrapped", "narrow_stays_narrow wrapped",
			"already_there wrapped", "already_there unwrapped",
		},
		"erdma_0": {
			"wider_stands wrapped", "wider_stands unwrapped", "narrow_stays_narrow wrapped",
			"only_later_ones wrapped", "only_later_ones unwrapped",
		},
	} {
		for _, rule := range rules {
			h.Run(program).Args(strings.Fields(rule)...).With("--only", device).Check()
		}
	}
}

func TestCompletionEventsOfAnAddedDeviceOfAnyName(t *testing.T) {
	h := harness.New(t)
	h.Serve()
	h.Run("rdma", "link", "add", "soft", "type", "rxe", "netdev", "lo").Check()
	program := h.CompileC("testdata/events.c", "-ldl")
	for _, rule := range []string{"wider_stands", "narrow_stays_narrow", "only_later_ones"} {
		h.Run(program, rule, "wrapped").With("--only", "soft").Check()
	}
}

func TestAFaultRuleSeesEachRequestForAnEvent(t *testing.T) {
	h := harness.New(t)
	h.Run(h.CompileC("testdata/events.c", "-ldl"), "only_later_ones", "wrapped").
		With("--only", "rxe0", "--fault", "fail=req_notify_cq,nth=3").Result().
		MustFail().MustContain("ibv_req_notify_cq(cq, 0)")
}
