//go:build compat

// Package compat_test holds today's rxed to what earlier releases offered.
//
// Each folder of testdata/releases is named after a release's commit or tag. It holds the lists of
// that release's names, and configuration files that it read. docs/testing.md says how to add one.
package compat_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

const (
	module   = "github.com/rxed-project/rxed"
	releases = "testdata/releases"
)

// release is a commit or a tag.
type release string

func forReleases(t *testing.T, test func(*testing.T, release)) {
	folders, err := os.ReadDir(releases)
	if err != nil || len(folders) == 0 {
		t.Fatalf("%s names no release: %v", releases, err)
	}
	for _, folder := range folders {
		t.Run(folder.Name(), func(t *testing.T) { test(t, release(folder.Name())) })
	}
}

func (r release) path(name string) string { return filepath.Join(releases, string(r), name) }

// export takes the release's source from git's history, and returns its folder.
func (r release) export(t *testing.T) string {
	t.Helper()
	root, dir := harness.Root(t), t.TempDir()
	out, err := exec.Command("git", "-C", root, "rev-parse", "--verify", string(r)+"^{commit}").CombinedOutput()
	if err != nil {
		t.Fatalf("release %s is built from git's history, which does not have it here. A shallow clone needs "+
			"\"git fetch --unshallow\"; a copy without .git cannot run this check.\ngit: %s", r, out)
	}
	archive := filepath.Join(t.TempDir(), "release.tar")
	run(t, root, "git", "archive", "--output", archive, string(r))
	run(t, dir, "tar", "-xf", archive)
	return dir
}

// buildClient builds testdata/client with the Go library in source.
func buildClient(t *testing.T, source string) string {
	t.Helper()
	must(t, os.CopyFS(filepath.Join(source, "client"), os.DirFS("testdata/client")))
	run(t, source, "go", "test", "-c", "-o", "client.test", "./client")
	return filepath.Join(source, "client.test")
}

// run runs a build tool, and returns its standard output.
func run(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off", "GOFLAGS=-trimpath -buildvcs=false")
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", strings.Join(argv, " "), err, out, &stderr)
	}
	return string(out)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
