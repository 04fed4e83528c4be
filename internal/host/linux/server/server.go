// Package server is the daemon's end of the socket: it admits processes, hands their
// requests to the core, and gives the core their memory and descriptors. It runs on the event loop.
package server

import (
	"errors"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/host/linux/limits"
	"github.com/rxed-project/rxed/internal/host/linux/loop"
	"github.com/rxed-project/rxed/internal/host/linux/procmem"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/nldev"
)

const (
	// acceptPause is how long the listener rests when the daemon is out of descriptors.
	acceptPause = 100 * time.Millisecond
	// maxUngreeted bounds the connections that have sent nothing, as does a quarter of the limit on open files.
	maxUngreeted = 1024
)

// Config is what a server needs of the rest of the daemon.
type Config struct {
	Loop *loop.Loop
	Log  *slog.Logger
	Core *core.Core
	// AllowUsers may connect besides the daemon's own user.
	AllowUsers []int
	Memory     procmem.Method

	// SyncCounters brings a host's counter files up to date, and calls done from any goroutine.
	SyncCounters func(host string, done func())
	// HostOf names the host of a cluster that has a network namespace, or returns "".
	HostOf func(ib.Namespace) string
	// Admin takes over an administrative connection.
	Admin func(fd int)
	// Netlink returns the daemon as the process behind a new netlink socket may see it.
	Netlink func(NetlinkPeer) (nldev.System, error)
	// Left is called after a process has gone.
	Left func()
}

// Server serves one socket.
type Server struct {
	config   Config
	listener int
	watch    *loop.Watch
	conns    map[*conn]struct{}
	// ungreeted is in the order of arrival.
	ungreeted []*conn
	spare     spareDescriptor

	buffer    [proto.MaxMessage]byte
	discarded []byte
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
	err = os.Chmod(path, mode)
	if err == nil {
		s.watch, err = config.Loop.Watch(fd, unix.EPOLLIN, func(uint32) { s.accept() })
	}
	if err != nil {
		proto.CloseAll(fd)
		return nil, err
	}
	s.spare.acquire()
	return s, nil
}

// Close ends every connection and stops listening.
func (s *Server) Close() {
	s.watch.Stop()
	proto.CloseAll(s.listener)
	for c := range s.conns {
		c.close()
	}
	s.spare.release()
}

// Connections returns how many clients are connected, greeted or not.
func (s *Server) Connections() int { return len(s.conns) }

// Sweep takes note at once of the clients that have gone.
func (s *Server) Sweep() {
	s.serveFirstRequests()
	for c := range s.conns {
		probe := []unix.PollFd{{Fd: int32(c.fd), Events: unix.POLLRDHUP}, {Fd: int32(c.pidfd), Events: unix.POLLIN}}
		if n, _ := unix.Poll(probe, 0); n > 0 {
			c.close()
		}
	}
}

// Evict ends the connections of a host's processes.
func (s *Server) Evict(host string) {
	for c := range s.conns {
		if c.process != nil && c.process.client.Owner().Host == host {
			c.close()
		}
	}
}

// accept reports whether it has taken a connection off the listener.
func (s *Server) accept() bool {
	fd, _, err := unix.Accept4(s.listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
		s.config.Log.Warn("cannot accept clients", "error", limits.Explain(limits.Daemon, err, 0))
		s.watch.Change(0)
		s.config.Loop.Clock.NewTimer(func() { s.watch.Change(unix.EPOLLIN) }).Set(acceptPause)
	}
	if err != nil {
		return false
	}
	c := &conn{server: s, fd: fd, pidfd: -1}
	c.peer, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err == nil {
		c.watch, err = s.config.Loop.Watch(fd, unix.EPOLLIN, func(uint32) { c.serve() })
	}
	if err != nil {
		proto.CloseAll(fd)
		return true
	}
	s.conns[c] = struct{}{}
	s.ungreeted = append(s.ungreeted, c)
	if uint64(len(s.ungreeted)) > min(maxUngreeted, limits.Soft(unix.RLIMIT_NOFILE)/4) {
		oldest := s.ungreeted[0]
		oldest.serve()
		if !oldest.greeted() {
			oldest.close()
		}
	}
	return true
}
