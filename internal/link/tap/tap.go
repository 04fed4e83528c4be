// Package tap makes a device a station on an Ethernet: it sends and receives
// whole frames through a TAP interface, with addresses of its own.
package tap

import (
	"errors"
	"fmt"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/host/linux/loop"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/hostnet"
)

const (
	clonePath = "/dev/net/tun"
	// maxFrame is the largest that a TAP interface's MTU allows.
	maxFrame = 1<<16 + 32
	// readBatch is how many frames are read before the transport sees them.
	readBatch = 64
)

// Driver returns the driver of link=tap:NAME, whose interfaces the loop watches.
func Driver(l *loop.Loop) link.Driver {
	keys := []string{"mac", "gateway", "gateway6"}
	return link.Driver{Keys: keys, Tags: true, Attach: func(f *link.Fabric, port *link.Port, c link.Config) error {
		return attach(l, f, port, c)
	}}
}

// cable connects a station to a TAP interface.
type cable struct {
	*station
	fd       int
	name     string
	ifindex  int
	maxMTU   ib.MTU
	watch    *loop.Watch
	follower *hostnet.Follower
	frames   []byte
}

func attach(l *loop.Loop, f *link.Fabric, port *link.Port, config link.Config) error {
	id, err := parseIdentity(config)
	if err != nil {
		return err
	}
	c := &cable{name: config.Argument, maxMTU: config.MTU, frames: make([]byte, 4*maxFrame)}
	c.fd, err = openTAP(c.name)
	if err != nil {
		return err
	}
	c.station = newStation(f, port, &l.Clock, id, c.write)
	port.SetDown(link.NoCarrier, true)
	if err := c.start(l); err != nil {
		c.Detach(port)
		return fmt.Errorf("TAP interface %s: %w", c.name, err)
	}
	var gids []link.GID
	for _, addr := range link.ArrangeGIDs(id.addresses()) {
		gids = append(gids, link.GID{Addr: addr, Interface: c.name})
	}
	port.Link = c
	port.SetGIDs(gids)
	return nil
}

func (c *cable) start(l *loop.Loop) (err error) {
	c.watch, err = l.Watch(c.fd, unix.EPOLLIN, c.read)
	if err != nil {
		return err
	}
	c.follower, err = hostnet.Follow(l, c.update)
	if err != nil {
		return err
	}
	interfaces, err := hostnet.Read()
	if err != nil {
		return err
	}
	ours := interfaces.Named(c.name)
	if ours == nil {
		return unix.ENODEV
	}
	c.ifindex = ours.Index
	if !ours.Enabled {
		c.fabric.Log.Warn("the port is down until its interface is up", "device", c.port.Name,
			"remedy", "ip link set "+c.name+" up")
	}
	c.update(interfaces)
	return nil
}

// update follows the interface's MTU and state. Once it has left this network
// namespace it cannot be seen any more, and stays as it was.
func (c *cable) update(interfaces hostnet.Interfaces) {
	for _, i := range interfaces {
		if i.Index == c.ifindex {
			wasUp := c.port.Up()
			c.mtu = i.MTU
			c.port.SetMTU(link.FitMTU(i.MTU, c.maxMTU))
			c.port.SetDown(link.NoCarrier, !i.Enabled)
			if !wasUp && c.port.Up() {
				c.announce()
			}
		}
	}
}

func (c *cable) write(frame []byte) error {
	_, err := unix.Write(c.fd, frame)
	return err
}

func (c *cable) read(uint32) {
	free := c.frames
	for i := 0; i < readBatch && len(free) >= maxFrame; i++ {
		n, err := unix.Read(c.fd, free)
		if errors.Is(err, unix.EBADFD) {
			c.fabric.Log.Warn("the TAP interface was deleted", "device", c.port.Name, "interface", c.name)
			c.watch.Stop()
			c.port.SetDown(link.NoCarrier, true)
		}
		if err != nil {
			break
		}
		c.receive(free[:n])
		free = free[n:]
	}
	c.flush()
}

// Detach closes the interface, which vanishes if we created it.
func (c *cable) Detach(*link.Port) {
	c.neighbours.timer.Stop()
	if c.follower != nil {
		c.follower.Stop()
	}
	if c.watch != nil {
		c.watch.Stop()
	}
	unix.Close(c.fd)
}

// openTAP attaches to the named interface, or creates it and brings it up.
func openTAP(name string) (int, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return -1, fmt.Errorf("the interface name %q is longer than %d bytes", name, unix.IFNAMSIZ-1)
	}
	fd, err := unix.Open(clonePath, unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return -1, fmt.Errorf("open %s: %w; a container needs --device %[1]s, and link=udp needs nothing",
			clonePath, err)
	}
	_, absent := netlink.LinkByName(name)
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	if err == nil && absent != nil {
		err = netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}})
	}
	if err != nil {
		unix.Close(fd)
		return -1, explain(name, absent == nil, err)
	}
	return fd, nil
}

func explain(name string, exists bool, err error) error {
	create := fmt.Sprintf("sudo ip tuntap add %s mode tap user %d && sudo ip link set %[1]s up", name, os.Geteuid())
	switch {
	case errors.Is(err, unix.EPERM) && exists:
		return fmt.Errorf("the TAP interface %s belongs to another user or group; delete it, then: %s", name, create)
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("there is no interface %s, and creating one needs CAP_NET_ADMIN; make it first: %s",
			name, create)
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("the TAP interface %s is in use; "+
			"give each device one of its own, and join them with a bridge", name)
	case errors.Is(err, unix.EINVAL) && exists:
		return fmt.Errorf("%s is not a single-queue TAP interface; to use an ordinary interface, say link=udp:%[1]s",
			name)
	}
	return fmt.Errorf("create the TAP interface %q: %w", name, err)
}
