package outside

import (
	"testing"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

func TestWrite(t *testing.T) {
	a, b := verbstest.Pair(t)
	n := copy(a.MR.Bytes(), "hello")

	err := a.QP.PostSend(verbs.SendWR{Op: verbs.OpWrite, Local: a.MR.SGE(0, n), Remote: b.MR.Remote(0, n)})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := a.CQ.Next(t.Context()); err != nil {
		t.Fatal(err)
	}
	if got := string(b.MR.Bytes()[:n]); got != "hello" {
		t.Errorf("the peer has %q", got)
	}
}
