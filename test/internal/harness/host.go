//go:build linux

// Package harness runs rxed and unmodified RDMA programs as a user would.
//
// A test makes a [Host] and runs commands on it:
//
//	h := harness.New(t)
//	d := h.Serve()
//	h.Run("ibv_devinfo", "-v").Check()
//	h.Pair("ibv_rc_pingpong", "-g", "1").With("--only", "rxe0").Check()
//	d.MustHaveCarried("rxe0", 2000)
//
// Commands have no capability, and run as nobody when the test runs as root. Every method fails the
// test when it cannot do its job, so call them from the test's goroutine.
// Whatever a host started ends with the test.
//
// Two environment variables change what is tested. RXED_TEST_BINARY names an
// rxed to use instead of building one. RXED_TEST_RDMA_CORE names the prefix of
// another rdma-core, whose programs, headers and libraries then come first.
package harness

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

	// patience bounds every wait. Only a failing test uses it up.
	patience = 2 * time.Minute
)

// Host is one user's view of a machine: a home, a runtime folder and a network
// namespace. Daemons and runs on different hosts never meet by accident.
type Host struct {
	// Dir is the home and working directory. Commands may write to it.
	Dir string

	t     testing.TB
	env   []string
	netns *os.File // nil for the test's own namespace
}

// New returns a host in the test's own network namespace.
func New(t testing.TB) *Host {
	t.Helper()
	unix.Umask(0o022) // so that commands can read what the test builds
	dir, err := os.MkdirTemp(hostsFolder(t), "rxed-test-")
	must(t, err)
	t.Cleanup(func() {
		if err := os.RemoveAll(dir); err != nil {
			t.Logf("cleaning up: %v", err)
		}
	})
	h := &Host{Dir: dir, t: t}
	h.own(dir)
	path := h.Mkdir("bin") + ":"
	if prefix := rdmaCorePrefix(); prefix != "" {
		path += prefix + "/bin:"
		h.Setenv("LD_LIBRARY_PATH=" + prefix + "/lib")
	}
	h.Setenv("PATH="+path+systemPath, "HOME="+dir, "XDG_RUNTIME_DIR="+h.Mkdir("run"), "TMPDIR="+h.Mkdir("tmp"),
		"LC_ALL=C")
	h.needRDMACore()
	return h
}

// hostsFolder returns a folder from which any user can run programs, and whose path is short enough
// for sockets. Neither the checkout nor t.TempDir need be one.
func hostsFolder(t testing.TB) string {
	t.Helper()
	for _, dir := range []string{"/tmp", "/var/tmp", "/dev/shm"} {
		var mount unix.Statfs_t
		if unix.Statfs(dir, &mount) == nil && mount.Flags&unix.ST_NOEXEC == 0 && unix.Access(dir, unix.W_OK) == nil {
			return dir
		}
	}
	t.Skip("/tmp, /var/tmp and /dev/shm are all read-only or mounted noexec")
	return ""
}

// For returns the host as a subtest sees it.
func (h *Host) For(t testing.TB) *Host {
	same := *h
	same.t = t
	return &same
}

// Setenv adds NAME=VALUE settings to the environment of later commands, which
// inherit nothing from the test's. A bare NAME removes that variable.
func (h *Host) Setenv(settings ...string) { h.env = withSettings(h.env, settings) }

func withSettings(env, settings []string) []string {
	for _, setting := range settings {
		name, _, hasValue := strings.Cut(setting, "=")
		kept := make([]string, 0, len(env)+1)
		for _, old := range env {
			if !strings.HasPrefix(old, name+"=") {
				kept = append(kept, old)
			}
		}
		env = kept
		if hasValue {
			env = append(env, setting)
		}
	}
	return env
}

// Path returns the path of name below [Host.Dir].
func (h *Host) Path(name string) string { return filepath.Join(h.Dir, name) }

// Mkdir makes a private folder below [Host.Dir] and returns its path.
func (h *Host) Mkdir(name string) string {
	h.t.Helper()
	must(h.t, os.Mkdir(h.Path(name), 0o700))
	h.own(h.Path(name))
	return h.Path(name)
}

// WriteFile writes a file below [Host.Dir] and returns its path.
func (h *Host) WriteFile(name string, data []byte) string {
	h.t.Helper()
	// A command that is waiting for the file must find it whole.
	draft := h.Path(name + ".draft")
	must(h.t, os.WriteFile(draft, data, 0o600))
	h.own(draft)
	must(h.t, os.Rename(draft, h.Path(name)))
	return h.Path(name)
}

// ReadFile returns the contents of a file below [Host.Dir].
func (h *Host) ReadFile(name string) []byte {
	h.t.Helper()
	data, err := os.ReadFile(h.Path(name))
	must(h.t, err)
	return data
}

// ReadJSON decodes a file below [Host.Dir].
func (h *Host) ReadJSON(name string, into any) {
	h.t.Helper()
	must(h.t, json.Unmarshal(h.ReadFile(name), into))
}

// Eventually polls until done reports true. What completes "waiting for".
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s after %v", what, patience)
		}
		time.Sleep(pause)
	}
}

func rdmaCorePrefix() string { return os.Getenv("RXED_TEST_RDMA_CORE") }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
