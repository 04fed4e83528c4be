//go:build linux

// Package library_test uses the Go library as its users do: from other modules, systems and processes.
package library_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

const module = "github.com/rxed-project/rxed"

// goTool runs the go command without cgo.
func goTool(t *testing.T, dir string, args ...string) string {
	t.Helper()
	return harness.InCheckout(t, append([]string{"env", "-C", dir, "CGO_ENABLED=0", "GOWORK=off", "RXED_SOCKET=", "go"},
		args...)...)
}

func TestAnotherModuleImportsTheLibrary(t *testing.T) {
	root, dir := harness.Root(t), t.TempDir()
	sums, err := os.ReadFile(filepath.Join(root, "go.sum"))
	err = errors.Join(err, os.WriteFile(filepath.Join(dir, "go.sum"), sums, 0o600))
	if err := errors.Join(err, os.CopyFS(dir, os.DirFS("testdata/outside"))); err != nil {
		t.Fatal(err)
	}
	goTool(t, dir, "mod", "init", "example.com/outside")
	goTool(t, dir, "mod", "edit", "-require", module+"@v0.0.0", "-replace", module+"="+root)
	out := goTool(t, dir, "test", "-mod=mod", "-trimpath", "-count=1", "-v")
	if !strings.Contains(out, "--- PASS: TestWrite") {
		t.Errorf("the test did not run:\n%s", out)
	}
}

func TestTheLibraryStaysLight(t *testing.T) {
	for pkg, unwanted := range map[string][]string{
		"verbs":           {module + "/internal/core", module + "/internal/transport", "gopacket", "netlink"},
		"verbs/verbstest": {"prometheus", "cobra"},
	} {
		imports := goTool(t, harness.Root(t), "list", "-deps", "./"+pkg)
		for _, name := range unwanted {
			if strings.Contains(imports, name) {
				t.Errorf("%s depends on %s", pkg, name)
			}
		}
	}
}

func TestTheManualShowsTheTestThatRuns(t *testing.T) {
	source, err := os.ReadFile("testdata/outside/outside_test.go")
	manual, err2 := os.ReadFile(filepath.Join(harness.Root(t), "docs", "go.md"))
	if err := errors.Join(err, err2); err != nil {
		t.Fatal(err)
	}
	if _, body, _ := strings.Cut(string(source), "\nfunc "); !strings.Contains(string(manual), "func "+body) {
		t.Error("docs/go.md does not quote testdata/outside/outside_test.go")
	}
}
