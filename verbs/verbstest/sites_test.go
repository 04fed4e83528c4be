package verbstest_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

// placeOf takes a call's result, to return the file and line of that call.
func placeOf(error) string {
	_, _, line, _ := runtime.Caller(1)
	return fmt.Sprintf("(sites_test.go:%d)", line)
}

func TestAStrictFabricNamesTheCallOfAFinding(t *testing.T) {
	for _, config := range []verbstest.Config{{Strict: true}, {Strict: true, InProcess: true}, {}, {InProcess: true}} {
		for _, device := range []string{"rxe0", "mlx4_0", "erdma_0"} {
			f := config.NewFabric(t)
			a, _ := f.Pair(device, verbs.RC)
			astray := verbs.SendWR{Op: verbs.OpWrite, Inline: []byte{1}, Remote: verbs.RemoteBuffer{Key: 0xbad}}
			place := placeOf(a.QP.PostSend(astray))
			_, err := a.CQ.Next(t.Context())
			wantError(t, err, verbs.StatusRemoteAccess, "")
			named := func(found report.Finding) bool {
				return strings.HasSuffix(strings.Join(found.Lines(), "\n"), t.Name()+" "+place)
			}
			if found := f.Findings(); slices.ContainsFunc(found, named) != config.Strict {
				t.Errorf("%+v on %s: the post is at %s, and the findings are %#v", config, device, place, found)
			}
		}
	}
}
