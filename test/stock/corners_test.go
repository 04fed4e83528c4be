//go:build linux

package stock

import (
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestCommandsAnswerAsLinuxDoesInTheCorners(t *testing.T) {
	for _, model := range []string{"rxe", "mlx4", "erdma"} {
		t.Run(model, func(t *testing.T) {
			h := harness.New(t)
			h.Serve("--device", model+",mtu=1024,addr=127.0.0.1")
			h.Run(h.CompileC("testdata/corners.c"), model).Result().MustSucceed().
				MustContain("a path MTU of 4096 is above the port's active MTU of 1024")
		})
	}
}
