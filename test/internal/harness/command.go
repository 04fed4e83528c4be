//go:build linux

package harness

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Command describes a command to run on a host. Methods that change it return
// a copy, so one value can serve as a template.
type Command struct {
	host       *Host
	argv       []string
	underRxed  bool
	runFlags   []string
	env        []string
	stdin      string
	privileged bool
	timeout    time.Duration
}

// Command describes a program that runs as it is, outside "rxed run".
func (h *Host) Command(argv ...string) Command {
	return Command{host: h, argv: argv, timeout: patience}
}

// Rxed describes "rxed ARGS...".
func (h *Host) Rxed(args ...string) Command {
	h.t.Helper()
	return h.Command(h.Binary()).Args(args...)
}

// Run describes "rxed run -- ARGV...". It uses the daemon from [Host.Serve] if
// there is one, and otherwise an automatic daemon.
func (h *Host) Run(argv ...string) Command {
	c := h.Command(argv...)
	c.underRxed, c.runFlags = true, h.modeFlags()
	return c
}

// With adds flags of "rxed run".
func (c Command) With(runFlags ...string) Command {
	c.runFlags = slices.Concat(c.runFlags, runFlags)
	return c
}

// Args adds arguments of the program.
func (c Command) Args(args ...string) Command {
	c.argv = slices.Concat(c.argv, args)
	return c
}

// Env changes the environment as [Host.Setenv] does, for this command alone.
func (c Command) Env(settings ...string) Command {
	c.env = slices.Concat(c.env, settings)
	return c
}

// Stdin sets the command's standard input, which is otherwise empty.
func (c Command) Stdin(text string) Command {
	c.stdin = text
	return c
}

// Privileged keeps the test's own user and capabilities.
func (c Command) Privileged() Command {
	c.privileged = true
	return c
}

// Timeout replaces the two minutes that [Process.Wait] allows.
func (c Command) Timeout(d time.Duration) Command {
	c.timeout = d
	return c
}

// Result runs the command to its end, whatever its exit status.
func (c Command) Result() Result {
	c.host.t.Helper()
	return c.Start().Wait()
}

// Check runs the command, which must exit with 0 and get no line from rxed.
func (c Command) Check() Result {
	c.host.t.Helper()
	r := c.Result().MustSucceed().MustBeQuiet()
	r.process.reported = true // It has no part in a later failure.
	return r
}

// commandLine returns the words to execute.
func (c Command) commandLine() []string {
	c.host.t.Helper()
	c.host.needTool(c.argv[0])
	if slices.Contains(c.runFlags, "--strict") {
		needLockedMemory(c.host.t, 4<<20)
	}
	if c.underRxed {
		return slices.Concat([]string{c.host.Binary(), "run"}, c.runFlags, []string{"--"}, c.argv)
	}
	return slices.Concat([]string{c.host.lookPath(c.argv[0])}, c.argv[1:])
}

func (h *Host) lookPath(program string) string {
	h.t.Helper()
	path, ok := h.findProgram(program)
	if !ok {
		h.t.Fatalf(`%s is not installed; "make packages" installs what the tests need`, program)
	}
	return path
}

// findProgram looks in the host's PATH rather than the test's.
func (h *Host) findProgram(program string) (path string, ok bool) {
	if strings.Contains(program, "/") {
		return program, true
	}
	for _, setting := range h.env {
		if dirs, ok := strings.CutPrefix(setting, "PATH="); ok {
			for _, dir := range filepath.SplitList(dirs) {
				if path, err := exec.LookPath(filepath.Join(dir, program)); err == nil {
					return path, true
				}
			}
		}
	}
	return "", false
}
