package attach_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func mustWork(h *harness.Host, rxed string, settings ...string) {
	h.Command(rxed, "version").Check().MustMatch(`^rxed \S+ \(protocol \d+`)
	h.Command(rxed, "demo").Env(settings...).Check()
	h.Command(rxed, "run", "--private", "ibv_devinfo").Env(settings...).Check().MustContain(devices...)
}

// The packaging tests take the binary as it is, since other tests are using it.
const keepBinary = "--old-file=bin/rxed"

func TestMakeInstall(t *testing.T) {
	h := harness.New(t)
	h.Binary()
	prefix := h.Path("my prefix")
	harness.InCheckout(t, "make", keepBinary, "install", "PREFIX="+prefix)
	mustWork(h, prefix+"/bin/rxed", "CC=no-such-compiler")
	unit, err := os.ReadFile(prefix + "/share/systemd/user/rxed.service")
	if want := `ExecStart="` + prefix + `/bin/rxed" serve`; err != nil || !strings.Contains(string(unit), want) {
		t.Errorf("the unit lacks %s: %v\n%s", want, err, unit)
	}
	h.Command("bash", "-c", `. "$0" && complete -p rxed`, prefix+"/share/bash-completion/completions/rxed").Check()
	h.Rxed("__complete", "run", "--pri").Result().MustContain("--private")

	stage := h.Path("stage")
	harness.InCheckout(t, "make", keepBinary, "install", "DESTDIR="+stage, "PREFIX=/usr")
	h.Command("grep", "-x", `ExecStart="/usr/bin/rxed" serve`, stage+"/usr/share/systemd/user/rxed.service").Check()
	harness.InCheckout(t, "make", "uninstall", "DESTDIR="+stage, "PREFIX=/usr")
	must(t, filepath.WalkDir(stage, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			t.Errorf("uninstall left %s", path)
		}
		return err
	}))
}

func TestMakeDist(t *testing.T) {
	h := harness.New(t)
	h.Binary()
	harness.InCheckout(t, "make", keepBinary, "dist", "VERSION=test", "ARCHES="+runtime.GOARCH, "DISTDIR="+h.Path("dist"))
	tarball := "dist/rxed-test-linux-" + runtime.GOARCH + ".tar.gz"
	h.Command("tar", "-xf", tarball, "--strip-components=1", "-C", h.Mkdir("local")).Check()
	mustWork(h, h.Path("local/bin/rxed"), "CC=no-such-compiler")
}

func TestGoInstall(t *testing.T) {
	h := harness.New(t)
	// These two settings let the build share its cache with make's.
	harness.InCheckout(t, "env", "GOBIN="+h.Path("gobin"), "CGO_ENABLED=0", "go", "install", "-trimpath", "./cmd/rxed")
	rxed := h.Path("gobin/rxed")
	h.Command(rxed, "run", "true").Env("CC=no-such-compiler").Result().MustExit(125).
		MustContain("needs a C compiler", "apt install")
	mustWork(h, rxed, "HOME=/") // which is read-only
}
