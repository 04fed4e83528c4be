//go:build linux && conformance

// Package conformance runs rdma-core's own test suite, as python3-pyverbs
// installs it, on every device. testdata/DEVICE.txt lists the tests that are
// not expected to pass, and why.
package conformance

import (
	"compress/gzip"
	"encoding/json"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rxed-project/rxed/test/internal/harness"
)

const (
	suiteDir = "/usr/share/doc/rdma-core/tests"
	// listedRelease is the release of rdma-core that the lists describe.
	listedRelease = "44."
)

// otherVendors matches the modules that test other providers' own interfaces, or a GPU's.
var otherVendors = regexp.MustCompile(`^test_(mlx5|efa|cuda|mana|hns)`)

type result struct {
	Outcome outcome `json:"outcome"`
	Detail  string  `json:"detail"`
}

func TestPyverbs(t *testing.T) {
	harness.ForDevices(t, 0, func(t *testing.T, d harness.Device) {
		h := harness.New(t)
		daemon := h.Serve()
		list := readList(t, "testdata/common.txt", "testdata/"+d.Name+".txt")
		results := runSuite(t, h, d)

		counts := map[outcome]int{}
		release := h.Command("dpkg-query", "-W", "-f", "${Version}", "python3-pyverbs").Check().Stdout
		exact := strings.HasPrefix(release, listedRelease)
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
		t.Logf("rdma-core %s on %s: %d pass, %d skip, %d fail", release, d.Name, counts[pass], counts[skip],
			counts[fail])
		daemon.MustHaveCarried(d.Name, 100)
		daemon.AwaitNoClients()
	})
}

func runSuite(t *testing.T, h *harness.Host, d harness.Device) (results map[string]result) {
	t.Helper()
	unpackSuite(t, h)
	report := h.WriteFile("report.py", readFile(t, "testdata/report.py"))
	harness.ReserveCPUs(t)
	// The suite makes mistakes on purpose, so rxed has things to say.
	run := h.Run("/usr/bin/python3", report, h.Path("tests/run_tests.py"), "-v", "--dev", d.Name, "--port", "1",
		"--gid", "1").With("--only", d.Name).Timeout(10 * time.Minute).Result()
	if run.ExitCode > 1 {
		t.Fatalf("the suite did not end by itself:\n%v", run)
	}
	if err := json.Unmarshal(h.ReadFile("outcomes.json"), &results); err != nil {
		t.Fatal(err)
	}
	return results
}

// unpackSuite copies the suite, most of which Debian has compressed, to the host.
func unpackSuite(t *testing.T, h *harness.Host) {
	t.Helper()
	entries, err := os.ReadDir(suiteDir)
	if err != nil {
		t.Fatalf("%v; \"make packages\" installs the suite", err)
	}
	h.Mkdir("tests")
	for _, entry := range entries {
		if !entry.IsDir() && !otherVendors.MatchString(entry.Name()) {
			h.WriteFile("tests/"+strings.TrimSuffix(entry.Name(), ".gz"),
				readFile(t, filepath.Join(suiteDir, entry.Name())))
		}
	}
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
