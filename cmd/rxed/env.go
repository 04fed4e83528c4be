package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rxed-project/rxed/internal/attach"
	"github.com/rxed-project/rxed/internal/control/admin"
)

func envCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Print the environment that attaches programs to a running daemon",
		Long: `Print the environment that attaches programs to a running "rxed serve", for
where "rxed run" does not fit: a whole shell, an IDE, a container. Mistakes
are then explained in the daemon's log.`,
		Example: `  eval "$(rxed env)"
  rxed env --plain >> "$GITHUB_ENV"`,
		Args: cobra.NoArgs,
	}
	daemon := targetFlag(cmd)
	var only []string
	var pin bool
	onlyFlag(cmd, &only)
	pinFlag(cmd, &pin)
	plain := cmd.Flags().Bool("plain", false, "print NAME=VALUE lines instead of shell commands")
	cmd.RunE = func(*cobra.Command, []string) error {
		attachment, err := attachmentTo(daemon, only)
		if err != nil {
			return err
		}
		attachment.Pin = pin
		for _, setting := range attachment.Settings(os.Getenv) {
			name, value, _ := strings.Cut(setting, "=")
			switch {
			case value == "":
			case *plain && strings.Contains(value, "\n"):
				return fmt.Errorf("%s has a line break, which --plain cannot print", name)
			case *plain:
				fmt.Println(setting)
			default:
				fmt.Printf("export %s='%s'\n", name, strings.ReplaceAll(value, "'", `'\''`))
			}
		}
		return nil
	}
	return cmd
}

func attachmentTo(daemon *target, only []string) (a attach.Attachment, err error) {
	conn, err := daemon.dial()
	if err == nil {
		defer conn.Close()
	}
	// An automatic daemon would leave soon after its last run.
	automatic, _ := attach.AutomaticDaemons()
	if errors.Is(err, errNoDaemon) || slices.Contains(automatic, daemon.socket) {
		err = errors.New(`this needs a daemon that stays; start one with "rxed serve --detach"`)
	}
	if err != nil {
		return a, err
	}
	a.Socket = daemon.socket
	a.Sysfs, err = admin.View.Call(conn, only)
	if err != nil {
		return a, err
	}
	a.Sysfs, err = attach.LocateSysfs(a.Socket, a.Sysfs)
	if err != nil {
		return a, err
	}
	a.Shim, err = attach.InstallShim()
	return a, err
}
