package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rxed-project/rxed/internal/attach"
)

// mountCommand is how "rxed run --mount-sysfs" starts its program.
func mountCommand() *cobra.Command {
	return &cobra.Command{
		Use:                attach.MountCommand + " PATH ARGV...",
		Hidden:             true,
		DisableFlagParsing: true,
		Args:               cobra.MinimumNArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			if err := attach.MountSysfs(); err != nil {
				return cannotMount(err)
			}
			return cannotExecute(args[1], attach.Exec(args[0], args[1:]))
		},
	}
}

func cannotMount(err error) error {
	return withExitCode(exitCannotRun, fmt.Errorf("--mount-sysfs: %w", err))
}
