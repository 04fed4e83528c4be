//go:build linux

package harness

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Process is a command that has started.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	timeout        time.Duration
	stdout, stderr lockedBuffer
	exited         chan struct{}
	reported       bool // a failure message has shown the output
}

// Start starts the command. The end of the test kills its process group.
func (c Command) Start() *Process {
	t := c.host.t
	t.Helper()
	argv := c.commandLine()
	p := &Process{t: t, cmd: exec.Command(argv[0], argv[1:]...), timeout: c.timeout, exited: make(chan struct{})}
	p.cmd.Dir = c.host.Dir
	p.cmd.Env = withSettings(c.host.env, c.env)
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	if c.stdin != "" {
		p.cmd.Stdin = strings.NewReader(c.stdin)
	}
	p.cmd.WaitDelay = 5 * time.Second // for descendants that hold its output open
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}

	started := make(chan error)
	go func() {
		// The thread stays for the wait, because its death would send Pdeathsig.
		runtime.LockOSThread()
		err := c.host.enter()
		if !c.privileged {
			dropPrivilege(p.cmd.SysProcAttr)
		}
		if err == nil {
			err = p.cmd.Start()
		}
		started <- err
		if err == nil {
			_ = p.cmd.Wait() // ProcessState tells the outcome.
			close(p.exited)
		}
	}()
	must(t, <-started)
	t.Cleanup(func() {
		if t.Failed() && !p.reported {
			t.Log(p.snapshot())
		}
		p.Kill()
	})
	return p
}

// Pid returns the id of the process, which for [Host.Run] is "rxed run".
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// ProgramPid returns the id of the process, or of its descendant, that runs the named program.
func (p *Process) ProgramPid(program string) int {
	p.t.Helper()
	var pid int
	p.Await(program+" to start", func() bool {
		pid = findDescendant(p.Pid(), filepath.Base(program))
		return pid != 0
	})
	return pid
}

func findDescendant(pid int, name string) int {
	if exe, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); err == nil && filepath.Base(exe) == name {
		return pid
	}
	// Processes come and go, so errors only mean "not this one".
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		if fields := statFields(path); len(fields) > 1 && fields[1] == strconv.Itoa(pid) {
			child, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			if found := findDescendant(child, name); found != 0 {
				return found
			}
		}
	}
	return 0
}

// statFields returns the fields of a /proc/PID/stat file from the state on.
func statFields(path string) []string {
	stat, err := os.ReadFile(path)
	if err != nil {
		return nil
	}
	return strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
}

// Signal sends a signal to the process alone.
func (p *Process) Signal(sig syscall.Signal) {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(sig))
}

// Kill ends the process and its group at once, and waits for it.
func (p *Process) Kill() {
	if !p.Exited() {
		_ = syscall.Kill(-p.Pid(), syscall.SIGKILL) // It may have gone since.
		<-p.exited
	}
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Await is [Eventually], but fails as soon as the process has ended.
func (p *Process) Await(what string, done func() bool) {
	p.t.Helper()
	Eventually(p.t, what, func() bool {
		p.t.Helper()
		gone := p.Exited()
		if done() {
			return true
		}
		if gone {
			p.snapshot().fail("ended while the test waited for " + what)
		}
		return false
	})
}

// AwaitOutput waits until either stream contains text. C programs buffer their
// standard output unless they flush it or run under "stdbuf -oL".
func (p *Process) AwaitOutput(text string) {
	p.t.Helper()
	p.Await(strconv.Quote(text), func() bool { return strings.Contains(p.Output(), text) })
}

// AwaitTCP waits until the TCP port is listening in the process's network namespace.
func (p *Process) AwaitTCP(port Port) {
	p.t.Helper()
	p.Await("TCP port "+port.String(), func() bool { return listening(p.Pid(), port) })
}

// Output returns standard output so far, followed by standard error so far.
func (p *Process) Output() string { return p.stdout.String() + p.stderr.String() }

// Wait waits for the process to end.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(p.timeout):
		p.snapshot().fail(fmt.Sprint("did not end within ", p.timeout))
	}
	return p.snapshot()
}

func (p *Process) snapshot() Result {
	r := Result{process: p, ExitCode: stillRunning}
	if p.Exited() {
		r.ExitCode = p.cmd.ProcessState.ExitCode()
		if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
			r.ExitCode = 128 + int(status.Signal())
		}
	}
	r.Stdout, r.Stderr = p.stdout.String(), p.stderr.String()
	return r
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf strings.Builder
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
