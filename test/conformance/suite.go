//go:build linux

// Package conformance runs rdma-core's own test suite, as python3-pyverbs
// installs it. testdata/DEVICE.txt lists the tests that are not expected to pass, and why.
package conformance

import (
	"compress/gzip"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

const (
	suiteDir = "usr/share/doc/rdma-core/tests"
	// listedRelease is the release of rdma-core that the lists describe.
	listedRelease = "44."
)

// otherVendors matches the modules that test other providers' own interfaces, or a GPU's, or a card without its driver.
func otherVendors(d harness.Device) *regexp.Regexp {
	if d == harness.Mlx5 {
		return regexp.MustCompile(`^test_(mlx5_(cuda|vfio)|efa|cuda|mana|hns)`)
	}
	return regexp.MustCompile(`^test_(mlx5|efa|cuda|mana|hns)`)
}

type result struct {
	Outcome outcome `json:"outcome"`
	Detail  string  `json:"detail"`
}

func testdata(t *testing.T, name string) []byte {
	t.Helper()
	return readFile(t, filepath.Join(harness.Root(t), "test/conformance/testdata", name))
}

// Prepare copies the suite of the system at root, most of which Debian has compressed, to the host.
// It returns the command that runs it from there on a device, which must be as root to try raw packet QPs.
func Prepare(t *testing.T, h *harness.Host, root string, d harness.Device) (argv []string) {
	t.Helper()
	entries, err := os.ReadDir(filepath.Join(root, suiteDir))
	if err != nil {
		t.Fatalf("%v; \"make packages\" installs the suite", err)
	}
	h.Mkdir("tests")
	foreign := otherVendors(d)
	for _, entry := range entries {
		if !entry.IsDir() && !foreign.MatchString(entry.Name()) {
			h.WriteFile("tests/"+strings.TrimSuffix(entry.Name(), ".gz"),
				readFile(t, filepath.Join(root, suiteDir, entry.Name())))
		}
	}
	h.WriteFile("report.py", testdata(t, "report.py"))
	return []string{
		"/usr/bin/python3", "report.py", "tests/run_tests.py", "-v", "--dev", d.Name, "--port", "1", "--gid", d.GID(),
	}
}

// Judge compares the outcomes of a run with the lists, and returns how many tests have passed.
func Judge(t *testing.T, h *harness.Host, root string, d harness.Device, run harness.Result) (passed int) {
	t.Helper()
	if run.ExitCode > 1 {
		t.Fatalf("the suite did not end by itself:\n%v", run)
	}
	var results map[string]result
	h.ReadJSON("outcomes.json", &results)
	list, counts := readList(t, "common.txt", d.Name+".txt"), map[outcome]int{}
	release := h.Command("dpkg-query", "--admindir", filepath.Join(root, "var/lib/dpkg"), "-W", "-f", "${Version}",
		"python3-pyverbs").Privileged().Check().Stdout
	exact := strings.HasPrefix(release, listedRelease)
	if !exact {
		list = append(list, readList(t, "later.txt")...)
	}
	for _, name := range slices.Sorted(maps.Keys(results)) {
		got, want := results[name], list.expect(name)
		counts[got.Outcome]++
		// Another release has other tests, so there only a failure counts.
		if !slices.Contains(want, got.Outcome) && (exact || got.Outcome == fail) {
			t.Errorf("%s: %s, want %s\n%s", name, got.Outcome, want, got.Detail)
		}
	}
	if unused := list.unused(); exact && len(unused) > 0 {
		t.Errorf("the suite has no tests that match %q", unused)
	}
	t.Logf("rdma-core %s on %s: %d pass, %d skip, %d fail", release, d.Name, counts[pass], counts[skip], counts[fail])
	return counts[pass]
}

// readFile returns a file's contents, uncompressed.
func readFile(t *testing.T, path string) []byte {
	t.Helper()
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	var r io.Reader = file
	if strings.HasSuffix(path, ".gz") {
		r, err = gzip.NewReader(file)
		if err != nil {
			t.Fatal(err)
		}
	}
	data, err := io.ReadAll(r)
	if err != nil {
		t.Fatal(err)
	}
	return data
}
