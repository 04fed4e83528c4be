package server

import (
	"bytes"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/host/linux/limits"
	"github.com/rxed-project/rxed/internal/nldev"
)

// NetlinkPeer is who opens a netlink socket.
type NetlinkPeer struct {
	UID  int
	Host string
	// View names the process's sysfs tree, and Token its run.
	View, Token string
}

// openNetlink serves [proto.OpNetlink].
func (c *conn) openNetlink(q *request) error {
	if err := limits.CheckConnection(c.fd); err != nil {
		return err
	}
	view, token, _ := strings.Cut(string(q.payload), "/")
	system, err := c.server.config.Netlink(NetlinkPeer{
		UID: int(c.peer.Uid), Host: c.server.config.HostOf(NamespaceOf(c.fd)), View: view, Token: token,
	})
	if err != nil {
		return err
	}
	c.netlink, c.awaited = nldev.NewSocket(system, uint32(q.File), c.watchNetlink), nldev.Idle
	c.markGreeted()
	return nil
}

// serveNetlink does one step, so that every client gets its turn.
func (c *conn) serveNetlink() {
	switch c.netlink.State() {
	case nldev.Waiting: // Only a hang-up is reported meanwhile.
		c.close()
		return
	case nldev.Idle:
		datagram, fds, err := proto.Receive(c.fd, c.server.buffer[:])
		for _, fd := range fds {
			descriptor(fd).Close()
		}
		if !c.survives(err) {
			return
		}
		c.netlink.Receive(bytes.Clone(datagram))
	case nldev.Busy:
	}
	var err error
	c.netlink.Work(func(datagram []byte) bool {
		err = proto.Send(c.fd, datagram)
		return err == nil
	})
	if c.survives(err) {
		c.watchNetlink()
	}
}

// survives closes the connection after any error but that it would block.
func (c *conn) survives(err error) bool {
	if err != nil && !errors.Is(err, unix.EAGAIN) {
		c.close()
	}
	return c.open()
}

// watchNetlink waits for what the socket needs next.
func (c *conn) watchNetlink() {
	if state := c.netlink.State(); c.open() && state != c.awaited {
		c.awaited = state
		c.watch.Change([...]uint32{nldev.Idle: unix.EPOLLIN, nldev.Busy: unix.EPOLLOUT, nldev.Waiting: 0}[state])
	}
}
