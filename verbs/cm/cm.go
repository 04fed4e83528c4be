// Package cm makes reliable RDMA connections by address, in the style of package
// net. It speaks rdma_cm, so the other end may be any program that uses librdmacm.
//
// A peer may send as soon as it is connected. Post receives in [Config.Prepare],
// which runs before that, and which also exchanges private data with the peer.
package cm

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"syscall"

	"github.com/rxed-project/rxed/internal/cm/sockaddr"
	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/wire/roce"
)

// The most private data that each step of the handshake carries. The peer always
// gets that many bytes, padded with zeros.
const (
	MaxDialData   = 56
	MaxAcceptData = 196
	MaxRejectData = 148
)

// Config holds the options of listening and dialling. The zero value is ready for use.
type Config struct {
	// Host is where the devices are. If nil, it is that of PD, or else [verbs.DefaultHost].
	Host *verbs.Host
	// PD, if set, is shared by the connections, which are then on its device. Otherwise each opens a device
	// and has a PD of its own.
	PD *verbs.PD
	// Device, if set, names the device of the connections. A dial then leaves from one of its addresses, and a
	// listener rejects requests for those of other devices. With neither Device nor PD, the addresses decide.
	Device string
	// ShareDevice makes connections without a PD use one open device, and not one each, since a process can open
	// only a few hundred. Each still has a PD of its own. Register its memory with [Conn.AllocMR].
	ShareDevice bool
	// LocalAddr, if set, is the address that a dial leaves from, and that a listener takes for an empty host.
	LocalAddr netip.Addr
	// QP describes each connection's RC queue pair. Without a SendCQ, each gets a CQ of its own.
	QP verbs.QPConfig
	// Prepare, if set, is called when a connection's QP takes receives, and returns
	// the private data for the peer. An error ends a Dial. On a listener it rejects
	// the request, with the private data that came with the error.
	Prepare func(*Conn) (privateData []byte, err error)
}

func (c *Config) host() verbs.Host {
	switch {
	case c.Host != nil:
		return *c.Host
	case c.PD != nil:
		return c.PD.Device().Host()
	}
	return verbs.DefaultHost()
}

// Listen is [Config.Listen] with no options.
func Listen(address string) (*Listener, error) { return Config{}.Listen(address) }

// Dial is [Config.Dial] with no options.
func Dial(ctx context.Context, address string) (*Conn, error) { return Config{}.Dial(ctx, address) }

// RejectError says that the peer rejected a connection. It wraps [syscall.ECONNREFUSED].
type RejectError struct {
	// Reason is [roce.RejectNoListener], [roce.RejectConsumer] or a rarer one.
	Reason      roce.RejectReason
	PrivateData []byte
}

func (e *RejectError) Error() string { return "rejected: " + e.Reason.String() }

func (e *RejectError) Unwrap() error { return syscall.ECONNREFUSED }

func failed(op string, err error) error {
	if refusal, ok := errors.AsType[*channel.Refusal](err); ok {
		return &verbs.OpError{Op: op, Reason: refusal.Reason, Err: refusal.Errno}
	}
	return &verbs.OpError{Op: op, Err: err}
}

func checkData(data []byte, most int) error {
	if len(data) > most {
		return channel.Refuse(syscall.EINVAL, "%d bytes of private data are more than the %d that the message can carry",
			len(data), most)
	}
	return nil
}

// addressesOf returns the addresses that a host's name or address stands for. An emulator in this process asks no
// resolver: Go's shares its state with the whole process, and ends it if that was set up inside a synctest bubble.
func (c *Config) addressesOf(ctx context.Context, host string) ([]netip.Addr, error) {
	_, err := netip.ParseAddr(host)
	switch literal := err == nil; {
	case literal || c.host().InProcess == nil:
		return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	case host == "localhost":
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, nil
	}
	return nil, channel.Refuse(syscall.EINVAL,
		"an emulator in this process looks up no names; give an IP address or localhost")
}

// lookUp returns the socket addresses for "host:port". An empty host stands for fallback.
func (c *Config) lookUp(ctx context.Context, address string, fallback netip.Addr) ([]sockaddr.Addr, error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, channel.Refuse(syscall.EINVAL, "%q is not a port number", portText)
	}
	ips := []netip.Addr{fallback}
	if host != "" {
		if ips, err = c.addressesOf(ctx, host); err != nil {
			return nil, err
		}
	}
	addrs := make([]sockaddr.Addr, len(ips))
	for i, ip := range ips {
		if addrs[i], err = socketAddr(netip.AddrPortFrom(ip, uint16(port))); err != nil {
			return nil, err
		}
	}
	return addrs, nil
}

// socketAddr turns an address's zone into a scope.
func socketAddr(from netip.AddrPort) (sockaddr.Addr, error) {
	addr, zone := sockaddr.From(from), from.Addr().Zone()
	if index, err := strconv.ParseUint(zone, 10, 32); err == nil {
		addr.Scope = uint32(index)
	} else if zone != "" {
		netdev, err := net.InterfaceByName(zone)
		if err != nil {
			return addr, channel.Refuse(syscall.ENODEV, "there is no interface %q", zone)
		}
		addr.Scope = uint32(netdev.Index)
	}
	return addr, nil
}
