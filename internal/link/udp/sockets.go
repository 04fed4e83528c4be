package udp

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/host/linux/loop"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// maxFlows bounds an address's sockets. Further flows are sent from port 4791.
	maxFlows = 128
	// flowIdle is how long, at least, an unused source port is kept.
	flowIdle = 10 * time.Second
)

// listener is a socket on port 4791 of an address or a multicast group.
type listener struct {
	fd    int
	addr  netip.Addr
	watch *loop.Watch
	// port counts what arrives. The transport finds the port that a packet is for.
	port *link.Port
	// overflowed is the kernel's last count of what the socket had no room for.
	overflowed uint32
}

func (l *listener) close() {
	l.watch.Stop()
	unix.Close(l.fd)
}

// endpoint is one of our addresses. A socket can send only from its own port, so each flow has one.
type endpoint struct {
	listener
	ifindex int
	canGSO  bool
	flows   map[uint16]*flow
	sweeper *clock.Timer
}

type flow struct {
	fd   int
	port uint16
	used bool
}

type option struct{ level, name, value int }

func family(addr netip.Addr) int {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

// openSocket returns a bound socket with the options set.
func openSocket(addr netip.Addr, port uint16, ifindex int, options ...option) (int, error) {
	fd, err := unix.Socket(family(addr), unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return -1, err
	}
	var local unix.Sockaddr
	if addr.Is4() {
		local = &unix.SockaddrInet4{Addr: addr.As4(), Port: int(port)}
		options = append(options, option{unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO})
	} else {
		local = &unix.SockaddrInet6{Addr: addr.As16(), Port: int(port), ZoneId: uint32(ifindex)}
		options = append(options,
			option{unix.IPPROTO_IPV6, unix.IPV6_DONTFRAG, 1},
			option{unix.IPPROTO_IPV6, unix.IPV6_AUTOFLOWLABEL, 0},
			option{unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_IF, ifindex})
	}
	for _, o := range append(options, option{unix.SOL_SOCKET, unix.SO_SNDBUF, defaultBuffer}) {
		err = errors.Join(err, unix.SetsockoptInt(fd, o.level, o.name, o.value))
	}
	if err == nil {
		err = unix.Bind(fd, local)
	}
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// listen opens the listener's socket and has the loop serve it.
func (n *network) listen(l *listener, ifindex, buffer int, options ...option) (err error) {
	options = append(options, option{unix.SOL_SOCKET, unix.SO_RCVBUF, buffer},
		option{unix.SOL_SOCKET, unix.SO_RXQ_OVFL, 1})
	if l.addr.Is4() {
		options = append(options, option{unix.IPPROTO_IP, unix.IP_RECVTOS, 1},
			option{unix.IPPROTO_IP, unix.IP_RECVTTL, 1})
	} else {
		options = append(options,
			option{unix.IPPROTO_IPV6, unix.IPV6_RECVTCLASS, 1},
			option{unix.IPPROTO_IPV6, unix.IPV6_RECVHOPLIMIT, 1},
			option{unix.IPPROTO_IPV6, ipv6FlowInfo, 1},
			option{unix.IPPROTO_UDP, unix.UDP_NO_CHECK6_RX, 1}) // RoCE senders leave the checksum zero
	}
	l.fd, err = openSocket(l.addr, roce.Port, ifindex, options...)
	if err != nil {
		return err
	}
	_ = unix.SetsockoptInt(l.fd, unix.IPPROTO_UDP, unix.UDP_GRO, 1) // without it datagrams come one by one
	l.watch, err = n.loop.Watch(l.fd, unix.EPOLLIN, func(uint32) { n.receive(l) })
	if err != nil {
		unix.Close(l.fd)
	}
	return err
}

func (n *network) endpointAt(p placement, buffer int) (*endpoint, error) {
	if e := n.endpoints[p.addr]; e != nil {
		return e, nil
	}
	e := &endpoint{listener: listener{addr: p.addr}, ifindex: p.on.Index, flows: map[uint16]*flow{}}
	switch err := n.listen(&e.listener, e.ifindex, buffer); {
	case errors.Is(err, unix.EADDRINUSE):
		return nil, fmt.Errorf("UDP port %d of %v is in use, "+
			"by another rxed daemon or by the kernel's rdma_rxe module; stop that, or choose another address "+
			"(on one machine, each daemon can take a 127.0.0.x)", roce.Port, p.addr)
	case err != nil:
		return nil, fmt.Errorf("listen on UDP port %d of %v: %w", roce.Port, p.addr, err)
	}
	if granted, err := unix.GetsockoptInt(e.fd, unix.SOL_SOCKET, unix.SO_RCVBUF); err == nil {
		n.budget = min(granted/bufferPerByte, n.budget)
	}
	_, err := unix.GetsockoptInt(e.fd, unix.IPPROTO_UDP, unix.UDP_SEGMENT)
	e.canGSO = err == nil
	e.sweeper = n.loop.Clock.NewTimer(e.sweep)
	n.endpoints[p.addr] = e
	return e, nil
}

func (n *network) closeEndpoint(e *endpoint) {
	delete(n.endpoints, e.addr)
	e.sweeper.Stop()
	for port := range e.flows {
		e.closeFlow(port)
	}
	e.close()
}

// socketFor returns a socket to send from, and its port: the wanted one if that can be had.
func (e *endpoint) socketFor(wanted uint16) (fd int, port uint16) {
	f := e.flows[wanted]
	if f == nil {
		if len(e.flows) == maxFlows || wanted == 0 {
			return e.fd, roce.Port
		}
		f = &flow{fd: e.fd, port: roce.Port}
		// Nothing reads a flow's socket, so it gets the smallest buffer.
		if fd, err := openSocket(e.addr, wanted, e.ifindex, option{unix.SOL_SOCKET, unix.SO_RCVBUF, 0}); err == nil {
			f.fd, f.port = fd, wanted
		}
		e.flows[wanted] = f
		if !e.sweeper.Pending() {
			e.sweeper.Set(flowIdle)
		}
	}
	f.used = true
	return f.fd, f.port
}

func (e *endpoint) sweep() {
	for port, f := range e.flows {
		if !f.used {
			e.closeFlow(port)
		}
		f.used = false
	}
	if len(e.flows) > 0 {
		e.sweeper.Set(flowIdle)
	}
}

func (e *endpoint) closeFlow(port uint16) {
	if fd := e.flows[port].fd; fd != e.fd {
		unix.Close(fd)
	}
	delete(e.flows, port)
}
