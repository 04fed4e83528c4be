package attach_test

import (
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestGIDTableNamesInterfacesThatTheClientHas(t *testing.T) {
	t.Parallel()
	harness.NeedNamespaces(t)
	h := harness.New(t)
	h.Binary()
	program := h.CompileC("testdata/gid_table.c")
	inNamespace := func(script string) harness.Command {
		const setUp = "ip link set lo up && ip link add outer type veth peer name other && " +
			"ip addr add 192.0.2.1/24 dev outer"
		return h.Command("unshare", "--map-root-user", "--net", "sh", "-c", setUp+" && "+script, program)
	}
	beside := inNamespace(`rxed run --private "$0"`).Check().MustContain("outer\n")
	apart := inNamespace(`rxed run --private unshare --net "$0"`).Result().MustSucceed()
	apart.MustContain("has the RXED_ variables of a run in another network namespace", "[other-namespace]")
	apart.MustPrint(strings.ReplaceAll(beside.Stdout, "outer", "lo"))
}
