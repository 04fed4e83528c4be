package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/attach"
	"github.com/rxed-project/rxed/internal/cluster"
	"github.com/rxed-project/rxed/internal/control/admin"
)

type runOptions struct {
	policy
	private, quiet bool
	pin            bool
	mountSysfs     bool
	only           []string
	devices        []string
	allowUsers     []int
	report         string
	faults         faultOptions
	startFeatures  startFeature
	// hosts is 0 except in "rxed cluster".
	hosts int
}

func runCommand() *cobra.Command {
	o := &runOptions{}
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run a program with the emulated devices",
		Long: `Run a program, and all that it starts, with the emulated devices.

It uses the daemon at $RXED_SOCKET; else, without --device, your "rxed serve";
else a daemon that starts by itself and that runs with the same devices share.
Mistakes in the use of RDMA are explained on standard error.`,
		Example: `  rxed run -- ibv_rc_pingpong -g 1
  rxed run -- ibv_rc_pingpong -g 1 localhost
  rxed run --private --strict --require-traffic -- make test`,
		DisableFlagsInUseLine: true,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("no command to run")
			}
			return nil
		},
		RunE: func(_ *cobra.Command, argv []string) error { return o.run(argv) },
	}
	o.addRunFlags(cmd)
	return cmd
}

func (o *runOptions) addRunFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.BoolVar(&o.private, "private", false, "give the command a daemon of its own, which ends with it")
	o.addFlags(cmd)
	flags.BoolVar(&o.quiet, "quiet", false, "print no findings")
	flags.StringVar(&o.report, "report", "", "write the findings and the traffic to `FILE` as JSON")
	onlyFlag(cmd, &o.only)
	pinFlag(cmd, &o.pin)
	flags.BoolVar(&o.mountSysfs, "mount-sysfs", false,
		"show the devices in /sys to programs that bypass libc, in a namespace of their own")
	deviceFlag(cmd, &o.devices)
	allowUserFlag(cmd, &o.allowUsers,
		"let the command's processes change to this `USER`; may repeat; implies --private")
	o.startFeatures = addFeatures(cmd, pcapFeature, o.faults.feature)
}

func (o *runOptions) run(argv []string) error {
	program, err := o.findProgram(argv[0])
	if err != nil {
		return cannotExecute(argv[0], err)
	}
	// A closed standard error must not end the run.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)

	var reportFile *os.File
	if o.report != "" {
		reportFile, err = os.Create(o.report)
		if err != nil {
			return withExitCode(exitCannotRun, fmt.Errorf("--report: %w", err))
		}
		defer reportFile.Close()
	}
	run, err := o.begin()
	if err != nil {
		return withExitCode(exitCannotRun, err)
	}
	defer run.release()
	findings, err := followFindings(&run.session, o.suppressions.List)
	if err != nil {
		return withExitCode(exitCannotRun, err)
	}
	finishFeatures, err := o.startFeatures(&run.session)
	if err != nil {
		findings.end()
		return withExitCode(exitCannotRun, err)
	}
	if obstacle := attach.Obstacle(program); obstacle != "" {
		run.note("%s", obstacle)
	}

	exit, launchErr := o.launch(run, program, argv)
	found := findings.end()
	err = finishFeatures()
	if launchErr != nil {
		return launchErr
	}
	outcome := runReport{Command: argv, ExitStatus: exit.Code}
	var aboutTheRun []report.Finding
	if usage, usageErr := admin.GetUsage.Call(run.conn, run.token); usageErr == nil {
		outcome.Traffic, aboutTheRun = usage.Traffic, o.findingsOfUsage(&usage, argv[0], run.private && o.hosts == 0)
	} else if o.requireTraffic {
		err = errors.Join(err, fmt.Errorf("--require-traffic: %w", usageErr))
	}
	outcome.Findings = findings.conclude(found, aboutTheRun)
	if reportFile != nil {
		err = errors.Join(err, outcome.write(reportFile))
	}
	return verdict(exit, o.judge(outcome.Findings), err)
}

func (o *runOptions) launch(run *lease, program string, argv []string) (attach.Exit, error) {
	if c := run.cluster; c != nil {
		command := cluster.Command{Host: cluster.FirstHost, Path: program, Argv: argv, Env: c.Settings(run.attachment)}
		return runOn(c.Folder, command, exitCannotRun)
	}
	settings := run.attachment.Settings(os.Getenv)
	if o.mountSysfs {
		exit, err := attach.LaunchMounted(program, argv, settings)
		if err != nil {
			return exit, cannotMount(err)
		}
		return exit, nil
	}
	exit, err := attach.Launch(program, argv, settings)
	if err != nil {
		return exit, cannotExecute(argv[0], err)
	}
	return exit, nil
}

func cannotExecute(name string, err error) error {
	if errors.Is(err, exec.ErrNotFound) {
		if info, err := os.Stat(name); err == nil && !info.IsDir() {
			return withExitCode(exitNotFound,
				fmt.Errorf("%s: command not found; for the file in this folder, write ./%[1]s", name))
		}
		return withExitCode(exitNotFound, fmt.Errorf("%s: command not found", name))
	}
	code := exitCannotUse
	if errors.Is(err, fs.ErrNotExist) {
		code = exitNotFound
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return withExitCode(code, fmt.Errorf("%s: %w", name, err))
}
