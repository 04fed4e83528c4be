package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/attach"
	"github.com/rxed-project/rxed/internal/cluster"
	"github.com/rxed-project/rxed/internal/control/admin"
)

// exitSSH is how ssh says that the failure is not the command's.
const exitSSH = 255

func clusterCommand() *cobra.Command {
	o := &runOptions{}
	cmd := &cobra.Command{
		Use:   "cluster [flags] [-- COMMAND...]",
		Short: "Run a program, or a shell, in a cluster of emulated hosts",
		Long: `Make the hosts host1 to hostN, each with its own network interface and devices,
and run a program, or a shell, on host1. "rxed on" and ssh reach the others.
All that runs in the cluster ends with the program.`,
		Example: `  rxed cluster --hosts 4 -- mpirun -H host1,host2,host3,host4 ./job
  rxed cluster --fault isolate=host2,after=5s,for=3s -- ./test.sh`,
		DisableFlagsInUseLine: true,
		Args: func(*cobra.Command, []string) error {
			if o.hosts < 1 || o.hosts > cluster.MaxHosts {
				return fmt.Errorf("--hosts is %d, and a cluster can have from 1 to %d", o.hosts, cluster.MaxHosts)
			}
			return nil
		},
		RunE: func(_ *cobra.Command, argv []string) error { return o.run(orShell(argv)) },
	}
	cmd.Flags().IntVar(&o.hosts, "hosts", 2, fmt.Sprintf("make `N` hosts, up to %d", cluster.MaxHosts))
	o.addRunFlags(cmd)
	for _, implied := range []string{"private", "mount-sysfs"} {
		cmd.Flags().Lookup(implied).Hidden = true
	}
	return cmd
}

func shell() string { return cmp.Or(os.Getenv("SHELL"), "/bin/sh") }

func orShell(argv []string) []string {
	if len(argv) == 0 {
		return []string{shell()}
	}
	return argv
}

// findProgram looks a command up as the run's own processes would.
func (o *runOptions) findProgram(name string) (string, error) {
	if o.hosts > 0 && slices.Contains(cluster.Programs(), name) {
		return os.Executable()
	}
	return attach.FindProgram(name)
}

// startCluster starts a cluster, and begins the run on its daemon.
func (l *lease) startCluster(config cluster.Config, options admin.RunOptions) error {
	method, err := memoryMethod()
	if err != nil {
		return err
	}
	config.Memory = method
	if l.cluster, err = cluster.Start(config); err != nil {
		return err
	}
	l.undo = append(l.undo, l.cluster.Close)
	return l.join(l.cluster.Socket(), options)
}

// runOn runs a command in the cluster with a folder. A failure to reach its host ends rxed with the given status.
func runOn(folder string, command cluster.Command, unreachable int) (attach.Exit, error) {
	if folder == "" {
		return attach.Exit{}, withExitCode(unreachable, errors.New(`this works only inside "rxed cluster"`))
	}
	command.Env = append(os.Environ(), command.Env...)
	exit, err := cluster.Run(folder, command)
	switch {
	case errors.Is(err, cluster.ErrHost):
		return exit, withExitCode(unreachable, err)
	case err != nil:
		return exit, cannotExecute(command.Argv[0], err)
	}
	return exit, nil
}

func onCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "on HOST [COMMAND...]",
		Short: "Run a program, or a shell, on another host of the cluster",
		Long: `Inside "rxed cluster", run a program on a host, with this command's streams,
environment and working folder. Signals are passed on, and the exit status back.
It also reaches a host that a fault rule has cut off.`,
		Example:               "  rxed on host2 ibv_rc_pingpong -g 1",
		DisableFlagsInUseLine: true,
		Args:                  cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			argv := args[1:]
			if len(argv) > 0 && argv[0] == "--" {
				argv = argv[1:]
			}
			argv = orShell(argv)
			path, err := attach.FindProgram(argv[0])
			if err != nil {
				return cannotExecute(argv[0], err)
			}
			command := cluster.Command{Host: args[0], Path: path, Argv: argv}
			exit, err := runOn(os.Getenv(cluster.EnvFolder), command, exitCannotRun)
			return cmp.Or(err, verdict(exit, nil, nil))
		},
	}
	cmd.Flags().SetInterspersed(false)
	return cmd
}

// sshCommand is what rxed is under the name ssh.
func sshCommand() *cobra.Command {
	return &cobra.Command{
		Use:                cluster.SSH,
		Hidden:             true,
		DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error {
			command, err := cluster.ParseSSH(args, shell())
			if err != nil {
				return withExitCode(exitSSH, err)
			}
			exit, err := runOn(os.Getenv(cluster.EnvFolder), command, exitSSH)
			if exit.Signal == unix.SIGKILL { // as when its host crashes
				exit = attach.Exit{Code: exitSSH}
			}
			return cmp.Or(err, verdict(exit, nil, nil))
		},
	}
}

func keeperCommand() *cobra.Command {
	return &cobra.Command{
		Use:    cluster.KeeperCommand,
		Hidden: true,
		RunE: func(*cobra.Command, []string) error {
			return cluster.Keep(func(err error) { say("%v", err) })
		},
	}
}
