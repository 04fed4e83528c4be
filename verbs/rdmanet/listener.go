package rdmanet

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/rxed-project/rxed/verbs/cm"
)

// backlog bounds the connections that hold buffers before Accept returns them. Further requests wait in rdma_cm.
const backlog = 128

// listener gives each handshake a goroutine, so that a peer which stalls delays no other.
type listener struct {
	config Config
	cm     *cm.Listener

	// places has an element for each connection of the backlog. A request that finds none free sends on crowded.
	places, crowded chan struct{}
	ready           chan *Conn

	// ctx ends with the listener, and its cause is the error of Accept.
	ctx     context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup
}

// Listen listens on "host:port". An empty host means [Config.LocalAddr], or else every address, and port 0 a free
// port. Accept returns a [*Conn]. As with TCP, a dial succeeds before that, for up to 128 connections.
func (c Config) Listen(address string) (net.Listener, error) {
	c, err := c.withDefaults()
	if err != nil {
		return nil, setupError("listen", address, err)
	}
	l := &listener{
		config: c, places: make(chan struct{}, backlog), crowded: make(chan struct{}), ready: make(chan *Conn),
	}
	if l.cm, err = c.cm().Listen(address); err != nil {
		return nil, setupError("listen", address, err)
	}
	l.ctx, l.stop = context.WithCancelCause(context.Background())
	l.running.Go(l.serve)
	return l, nil
}

func (l *listener) serve() {
	for {
		request, err := l.cm.NextRequest(l.ctx)
		if err != nil {
			l.stop(err)
			return
		}
		l.takePlace()
		l.running.Go(func() {
			defer func() { <-l.places }()
			if conn := l.handshake(request); conn != nil {
				l.offer(conn)
			}
		})
	}
}

// takePlace waits for room in the backlog, and ends a stalled handshake to make some. When the listener is
// closed, all places come free.
func (l *listener) takePlace() {
	select {
	case l.places <- struct{}{}:
		return
	default:
	}
	select {
	case l.places <- struct{}{}:
	case l.crowded <- struct{}{}:
		l.places <- struct{}{}
	}
}

// handshake returns nil if it fails. That is the dialler's error, and not the listener's.
func (l *listener) handshake(request *cm.Request) *Conn {
	ctx, cancel := context.WithTimeout(l.ctx, l.config.Timeout)
	defer cancel()
	// A handshake that has stalled gives up its place if another needs it, in time for that one to succeed.
	defer time.AfterFunc(l.config.Timeout/3, func() {
		select {
		case <-l.crowded:
			cancel()
		case <-ctx.Done():
		}
	}).Stop()

	var q *queues
	_, err := request.Accept(ctx, func(conn *cm.Conn) (privateData []byte, err error) {
		peer, err := parseGreeting(conn.PrivateData())
		if err != nil {
			return preamble(badGreeting), err
		}
		if q, privateData, err = newQueues(conn, l.config.BufferSize); err != nil {
			return preamble(noBuffers), err
		}
		q.peer = peer
		return privateData, nil
	})
	if err != nil {
		return nil
	}
	return newConn(q, l.config.Timeout, accepted)
}

// offer waits for Accept to take a connection, and resets it if the listener ends first.
func (l *listener) offer(conn *Conn) {
	select {
	case l.ready <- conn:
	case <-l.ctx.Done():
		conn.reset()
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.ready:
		return conn, nil
	case <-l.ctx.Done():
		return nil, setupError("accept", l.Addr().String(), context.Cause(l.ctx))
	}
}

// Close resets the connections that Accept has not returned. The others stay.
func (l *listener) Close() error {
	l.stop(net.ErrClosed)
	l.running.Wait()
	return l.cm.Close()
}

func (l *listener) Addr() net.Addr { return Addr{l.cm.Addr()} }
