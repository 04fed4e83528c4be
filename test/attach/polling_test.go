package attach_test

import (
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestAPollThatGaveWaySeesWhatCameMeanwhile(t *testing.T) {
	h := harness.New(t)
	program := h.CompileC("testdata/overtaken.c", "testdata/loopback.c", "-rdynamic")
	for _, device := range devices {
		h.Run(program, device).Check().MustPrint("1 pause, 1 completion\n")
	}
}
