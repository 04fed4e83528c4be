// Package server is the daemon's end of the socket: it admits processes, hands their
// requests to the core, and gives the core their memory and descriptors. It runs on the event loop.
package server

import (
	"errors"
	"log/slog"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/host/linux/loop"
	"github.com/rxed-project/rxed/internal/host/linux/procmem"
	"github.com/rxed-project/rxed/internal/ib"
)

// acceptPause is how long the listener rests when the daemon is out of descriptors.
const acceptPause = 100 * time.Millisecond

// Config is what a server needs of the rest of the daemon.
type Config struct {
	Loop *loop.Loop
	Log  *slog.Logger
	Core *core.Core
	// AllowUsers may connect besides the daemon's own user.
	AllowUsers []int
	Memory     procmem.Method

	SyncCounters func()
	// Admin takes over an administrative connection.
	Admin func(fd int)
	// Left is called after a process has gone.
	Left func()
}

// Server serves one socket.
type Server struct {
	config   Config
	listener int
	watch    *loop.Watch
	conns    map[*conn]struct{}
	buffer   [proto.MaxMessage]byte
}

// Listen creates the socket.
func Listen(path string, config Config) (*Server, error) {
	fd, err := proto.Listen(path)
	if err != nil {
		return nil, &os.PathError{Op: "listen at", Path: path, Err: err}
	}
	s := &Server{config: config, listener: fd, conns: map[*conn]struct{}{}}
	// Peer credentials decide who is served; the mode only lets allowed users get that far.
	mode := os.FileMode(0o600)
	if len(config.AllowUsers) > 0 {
		mode = 0o666
	}
	if err = os.Chmod(path, mode); err == nil {
		s.watch, err = config.Loop.Watch(fd, unix.EPOLLIN, func(uint32) { s.accept() })
	}
	if err != nil {
		proto.CloseAll(fd)
		return nil, err
	}
	return s, nil
}

// Close ends every connection and stops listening.
func (s *Server) Close() {
	s.watch.Stop()
	proto.CloseAll(s.listener)
	for c := range s.conns {
		c.close()
	}
}

// Connections returns how many clients are connected, greeted or not.
func (s *Server) Connections() int { return len(s.conns) }

// Sweep takes note at once of the clients that have gone.
func (s *Server) Sweep() {
	for c := range s.conns {
		probe := []unix.PollFd{{Fd: int32(c.fd), Events: unix.POLLRDHUP}, {Fd: int32(c.pidfd), Events: unix.POLLIN}}
		if n, _ := unix.Poll(probe, 0); n > 0 {
			c.close()
		}
	}
}

func (s *Server) accept() {
	fd, _, err := unix.Accept4(s.listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
		s.config.Log.Warn("cannot accept clients; raise the daemon's limit on open files", "error", err)
		s.watch.Change(0)
		s.config.Loop.Clock.NewTimer(func() { s.watch.Change(unix.EPOLLIN) }).Set(acceptPause)
	}
	if err != nil {
		return
	}
	c := &conn{server: s, fd: fd, pidfd: -1}
	if c.peer, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
		c.watch, err = s.config.Loop.Watch(fd, unix.EPOLLIN, func(uint32) { c.serve() })
	}
	if err != nil {
		proto.CloseAll(fd)
		return
	}
	s.conns[c] = struct{}{}
}

// admit checks the first request of a connection.
func (s *Server) admit(peer *unix.Ucred, request proto.Request) error {
	uid := int(peer.Uid)
	switch {
	case uid != os.Geteuid() && !slices.Contains(s.config.AllowUsers, uid):
		return ib.Refuse(unix.EACCES, "the daemon belongs to user %d and does not serve user %d; start it with --allow-user %[2]d", os.Geteuid(), uid)
	case request.Op != proto.OpHello && request.Op != proto.OpAdmin:
		return ib.Refuse(unix.EPROTO, "a connection must start with a greeting")
	case request.Arg != proto.Version:
		return ib.Refuse(unix.EPROTO, "the client speaks version %d of the socket protocol and the daemon version %d; use the same build of rxed for both",
			request.Arg, proto.Version)
	}
	return nil
}
