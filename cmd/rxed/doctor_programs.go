package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/attach"
	"github.com/rxed-project/rxed/internal/control/admin"
	"github.com/rxed-project/rxed/internal/core"
)

// programLimit is how long one of the doctor's programs may take.
const programLimit = 30 * time.Second

const installHint = "apt install ibverbs-providers librdmacm1, or dnf install libibverbs librdmacm."

// outcome is how one of the doctor's programs ended.
type outcome struct {
	status attach.ProbeStatus
	// account holds what it printed, and the daemon's reasons.
	account string
}

// checkPrograms runs programs against a private daemon, as "rxed run" would.
func (d *doctor) checkPrograms() {
	options := runOptions{private: true, devices: core.ModelNames()}
	daemon, err := options.begin()
	if err != nil {
		d.report(gradeFail, "emulator", "%v", err)
		return
	}
	defer daemon.release()
	status, err := admin.GetStatus.Call(daemon.conn, false)
	if err != nil {
		d.report(gradeFail, "emulator", "%v", err)
		return
	}
	d.checkGoProgram(daemon)

	command, err := attach.ProbeCommand()
	if err != nil {
		d.report(gradeNote, "preloading", "not checked: %v\nOnly programs that use rxed's Go library see the devices.",
			err)
		return
	}
	probe := func(p attach.Probe, only ...string) outcome { return daemon.try(command, only, p.Setting()) }
	if nodes := probe(attach.ProbeNodes); nodes.status != attach.ProbePassed {
		d.report(gradeFail, "preloading", "%s cannot open the devices\n%s", command[0], nodes.account)
		return
	}
	d.report(gradeOK, "preloading", "C programs see the devices, and can open them")

	var outcomes []outcome
	for _, device := range status.Devices {
		outcomes = append(outcomes, probe(attach.ProbeVerbs, device.Name))
	}
	if d.judgeDevices(status.Devices, outcomes) {
		d.judgeConnection(probe(attach.ProbeCM))
	}
}

func (d *doctor) checkGoProgram(daemon *lease) {
	const topic = "Go library"
	self, err := os.Executable()
	if err != nil {
		d.report(gradeFail, topic, "%v", err)
		return
	}
	if o := daemon.try([]string{self, "doctor", "--client"}, nil); o.status != attach.ProbePassed {
		d.report(gradeFail, topic, "%s", o.account)
		return
	}
	d.report(gradeOK, topic, "another process connects with rdma_cm, and moves data over each device")
}

// judgeDevices reports whether libibverbs can use any device.
func (d *doctor) judgeDevices(devices []report.Device, outcomes []outcome) (usable bool) {
	if outcomes[0].status == attach.ProbeNoLibrary {
		d.report(gradeNote, "libibverbs", "not checked; %s\nC programs need it: %s", outcomes[0].account, installHint)
		return false
	}
	for _, o := range outcomes {
		usable = usable || o.status == attach.ProbePassed
	}
	for i, o := range outcomes {
		switch name := devices[i].Name; {
		case o.status == attach.ProbePassed:
			d.report(gradeOK, name, "libibverbs opens it, and moves data")
		case o.status != attach.ProbeNoProvider:
			d.report(gradeFail, name, "%s", o.account)
		case usable:
			d.report(gradeNote, name, "C programs do not see it, because this rdma-core has no provider for it")
		default:
			d.report(gradeFail, name, "%s\nInstall the providers: %s", o.account, installHint)
		}
	}
	return usable
}

func (d *doctor) judgeConnection(o outcome) {
	const topic = "rdma_cm"
	switch o.status {
	case attach.ProbePassed:
		d.report(gradeOK, topic, "librdmacm makes a connection")
	case attach.ProbeNoLibrary:
		d.report(gradeNote, topic, "not checked; %s\nMany C programs need librdmacm: %s", o.account, installHint)
	default:
		d.report(gradeFail, topic, "%s", o.account)
	}
}

// try runs a program in a run of its own, on this lease's daemon.
func (l *lease) try(argv, only []string, settings ...string) outcome {
	run := &lease{attachment: attach.Attachment{Shim: l.attachment.Shim}}
	if err := run.join(l.socket, admin.RunOptions{Only: only, Sysfs: true}); err != nil {
		return outcome{attach.ProbeFailed, err.Error()}
	}
	defer run.release()
	ctx, cancel := context.WithTimeout(context.Background(), programLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = append(append(os.Environ(), run.attachment.Settings(os.Getenv)...), settings...)
	out, err := cmd.CombinedOutput()

	o := outcome{status: attach.ProbeStatus(cmd.ProcessState.ExitCode())}
	lines := []string{strings.TrimSpace(string(out))}
	switch {
	case ctx.Err() != nil:
		lines = append(lines, fmt.Sprintf("It did not finish within %v.", programLimit))
	case err == nil:
		lines = []string{"The loader did not preload the shim."}
	case o.status < attach.ProbePassed || o.status > attach.ProbeNoProvider:
		lines = append(lines, fmt.Sprintf("%s: %v", argv[0], err))
	}
	findings, err := admin.EndRun.Call(run.conn, run.token)
	for _, f := range findings {
		if !strings.Contains(lines[0], f.Message) {
			lines = append(lines, f.Message+".")
		}
		if f.Remedy != "" {
			lines = append(lines, f.Remedy)
		}
	}
	if err != nil {
		lines = append(lines, err.Error())
	}
	o.account = strings.TrimSpace(strings.Join(lines, "\n"))
	return o
}
