package cluster

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/host/linux/server"
)

const (
	// maxCommand is more than Linux lets a program have of arguments and variables.
	maxCommand = 8 << 20
	// commandFiles is the number of descriptors that come with a command.
	commandFiles = 4
	// acceptPause is how long the listener rests when the keeper is out of descriptors.
	acceptPause = 100 * time.Millisecond
)

// listen serves [Run].
func (k *keeper) listen() error {
	fd, err := proto.Listen(filepath.Join(k.Folder, keeperSocket))
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), keeperSocket)
	defer file.Close()
	listener, err := net.FileListener(file)
	if err != nil {
		return err
	}
	go func() {
		for {
			conn, _ := listener.Accept()
			if conn, ok := conn.(*net.UnixConn); ok {
				go k.serve(conn)
			} else {
				time.Sleep(acceptPause)
			}
		}
	}()
	return nil
}

// caller is who asks for a command, as the kernel says.
type caller struct {
	// pid is 0, and host empty, outside the cluster.
	pid  int
	host string
}

func (k *keeper) callerOf(conn *net.UnixConn) (c caller, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return c, err
	}
	var peer *unix.Ucred
	closed := raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		c.host = k.HostOf(server.NamespaceOf(int(fd)))
	})
	if err := errors.Join(closed, err); err != nil {
		return c, err
	}
	if int(peer.Uid) != os.Geteuid() {
		return c, fmt.Errorf("only user %d may start commands", os.Geteuid())
	}
	c.pid = int(peer.Pid)
	return c, nil
}

// placement puts a child into the caller's process group, so that the terminal and a shell's job control
// treat the two alike. The kernel allows that only within our session.
func (c caller) placement() *syscall.SysProcAttr {
	// What lies outside the cluster has the number 0, as do our own session and group.
	session, _ := unix.Getsid(c.pid)
	group, _ := unix.Getpgid(c.pid)
	if session != 0 {
		return &syscall.SysProcAttr{Setsid: true}
	}
	return &syscall.SysProcAttr{Setpgid: group != 0, Pgid: group}
}

func (k *keeper) serve(conn *net.UnixConn) {
	defer conn.Close()
	var result outcome
	if err := k.attend(conn, &result); err != nil {
		result.Error = err.Error()
	}
	_ = gob.NewEncoder(conn).Encode(result) // The caller may have gone.
}

// attend returns the errors that are not about the program.
func (k *keeper) attend(conn *net.UnixConn, result *outcome) error {
	command, streams, err := receiveCommand(conn)
	if err != nil {
		return err
	}
	var started *child
	from, err := k.callerOf(conn)
	placement := from.placement()
	if command.Detached {
		placement = &syscall.SysProcAttr{Setsid: true}
	}
	if err == nil {
		started, result.Errno, err = k.startCommand(from, command, streams, placement)
	}
	proto.CloseAll(streams...)
	if started == nil || command.Detached {
		return err
	}
	go func() {
		defer k.children.signal(started, unix.SIGKILL)
		for message := make([]byte, 2); ; {
			if _, err := conn.Read(message); err != nil {
				return
			}
			if sentToGroup := message[1] != 0; !sentToGroup || placement.Setsid {
				k.children.signal(started, syscall.Signal(message[0]))
			}
		}
	}()
	result.Exit = <-started.ended
	return nil
}

func receiveCommand(conn *net.UnixConn) (command *Command, streams []int, err error) {
	rights := make([]byte, unix.CmsgSpace(4*commandFiles))
	_, length, _, _, err := conn.ReadMsgUnix(make([]byte, 1), rights)
	if err != nil {
		return nil, nil, err
	}
	var fds []int
	if controls, _ := unix.ParseSocketControlMessage(rights[:length]); len(controls) > 0 {
		fds, _ = unix.ParseUnixRights(&controls[0])
	}
	if len(fds) != commandFiles {
		proto.CloseAll(fds...)
		return nil, nil, errors.New("the command's streams did not arrive; the cluster may be out of descriptors")
	}
	file := os.NewFile(uintptr(fds[0]), "command")
	defer file.Close()
	if command, err = readCommand(io.NewSectionReader(file, 0, maxCommand)); err != nil {
		proto.CloseAll(fds[1:]...)
		return nil, nil, err
	}
	return command, fds[1:], nil
}

func readCommand(r io.Reader) (*Command, error) {
	command := new(Command)
	if err := gob.NewDecoder(r).Decode(command); err != nil {
		return nil, fmt.Errorf("the command is unreadable: %w", err)
	}
	if len(command.Argv) == 0 {
		return nil, errors.New("the command is empty")
	}
	return command, nil
}

func (k *keeper) startCommand(
	from caller, command *Command, streams []int, placement *syscall.SysProcAttr,
) (started *child, errno syscall.Errno, err error) {
	k.Await()
	k.power.RLock()
	defer k.power.RUnlock()
	h, err := k.findHost(from, command)
	if err != nil {
		return nil, 0, err
	}
	attr := &syscall.ProcAttr{Env: (&exec.Cmd{Env: command.Env}).Environ(), Sys: placement}
	if command.Dir != k.workingFolder {
		attr.Dir = command.Dir
	}
	for _, fd := range streams {
		attr.Files = append(attr.Files, uintptr(fd))
	}
	err = h.do(func() (err error) {
		started, err = k.children.start(command.Path, command.Argv, attr)
		return err
	})
	if errors.As(err, &errno) {
		return nil, errno, nil
	}
	return started, 0, err
}

func (k *keeper) findHost(from caller, command *Command) (*host, error) {
	name := command.Host
	if name == "localhost" || name == "127.0.0.1" {
		name = from.host
	}
	named := func(h core.ClusterHost) bool { return h.Name == name || h.Address.String() == name }
	i := slices.IndexFunc(k.hosts, named)
	if i < 0 {
		return nil, fmt.Errorf("the cluster's hosts are %s to %s", FirstHost, k.hosts[len(k.hosts)-1].Name)
	}
	h := k.running[k.hosts[i].Name]
	switch {
	case h == nil:
		return nil, errors.New("it has crashed, by a fault rule; removing the rule starts it again")
	case command.Remote && (k.outage.Cuts(from.host, h.Name) || k.outage.Cuts(h.Name, from.host)):
		return nil, errors.New(`a fault rule has cut the way there; "rxed on" needs none`)
	}
	return h, nil
}
