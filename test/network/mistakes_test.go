package network_test

import (
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestLinkMistakesAreExplained(t *testing.T) {
	harness.NeedPrivilege(t)
	h := harness.NewIsolated(t)
	h.NeedTAP()
	h.IP("tuntap add roots0 mode tap user 0", "tuntap add busy0 mode tap user 65534", "link set busy0 up")
	h.Serve("--device", "rxe,link=udp,addr=127.0.0.2", "--device", "rxe,link=tap:busy0,addr=10.9.0.2")
	for spec, want := range map[string]string{
		"link=udp,addr=127.0.0.2":       "port 4791 of 127.0.0.2 is in use",
		"link=udp,addr=10.9.0.1":        "10.9.0.1 is not an address of this machine",
		"link=tap:none0,addr=10.9.0.3":  "sudo ip tuntap add none0 mode tap user 65534",
		"link=tap:roots0,addr=10.9.0.3": "belongs to another user",
		"link=tap:busy0,addr=10.9.0.3":  "is in use",
		"link=tap:lo,addr=10.9.0.3":     "link=udp:lo",
	} {
		h.Run("true").With("--private", "--device", "rxe,"+spec).Env("RXED_SOCKET").Result().MustFail().
			MustContain(want)
	}
}
