package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/rxed-project/rxed/internal/control/admin"
)

func stopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stop",
		Short: "Stop the daemon",
		Long:  "Stop the daemon, and wait until it has. Its clients get their queues flushed and a fatal event.",
		Args:  cobra.NoArgs,
	}
	daemon := targetFlag(cmd)
	cmd.RunE = daemon.connected(func(conn *admin.Conn, _ []string) error {
		if _, err := admin.Stop.Call(conn, admin.Empty{}); err != nil {
			return err
		}
		_, _ = io.Copy(io.Discard, conn) // However the connection ends, the daemon has.
		return nil
	})
	return cmd
}
