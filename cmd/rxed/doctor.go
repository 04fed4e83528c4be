package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/spf13/cobra"

	"github.com/rxed-project/rxed/internal/attach"
	"github.com/rxed-project/rxed/internal/control/proto"
)

// grade ranks the outcome of a check.
type grade string

const (
	gradeOK   grade = "ok"
	gradeNote grade = "note"
	gradeFail grade = "FAIL"
)

// doctor prints checks as it makes them.
type doctor struct{ failures int }

func doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check this machine, and say how to mend what is wrong",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			var d doctor
			d.report(gradeOK, "version", "%s", version())
			d.checkProcessors()
			d.checkMemoryAccess()
			d.checkRealDevices()
			d.checkDaemon()
			if d.checkFolders() {
				d.checkRun()
			}
			if d.failures > 0 {
				return fmt.Errorf("%s failed", counted(d.failures, "check"))
			}
			return nil
		},
	}
}

func (d *doctor) report(g grade, topic, format string, args ...any) {
	if g == gradeFail {
		d.failures++
	}
	for line := range strings.SplitSeq(strings.TrimSpace(fmt.Sprintf(format, args...)), "\n") {
		fmt.Printf("%-4s  %-14s  %s\n", g, topic, printable(line))
		g, topic = "", ""
	}
}

func (d *doctor) checkProcessors() {
	if runtime.NumCPU() > 1 {
		d.report(gradeOK, "processors", "%d", runtime.NumCPU())
		return
	}
	d.report(gradeNote, "processors", "1, so programs that spin will be slow\nGive this machine or container a second.")
}

func (d *doctor) checkMemoryAccess() {
	const topic = "memory access"
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // absent without Yama
	switch level, err := strings.TrimSpace(string(scope)), readOwnMemory(); {
	case err != nil:
		d.report(gradeFail, topic, "%v\nMount /proc, and do not run in a sandbox that forbids /proc/self/mem.", err)
	case level == "2" || level == "3":
		d.report(gradeNote, topic, "Yama's ptrace_scope is %s, so large transfers take the slower way, through /proc/self/mem", level)
	default:
		d.report(gradeOK, topic, "/proc/self/mem is usable")
	}
}

func readOwnMemory() error {
	mem, err := os.OpenFile("/proc/self/mem", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer mem.Close()
	_, err = mem.ReadAt(make([]byte, 1), int64(uintptr(unsafe.Pointer(&release))))
	return err
}

func (d *doctor) checkRealDevices() {
	entries, _ := os.ReadDir("/sys/class/infiniband") // absent on most machines
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if len(names) > 0 {
		d.report(gradeNote, "kernel devices", "programs under rxed do not see %s", strings.Join(names, ", "))
	}
}

func (d *doctor) checkDaemon() {
	daemon := &target{}
	conn, err := daemon.dial()
	switch {
	case err == nil:
		_ = conn.Close()
		d.report(gradeOK, "daemon", "listening on %s", daemon.socket)
	case errors.Is(err, errNoDaemon):
		d.report(gradeOK, "daemon", `none is running; "rxed run" starts one`)
	case daemon.socket == "" && os.Getenv(proto.EnvSocket) == "":
		d.report(gradeNote, "daemon", "%v", err)
	default:
		d.report(gradeFail, "daemon", "%v", err)
	}
}

func (d *doctor) checkFolders() bool {
	return d.checkPath("runtime folder", attach.RuntimeFolder) && d.checkPath("shim", attach.InstallShim)
}

func (d *doctor) checkPath(topic string, find func() (string, error)) bool {
	path, err := find()
	if err != nil {
		d.report(gradeFail, topic, "%v", err)
		return false
	}
	d.report(gradeOK, topic, "%s", path)
	return true
}

// checkRun tries the real thing: a daemon, the shim, and the machine's own libibverbs.
func (d *doctor) checkRun() {
	run, err := (&runOptions{private: true, only: new([]string)}).begin()
	if err != nil {
		d.report(gradeFail, "emulator", "%v", err)
		return
	}
	defer run.release()
	output := func(argv ...string) (string, error) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		cmd.Env = append(os.Environ(), run.attachment.Settings(os.Getenv)...)
		out, err := cmd.CombinedOutput()
		return string(out), err
	}

	listing, err := output("/bin/sh", "-c", "cd /sys/class/infiniband && echo *")
	devices := strings.Fields(listing)
	if err != nil || !slices.Contains(devices, "rxe0") {
		d.report(gradeFail, "preloading", "/bin/sh does not see the devices: %s\nThe shim needs dynamically linked programs on glibc.", strings.TrimSpace(listing))
		return
	}
	d.report(gradeOK, "preloading", "programs see %s", strings.Join(devices, ", "))

	if _, err := exec.LookPath("ibv_devinfo"); err != nil {
		d.report(gradeNote, "libibverbs", "not checked, because ibv_devinfo is not installed\n"+
			"C programs need the providers: apt install ibverbs-providers ibverbs-utils, or dnf install libibverbs-utils.")
		return
	}
	for _, name := range devices {
		if out, err := output("ibv_devinfo", "-d", name); err == nil && strings.Contains(out, "PORT_ACTIVE") {
			d.report(gradeOK, name, "libibverbs opens it, and its port is active")
		} else {
			d.report(gradeFail, name, "%s\nIts provider may be missing: apt install ibverbs-providers. An old rdma-core has none for erdma.", strings.TrimSpace(out))
		}
	}
}
