package main

import (
	"strings"
	"testing"
)

func TestReport(t *testing.T) {
	const events = `{"Action":"output","Package":"a","Test":"TestGood","Output":"    a_test.go:1: chatter\n"}
{"Action":"pass","Package":"a","Test":"TestGood"}
{"Action":"output","Package":"a","Test":"TestTAP/x","Output":"    a_test.go:2: chatter\n"}
{"Action":"output","Package":"a","Test":"TestTAP/x","Output":"    a_test.go:3: there is no TAP\n"}
{"Action":"output","Package":"a","Test":"TestTAP/x","Output":"--- SKIP: TestTAP/x (0.00s)\n"}
{"Action":"skip","Package":"a","Test":"TestTAP/x"}
{"Action":"output","Package":"a","Test":"TestTAP/y","Output":"    a_test.go:3: there is no TAP\n"}
{"Action":"skip","Package":"a","Test":"TestTAP/y"}
{"Action":"output","Package":"a","Output":"PASS\n"}
{"Action":"output","Package":"a","Output":"ok a\n"}
{"Action":"pass","Package":"a"}
{"Action":"skip","Package":"empty"}
{"Action":"build-output","Output":"c.go:1: syntax error\n"}
{"Action":"output","Package":"b","Test":"TestBad","Output":"    b_test.go:1: wrong\n"}
{"Action":"fail","Package":"b","Test":"TestBad"}
{"Action":"output","Package":"b","Test":"TestCrash","Output":"panic: oh\n"}
{"Action":"output","Package":"b","Output":"FAIL b\n"}
{"Action":"fail","Package":"b"}
`
	const want = `ok a
c.go:1: syntax error
    b_test.go:1: wrong
panic: oh
FAIL b

Left out, because there is no TAP:
    a TestTAP (2 cases)

Failed:
    b
    b TestBad
    b TestCrash

1 passed, 3 failed, 2 left out
`
	var out strings.Builder
	r := newReport(&out, false)
	if err := r.read(strings.NewReader(events)); err != nil {
		t.Fatal(err)
	}
	r.sumUp()
	if out.String() != want {
		t.Errorf("got:\n%s\nwant:\n%s", &out, want)
	}
}
