package verbstest_test

import (
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/verbs/cm"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

// Go's resolver ends the process if it is used in one bubble and then anywhere else.
func TestHostNamesInSeveralBubbles(t *testing.T) {
	inBubbles(t, func(t *testing.T, model string) {
		config := cm.Config{Host: new(verbstest.NewFabric(t, model).Host())}
		connect(t, config, "localhost:0", "localhost")

		_, err := config.Dial(t.Context(), "server.invalid:1")
		wantError(t, err, syscall.EINVAL, "give an IP address or localhost")
	})
}
