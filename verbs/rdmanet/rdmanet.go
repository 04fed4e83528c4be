// Package rdmanet carries byte streams over RDMA, behind [net.Conn] and [net.Listener].
// What runs over TCP, such as net/http or crypto/tls, runs over it unchanged.
//
// Both ends must use this package, or speak the protocol in docs/streams.md.
// Its ports are those of rdma_cm, and not TCP's.
package rdmanet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/cm"
)

const (
	network = "rdma"

	defaultBufferSize = 1 << 20
	defaultTimeout    = 15 * time.Second
)

// Config holds the options of listening and dialling. The zero value is ready for use.
// The two ends of a connection need not agree on any of them.
type Config struct {
	// Host is where the devices are. If nil, it is [verbs.DefaultHost].
	Host *verbs.Host
	// Device and LocalAddr are as in [cm.Config]. If they are not set, the addresses decide.
	Device    string
	LocalAddr netip.Addr
	// BufferSize is the size of each of a connection's two registered buffers, from 4 KiB to 1 GiB. The peer can
	// write that much ahead of Read. It is 1 MiB if 0.
	BufferSize int
	// Timeout bounds a handshake, a Close, and the silence of a peer. An idle peer is probed, and answers
	// without its program's help. It is 15 s if 0.
	Timeout time.Duration
}

// Addr is the address of a listener, or of one end of a connection.
type Addr struct{ netip.AddrPort }

// Network returns "rdma".
func (Addr) Network() string { return network }

// Listen is [Config.Listen] with no options.
func Listen(address string) (net.Listener, error) { return Config{}.Listen(address) }

// Dial is [Config.Dial] with no options.
func Dial(ctx context.Context, address string) (net.Conn, error) { return Config{}.Dial(ctx, address) }

func (c Config) withDefaults() (Config, error) {
	c.BufferSize, c.Timeout = cmp.Or(c.BufferSize, defaultBufferSize), cmp.Or(c.Timeout, defaultTimeout)
	switch {
	case c.BufferSize < minBufferSize || c.BufferSize > maxBufferSize:
		return c, fmt.Errorf("BufferSize is %d, and must be from 4 KiB to 1 GiB: %w", c.BufferSize, syscall.EINVAL)
	case c.Timeout < 0:
		return c, fmt.Errorf("the Timeout of %v is negative: %w", c.Timeout, syscall.EINVAL)
	}
	return c, nil
}

// cm names no PD, so each connection gets its own, and a peer's keys reach no other connection's memory.
func (c Config) cm() cm.Config {
	return cm.Config{Host: c.Host, Device: c.Device, LocalAddr: c.LocalAddr, ShareDevice: true, QP: verbs.QPConfig{
		SendDepth: credits * requestsPerMessage, RecvDepth: credits, Inline: messageSize,
	}}
}

// Dial connects to "host:port", and returns a [*Conn]. The context bounds the handshake alone.
func (c Config) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := c.dial(ctx, address)
	if err != nil {
		return nil, setupError("dial", address, err)
	}
	return conn, nil
}

func (c Config) dial(ctx context.Context, address string) (*Conn, error) {
	c, err := c.withDefaults()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()

	var q *queues
	dialler := c.cm()
	dialler.Prepare = func(conn *cm.Conn) (greeting []byte, err error) {
		q, greeting, err = newQueues(conn, c.BufferSize)
		return greeting, err
	}
	conn, err := dialler.Dial(ctx, address)
	if rejection, ok := errors.AsType[*cm.RejectError](err); ok {
		return nil, cmp.Or(parseRejection(rejection.PrivateData), err)
	} else if err != nil {
		return nil, err
	}
	if q.peer, err = parseGreeting(conn.PrivateData()); err != nil {
		_ = conn.Close() // the first failure says more
		return nil, err
	}
	return newConn(q, c.Timeout, dialled), nil
}

// hostPort is an address as the caller gave it.
type hostPort string

func (hostPort) Network() string  { return network }
func (a hostPort) String() string { return string(a) }

// setupError gives err the form that package net's have. It leaves out cm's own words for the same operation.
func setupError(op, address string, err error) error {
	if inner, ok := errors.AsType[*verbs.OpError](err); ok {
		err = inner.Err
		if inner.Reason != "" {
			err = fmt.Errorf("%s: %w", inner.Reason, err)
		}
	}
	return &net.OpError{Op: op, Net: network, Addr: hostPort(address), Err: err}
}
