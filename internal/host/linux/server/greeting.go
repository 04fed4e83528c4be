package server

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/host/linux/limits"
	"github.com/rxed-project/rxed/internal/host/linux/procmem"
	"github.com/rxed-project/rxed/internal/ib"
)

// admit serves the first request of a connection.
func (c *conn) admit(q *request, r *response) error {
	switch uid := int(c.peer.Uid); {
	case uid != os.Geteuid() && !slices.Contains(c.server.config.AllowUsers, uid):
		return ib.Refuse(unix.EACCES,
			"the daemon belongs to user %d and does not serve user %d; start it with --allow-user %[2]d",
			os.Geteuid(), uid)
	case q.Op != proto.OpHello && q.Op != proto.OpAdmin && q.Op != proto.OpEscaped && q.Op != proto.OpNetlink:
		return ib.Refuse(unix.EPROTO, "a connection must start with a greeting")
	case q.Arg != proto.Version:
		return ib.Refuse(unix.EPROTO, "the client speaks version %d of the socket protocol and the daemon version %d; "+
			"use the same build of rxed for both", q.Arg, proto.Version)
	case q.Op == proto.OpAdmin:
		return limits.CheckConnection(c.fd)
	case q.Op == proto.OpNetlink:
		return c.openNetlink(q)
	case q.Op == proto.OpEscaped:
		c.noteEscape(q)
		return nil
	}
	return limits.Explain(limits.Daemon, c.greet(q, r), 0)
}

// greet makes the connection a process's.
func (c *conn) greet(q *request, r *response) error {
	s, pid := c.server, int(c.peer.Pid)
	if pid == os.Getpid() { // gVisor says so of every peer.
		pid = cmp.Or(procmem.OwnerOf(q.fds), pid)
	}
	method := s.config.Memory
	if int(c.peer.Uid) != os.Geteuid() {
		// Another user could give the guard's address to a program that it execs, and borrow the daemon's rights.
		method = procmem.Descriptor
	}
	space, err := procmem.NewProcess(procmem.Config{
		PID: pid, Guard: q.File, Files: q.fds, Method: method,
		KeepProcessor: s.config.Loop.Exclusive(), OnGone: c.vanished,
	})
	if err != nil {
		return err
	}
	q.fds = nil
	p, err := s.newProcess(pid, space)
	if err != nil {
		return err
	}
	if r.fds, err = p.clientFDs(); err != nil {
		p.release()
		return err
	}
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	identity := core.Identity{
		PID: pid, UID: int(c.peer.Uid), Command: strings.TrimSuffix(string(command), "\n"), Token: string(q.payload),
	}
	identity.Namespace = NamespaceOf(c.fd)
	identity.Host = s.config.HostOf(identity.Namespace)
	p.client = s.config.Core.Connect(identity, p)
	p.shared.Strict.Store(p.client.Owner().Strict())
	c.process = p
	c.markGreeted()
	c.watchExit()
	s.config.Log.Debug("client connected", "pid", pid, "command", identity.Command)
	return nil
}

// NamespaceOf returns the network namespace of a socket, or 0 before Linux 5.14.
// A connection that was accepted from a Unix socket is in its client's, and the client has no say in that.
func NamespaceOf(socket int) ib.Namespace {
	cookie, _ := unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	return ib.Namespace(cookie)
}

// watchExit is for a process whose child holds the connection open after it has gone.
func (c *conn) watchExit() {
	if pidfd, err := unix.PidfdOpen(c.process.pid, 0); err == nil {
		c.pidfd = pidfd
		c.exitWatch, _ = c.server.config.Loop.Watch(pidfd, unix.EPOLLIN, func(uint32) { c.close() })
	}
}

// vanished runs in the midst of the data path, which finds an exec before the socket shows it, if that ever does.
func (c *conn) vanished() {
	c.process.client.Owner().Vanished = true
	c.server.config.Loop.Post(c.close)
}
