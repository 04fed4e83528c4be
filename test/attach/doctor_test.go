package attach_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func mustFindAllWell(r harness.Result) {
	r.MustMatch(`(?m)^ok +Go library`, `(?m)^ok +preloading`, `(?m)^ok +rdma_cm +librdmacm makes a connection`)
	for _, device := range append([]string{harness.Mlx5.Name}, devices...) {
		r.MustMatch(`(?m)^ok +` + device + ` +libibverbs opens it, and moves data`)
	}
}

func TestDoctorNeedsNoPrograms(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	mustFindAllWell(h.Rxed("doctor").Env("PATH=/nowhere").Check())
	h.Rxed("doctor").Env("RXED_SOCKET=/no/such.sock").Result().MustExit(1).
		MustMatch(`FAIL +daemon .*unset the variable`, "1 check failed")
}

func TestDoctorNotesAMissingLibrary(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Mkdir("lib")
	h.WriteFile("lib/libibverbs.so.1", nil)
	h.Rxed("doctor").Env("LD_LIBRARY_PATH="+h.Path("lib")).Check().
		MustMatch(`ok +Go library`, `ok +preloading`, `note +libibverbs`, "apt install")
}

// inMountNamespace runs the doctor after some commands that change its view of the files.
func inMountNamespace(t *testing.T, h *harness.Host, script string) harness.Command {
	h.Binary()
	harness.NeedNamespaces(t)
	script += " && PATH=/nowhere exec " + h.Binary() + " doctor"
	return h.Command("unshare", "--map-root-user", "--mount", "sh", "-c", script)
}

func TestDoctorDoesWithoutADynamicShell(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	shell, err := filepath.EvalSymlinks("/bin/sh")
	must(t, err)
	mustFindAllWell(inMountNamespace(t, h, "mount --bind "+h.Binary()+" "+shell).Check())
}

func TestDoctorNamesMissingProviders(t *testing.T) {
	t.Parallel()
	if os.Getenv("RXED_TEST_RDMA_CORE") != "" {
		t.Skip("that rdma-core keeps its list of providers elsewhere")
	}
	h := harness.New(t)
	const hide = "mount -t tmpfs tmpfs /etc/libibverbs.d"
	inMountNamespace(t, h, hide).Result().MustExit(1).MustMatch(`FAIL +rxe0`, "apt install ibverbs-providers")
	inMountNamespace(t, h, hide+" && echo driver rxe >/etc/libibverbs.d/rxe.driver").Check().
		MustMatch(`ok +rxe0`, `note +erdma_0 .*no provider`)
}

func TestDoctorFailsWhereMemoryIsOutOfReach(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	library := h.CompileC("testdata/undumpable.c", "-shared", "-fPIC")
	h.Rxed("doctor").Env("LD_PRELOAD="+library).Result().MustExit(1).MustMatch(`FAIL +rxe0 +ibv_reg_mr`, "dumpable")
}
