package cluster

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/attach"
	"github.com/rxed-project/rxed/internal/control/proto"
)

// A connection to the keeper carries one command. The first message has four descriptors: a file with
// the [Command], which may be too long for a message, and the standard streams. Each later one is a signal's number,
// and whether the caller's process group has had it. The one reply is an [outcome].
// Both are in gob, since arguments and variables need not be UTF-8.

// Command is a program to run on a host, with the caller's standard streams.
type Command struct {
	// Host is a name or an address. "localhost" is the caller's.
	Host string
	Path string
	Argv []string
	// Env may give a name twice, and the later value counts.
	Env []string
	// Remote makes it fail, as a login would, if a fault has cut the way from the caller's host.
	Remote bool
	// NoInput replaces standard input with /dev/null.
	NoInput bool
	// Detached makes [Run] return once the program has started, and leave it running.
	Detached bool
	// Dir is set by [Run].
	Dir string
}

type outcome struct {
	Exit attach.Exit
	// Errno is why the program could not be executed.
	Errno syscall.Errno
	// Error is why its host could not be reached.
	Error string
}

// ErrHost is matched by the errors of [Run] that are not about the program.
var ErrHost = errors.New("cannot reach")

// Run runs a command to its end in the cluster with a folder. As with [attach.Launch], signals
// are passed on, and the program does not outlive us.
func Run(folder string, command Command) (attach.Exit, error) {
	relay := attach.NewRelay()
	defer relay.Close()
	command.Dir, _ = os.Getwd() // Without a name for it, the program starts where the cluster did.
	var result outcome
	if err := exchange(folder, &command, relay, &result); err != nil {
		result.Error = err.Error()
	}
	switch {
	case result.Error != "":
		return attach.Exit{}, fmt.Errorf("%w %s: %s", ErrHost, command.Host, result.Error)
	case result.Errno != 0:
		return attach.Exit{}, result.Errno
	}
	return result.Exit, nil
}

func exchange(folder string, command *Command, relay *attach.Relay, result *outcome) error {
	socket, err := proto.Dial(filepath.Join(folder, keeperSocket))
	if err != nil {
		return fmt.Errorf("the cluster has gone: %w", err)
	}
	conn := os.NewFile(uintptr(socket), "keeper")
	defer conn.Close()
	if err := command.send(socket); err != nil {
		return err
	}
	relay.During(func() { err = gob.NewDecoder(conn).Decode(result) }, func(sig syscall.Signal, sentToGroup bool) {
		message := []byte{byte(sig), 0}
		if sentToGroup {
			message[1] = 1
		}
		_ = proto.Send(socket, message) // The program may have just ended.
	})
	if err != nil { // The cluster is ending, and the program with it.
		*result = outcome{Exit: attach.ExitOf(syscall.WaitStatus(unix.SIGKILL))}
	}
	return nil
}

func (c *Command) send(socket int) error {
	fd, err := unix.MemfdCreate("rxed-command", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "command")
	defer file.Close()
	if err := gob.NewEncoder(file).Encode(c); err != nil {
		return err
	}
	input := unix.Stdin
	if c.NoInput {
		if input, err = unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
			return err
		}
		defer unix.Close(input)
	}
	return proto.Send(socket, []byte{0}, fd, input, unix.Stdout, unix.Stderr)
}
