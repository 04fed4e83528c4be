package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rxed-project/rxed/internal/attach"
	"github.com/rxed-project/rxed/internal/control/admin"
	"github.com/rxed-project/rxed/internal/control/proto"
)

var errNoDaemon = errors.New(
	`no daemon is running; "rxed serve" starts one, and so does "rxed run" for as long as it lasts`)

// target is the running daemon that a command concerns.
type target struct{ socket string }

// targetFlag gives a command, and those below it, the --socket flag.
func targetFlag(cmd *cobra.Command) *target {
	t := &target{}
	cmd.PersistentFlags().StringVar(&t.socket, "socket", "",
		"`PATH` of the daemon's socket (default $RXED_SOCKET, or the running daemon's)")
	return t
}

// dial connects to the daemon, and leaves its socket in t.
func (t *target) dial() (*admin.Conn, error) {
	socket, err := t.find()
	if err != nil {
		return nil, err
	}
	t.socket = socket
	return dial(socket)
}

// connected makes the body of a command out of one that talks to the daemon.
func (t *target) connected(body func(conn *admin.Conn, args []string) error) func(*cobra.Command, []string) error {
	return func(_ *cobra.Command, args []string) error {
		conn, err := t.dial()
		if err != nil {
			return err
		}
		defer conn.Close()
		return body(conn, args)
	}
}

func (t *target) find() (string, error) {
	if named := cmp.Or(t.socket, os.Getenv(proto.EnvSocket)); named != "" {
		return filepath.Abs(named)
	}
	socket, err := attach.ServeSocket()
	if err != nil || attach.Listening(socket) {
		return socket, err
	}
	running, err := attach.AutomaticDaemons()
	switch {
	case err != nil:
		return "", err
	case len(running) == 0:
		return "", errNoDaemon
	case len(running) == 1:
		return running[0], nil
	}
	if usual, err := attach.AutomaticSocket(nil); err == nil && slices.Contains(running, usual) {
		return usual, nil
	}
	return "", fmt.Errorf("several daemons are running; choose one with --socket:\n%s", strings.Join(running, "\n"))
}

func dial(socket string) (*admin.Conn, error) {
	conn, err := admin.Dial(socket)
	if !attach.Absent(err) {
		return conn, err
	}
	if named, _ := filepath.Abs(os.Getenv(proto.EnvSocket)); named == socket {
		return nil, fmt.Errorf(`no daemon listens on %s, which %s names; `+
			`start one with "rxed serve", or unset the variable`, socket, proto.EnvSocket)
	}
	return nil, fmt.Errorf("no daemon listens on %s", socket)
}
