// Command rxed emulates RDMA devices in user space, for unmodified programs.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/rxed-project/rxed/internal/attach"
	"github.com/rxed-project/rxed/internal/cluster"
)

// Exit statuses of our own. Those from 125 up follow env(1), and belong to "rxed run".
const (
	exitFailure   = 1
	exitUsage     = 2
	exitFindings  = 3
	exitCannotRun = 125
	exitCannotUse = 126
	exitNotFound  = 127
)

// exitError ends rxed in a given way, after printing err unless that is nil.
type exitError struct {
	exit attach.Exit
	err  error
}

func (e *exitError) Error() string { return fmt.Sprintf("exit status %d: %v", e.exit.Code, e.err) }

func withExitCode(code int, err error) error { return &exitError{attach.Exit{Code: code}, err} }

func main() {
	// The event loop keeps one processor, even while it waits in the kernel.
	if runtime.GOMAXPROCS(0) < 2 {
		runtime.GOMAXPROCS(2)
	}
	started := false
	root := newRoot()
	if filepath.Base(os.Args[0]) == cluster.SSH {
		root.SetArgs(append([]string{cluster.SSH}, os.Args[1:]...))
	}
	root.PersistentPreRun = func(*cobra.Command, []string) { started = true }
	cmd, err := root.ExecuteC()
	if err == nil {
		return
	}
	failure := &exitError{attach.Exit{Code: exitFailure}, err}
	if !errors.As(err, &failure) && !started {
		say("%v\nSee \"%s --help\".", err, cmd.CommandPath())
		os.Exit(exitUsage)
	}
	if failure.err != nil {
		say("%v", failure.err)
	}
	failure.exit.Repeat()
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "rxed",
		Short: "Run RDMA programs without RDMA hardware, kernel modules or root",
		Example: `  rxed run -- ibv_devices
  rxed run -- ./your-program`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("rxed {{.Version}}\n")
	root.AddCommand(
		runCommand(), serveCommand(), envCommand(), stopCommand(),
		statusCommand(), faultCommand(), captureCommand(),
		demoCommand(), doctorCommand(), versionCommand(), mountCommand(),
		clusterCommand(), onCommand(), sshCommand(), keeperCommand(),
	)
	return root
}
