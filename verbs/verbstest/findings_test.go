package verbstest_test

import (
	"strings"
	"testing"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

// deregisterEarly closes a region while a send from it waits for a receive.
func deregisterEarly(t *testing.T, f *verbstest.Fabric) {
	a, _ := f.Pair("", verbs.RC)
	mr, err := a.PD.AllocMR(8, 0)
	wantError(t, err, nil, "")
	wantError(t, a.QP.PostSend(verbs.SendWR{Local: mr.SGE(0, 8)}), nil, "")
	wantError(t, mr.Close(), nil, "")
}

func TestAStrictFabricIgnoresTheMachinesLockLimit(t *testing.T) {
	f := verbstest.Config{Strict: true}.NewFabric(t)
	a, _ := f.Pair("", verbs.RC)
	mr, err := a.PD.AllocMR(16<<20, 0) // twice the usual limit
	wantError(t, err, nil, "")
	wantError(t, mr.Close(), nil, "")
	if found := f.Findings(); len(found) > 0 {
		t.Errorf("got %v", found)
	}
}

func TestAStrictFabricFailsCodeThatPassesByLuck(t *testing.T) {
	const words = "was deregistered while"
	for _, config := range []verbstest.Config{{Strict: true}, {Strict: true, InProcess: true}} {
		failure(t, func(tb testing.TB) { deregisterEarly(t, config.NewFabric(tb)) }, words)
		failure(t, func(tb testing.TB) { config.NewFabric(tb).ExpectFinding(words) }, "no finding says")

		f := config.NewFabric(t)
		f.ExpectFinding(words)
		deregisterEarly(t, f)
	}
}

func TestFindingsExplainMistakes(t *testing.T) {
	onEachModel(t, func(t *testing.T, f *verbstest.Fabric, a, b *verbstest.Peer) {
		wantError(t, write(t, a, b, 8), nil, "")
		if found := f.Findings(); len(found) > 0 {
			t.Fatalf("a correct write gave %v", found)
		}
		wantError(t, a.QP.PostSend(verbs.SendWR{Op: verbs.OpWrite, Inline: []byte{1}, Remote: verbs.RemoteBuffer{Key: 0xbad}}), nil, "")
		_, err := a.CQ.Next(t.Context())
		wantError(t, err, verbs.StatusRemoteAccess, "")
		found := f.Findings()
		if len(found) == 0 || found[0].Severity != report.SeverityError || !strings.Contains(found[0].Message, "0xbad") {
			t.Errorf("got %+v", found)
		}
	})
}
