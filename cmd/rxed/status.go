package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/control/admin"
	"github.com/rxed-project/rxed/internal/observe/status"
)

// shortestInterval keeps a watcher from taking the daemon's time.
const shortestInterval = 10 * time.Millisecond

type statusOptions struct {
	json, watch bool
	interval    time.Duration
}

func statusCommand() *cobra.Command {
	o := &statusOptions{}
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the daemon's devices, clients and queue pairs",
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case cmd.Flags().Changed("interval") && !o.watch:
				return errors.New("--interval needs --watch")
			case o.interval < shortestInterval:
				return fmt.Errorf("--interval must be at least %v", shortestInterval)
			}
			return cobra.NoArgs(cmd, args)
		},
	}
	daemon := targetFlag(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&o.json, "json", false, "print JSON; with --watch, one line for each sample")
	flags.BoolVar(&o.watch, "watch", false, "keep the view up to date, with rates, until interrupted")
	flags.DurationVar(&o.interval, "interval", time.Second, "`TIME` between the samples of --watch")
	cmd.RunE = daemon.connected(func(conn *admin.Conn, _ []string) error { return o.show(conn) })
	return cmd
}

func (o *statusOptions) show(conn *admin.Conn) error {
	var before *report.Status
	for ; ; time.Sleep(o.interval) {
		now, err := admin.GetStatus.Call(conn, true)
		if err == nil {
			err = o.print(&now, before)
		}
		if err != nil || !o.watch {
			return err
		}
		before = &now
	}
}

func (o *statusOptions) print(now, before *report.Status) error {
	if o.json {
		return printJSON(now, !o.watch)
	}
	text := status.Render(now, before)
	size, err := unix.IoctlGetWinsize(unix.Stdout, unix.TIOCGWINSZ)
	if o.watch && err == nil && size.Row > 0 && size.Col > 0 {
		text = status.Screen(text, int(size.Col), int(size.Row))
	} else if before != nil {
		text = "\n" + text
	}
	_, err = io.WriteString(os.Stdout, text)
	return err
}

func printJSON[T any](value T, indented bool) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetEscapeHTML(false)
	if indented {
		encoder.SetIndent("", "  ")
	}
	return encoder.Encode(value)
}
