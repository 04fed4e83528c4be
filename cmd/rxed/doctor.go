package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rxed-project/rxed/internal/attach"
	"github.com/rxed-project/rxed/internal/cluster"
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
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this machine, and say how to mend what is wrong",
		Args:  cobra.NoArgs,
	}
	client := cmd.Flags().Bool("client", false, "be the program that the doctor tries")
	cmd.Flags().Lookup("client").Hidden = true
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *client {
			return doctorClient(cmd.Context())
		}
		return new(doctor).examine()
	}
	return cmd
}

func (d *doctor) examine() error {
	d.report(gradeOK, "version", "%s", version())
	d.checkProcessors()
	d.checkYama()
	d.checkRealDevices()
	d.checkDaemon()
	if d.checkFolders() {
		d.checkPrograms()
		d.checkClusters()
	}
	if d.failures > 0 {
		return fmt.Errorf("%s failed", counted(d.failures, "check"))
	}
	return nil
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

func (d *doctor) checkYama() {
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // absent without Yama
	if level := strings.TrimSpace(string(scope)); level == "2" || level == "3" {
		d.report(gradeNote, "memory access",
			"Yama's ptrace_scope is %s, so large transfers take the slower way, through /proc/self/mem", level)
	}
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

func (d *doctor) checkClusters() {
	c, err := cluster.Start(cluster.Config{Hosts: 1})
	if err != nil {
		d.report(gradeNote, "clusters", `"rxed cluster" cannot start: %v`, err)
		return
	}
	c.Close()
	d.report(gradeOK, "clusters", "this user may make the namespaces")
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
