//go:build linux

package harness

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// Daemon is a running "rxed serve".
type Daemon struct {
	*Process
	// Socket is the path that it listens on.
	Socket string

	host    *Host
	stopped bool
}

// Serve starts "rxed serve ARGS..." and points the host's later commands at
// it. The daemon must last until the test ends, and then stop cleanly, unless
// the test calls [Daemon.Stop] or [Daemon.Kill].
func (h *Host) Serve(args ...string) *Daemon {
	h.t.Helper()
	socket := h.Path("run/serve.sock")
	h.Setenv("RXED_SOCKET=" + socket)
	args = slices.Concat(args, deviceFlags(h.t, args))
	d := &Daemon{Process: h.Rxed("serve", "--socket", socket).Args(args...).Start(), Socket: socket, host: h}
	d.Await("the daemon's socket", func() bool {
		conn, err := net.Dial("unixpacket", socket)
		return err == nil && conn.Close() == nil
	})
	h.t.Cleanup(func() {
		if !d.stopped && !h.t.Failed() {
			d.Stop()
		}
	})
	return d
}

// Visit returns the daemon as a subtest sees it, and a new host whose commands use it.
func (d *Daemon) Visit(t testing.TB) (*Daemon, *Host) {
	t.Helper()
	h := New(t)
	h.netns = d.host.netns
	h.Setenv("RXED_SOCKET=" + d.Socket)
	return &Daemon{Process: &Process{t: t, cmd: d.cmd, exited: d.exited}, Socket: d.Socket, host: h}, h
}

// Stop sends SIGTERM and requires a clean exit. The result holds the daemon's log.
func (d *Daemon) Stop() Result {
	d.t.Helper()
	d.stopped = true
	if d.Exited() {
		d.snapshot().fail("ended before it was told to")
	}
	d.Signal(syscall.SIGTERM)
	return d.Wait().MustSucceed()
}

// Kill ends the daemon with SIGKILL, which leaves its socket behind.
func (d *Daemon) Kill() {
	d.stopped = true
	d.Process.Kill()
}

// OpenFiles counts the daemon's file descriptors.
func (d *Daemon) OpenFiles() int {
	d.t.Helper()
	entries, err := os.ReadDir(d.procPath("fd"))
	must(d.t, err)
	return len(entries)
}

// SharedMappings counts the daemon's mappings of memory that it shares with clients.
func (d *Daemon) SharedMappings() int {
	d.t.Helper()
	maps, err := os.ReadFile(d.procPath("maps"))
	must(d.t, err)
	return strings.Count(string(maps), "/memfd:")
}

// ResidentBytes returns the daemon's resident memory.
func (d *Daemon) ResidentBytes() int {
	d.t.Helper()
	statm, err := os.ReadFile(d.procPath("statm"))
	must(d.t, err)
	var size, resident int
	_, err = fmt.Sscan(string(statm), &size, &resident)
	must(d.t, err)
	return resident * os.Getpagesize()
}

// Wakeups counts how often the daemon's threads have been given a processor.
func (d *Daemon) Wakeups() int {
	d.t.Helper()
	paths, err := filepath.Glob(d.procPath("task/*/status"))
	must(d.t, err)
	total := 0
	for _, path := range paths {
		status, _ := os.ReadFile(path) // The thread may have ended.
		for line := range strings.Lines(string(status)) {
			if _, count, ok := strings.Cut(line, "voluntary_ctxt_switches:"); ok {
				n, err := strconv.Atoi(strings.TrimSpace(count))
				must(d.t, err)
				total += n
			}
		}
	}
	return total
}

func (d *Daemon) procPath(name string) string { return fmt.Sprintf("/proc/%d/%s", d.Pid(), name) }

// Holdings is what a daemon holds for its clients.
type Holdings struct{ OpenFiles, SharedMappings, ResidentBytes int }

// Holdings returns what the daemon holds once it has no clients.
func (d *Daemon) Holdings() Holdings {
	d.t.Helper()
	d.AwaitNoClients()
	return Holdings{d.OpenFiles(), d.SharedMappings(), d.ResidentBytes()}
}

// AwaitHoldings waits until the daemon has no clients, and holds no more than before.
func (d *Daemon) AwaitHoldings(before Holdings) {
	d.t.Helper()
	// Go's collector keeps some memory for reuse.
	const slack = 48 << 20
	now := d.Holdings()
	defer func() {
		if d.t.Failed() {
			d.t.Logf("the daemon held %+v, and now holds %+v", before, now)
		}
	}()
	d.Await("the daemon to let go", func() bool {
		now = Holdings{d.OpenFiles(), d.SharedMappings(), d.ResidentBytes()}
		return now.OpenFiles <= before.OpenFiles && now.SharedMappings <= before.SharedMappings &&
			now.ResidentBytes <= before.ResidentBytes+slack
	})
}
