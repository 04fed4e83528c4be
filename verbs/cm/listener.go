package cm

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/cm/sockaddr"
	"github.com/rxed-project/rxed/verbs"
)

// Listener waits for connection requests. Its methods may be called from several goroutines.
type Listener struct {
	config Config
	id     *id
	addr   netip.AddrPort

	closed context.Context
	stop   context.CancelFunc
	// released is closed once the port is free.
	released chan struct{}
}

// Listen listens on "host:port". An empty host means [Config.LocalAddr], or else
// every address, of both IP versions. Port 0 means a free port.
func (c Config) Listen(address string) (*Listener, error) {
	l, err := c.listen(address)
	if err != nil {
		return nil, failed("listen on "+address, err)
	}
	return l, nil
}

func (c Config) listen(address string) (*Listener, error) {
	addrs, err := c.lookUp(context.Background(), address, cmp.Or(c.LocalAddr, netip.IPv6Unspecified()))
	if err != nil {
		return nil, err
	}
	id, err := createID(c.host(), backlog)
	if err != nil {
		return nil, err
	}
	l := &Listener{config: c, id: id, released: make(chan struct{})}
	if err := l.bind(addrs[0]); err != nil {
		id.destroy()
		return nil, err
	}
	l.closed, l.stop = context.WithCancel(context.Background())
	context.AfterFunc(l.closed, func() {
		id.destroy()
		close(l.released)
	})
	return l, nil
}

func (l *Listener) bind(addr sockaddr.Addr) error {
	if err := tell(l.id, abi.CMCmdBindIP, abi.CMBindIP{ID: l.id.handle, Addr: shortAddr(addr)}); err != nil {
		return err
	}
	if err := tell(l.id, abi.CMCmdListen, abi.CMOrder{ID: l.id.handle, Arg: backlog}); err != nil {
		return err
	}
	local, _, at, err := l.id.route()
	if err != nil {
		return err
	}
	l.addr = local
	device, release, err := l.config.openDevice()
	if release != nil {
		defer release()
	}
	if device == nil || addr.IP.IsUnspecified() {
		return err
	}
	_, err = portFor(device, at)
	return err
}

// Addr returns the address that the listener is bound to.
func (l *Listener) Addr() netip.AddrPort { return l.addr }

// Close stops listening, and makes Accept return [verbs.ErrClosed]. Accepted connections stay.
func (l *Listener) Close() error {
	l.stop()
	<-l.released
	return nil
}

// Accept returns the next established connection. It passes over requests that
// Prepare rejects and those whose peers go away. One call serves one handshake at
// a time, so use [Listener.NextRequest] if peers may stall.
func (l *Listener) Accept(ctx context.Context) (*Conn, error) {
	for {
		request, err := l.NextRequest(ctx)
		if err != nil {
			return nil, err
		}
		conn, err := request.establish(ctx, l.config.Prepare)
		if _, passedOver := errors.AsType[requestError](err); !passedOver {
			return conn, l.failed(err)
		}
	}
}

// NextRequest returns the next request for a connection, so that each handshake can have a goroutine and
// a time limit of its own. The caller must answer it with [Request.Accept].
func (l *Listener) NextRequest(ctx context.Context) (*Request, error) {
	ctx, cancel := l.untilClosed(ctx)
	defer cancel()
	if err := cmp.Or(l.closed.Err(), ctx.Err()); err != nil {
		return nil, l.failed(err)
	}
	e, err := l.id.await(ctx, abi.CMConnectRequest)
	if err != nil {
		return nil, l.failed(err)
	}
	conn := newConn(e.request)
	conn.privateData = e.privateData(MaxDialData)
	return &Request{l, conn, e.param()}, nil
}

// untilClosed returns a context that also ends with the listener.
func (l *Listener) untilClosed(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(l.closed, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

func (l *Listener) failed(err error) error {
	if err == nil {
		return nil
	}
	if l.closed.Err() != nil {
		err = verbs.ErrClosed
	}
	return failed("accept on "+l.addr.String(), err)
}

// Request is a peer's request for a connection, which waits for an answer.
type Request struct {
	listener *Listener
	conn     *Conn
	asked    abi.CMConnParam
}

// requestError is a failure that is down to one request, and says nothing about the next.
type requestError struct{ error }

func (e requestError) Unwrap() error { return e.error }

// Accept carries out the handshake, with prepare, which may be nil, in the place of [Config.Prepare]. To reject
// the request, return an error from prepare. It is also rejected if ctx or the listener ends first. Call Accept once.
func (r *Request) Accept(ctx context.Context, prepare func(*Conn) (privateData []byte, err error)) (*Conn, error) {
	conn, err := r.establish(ctx, prepare)
	return conn, r.listener.failed(err)
}

func (r *Request) establish(ctx context.Context, prepare func(*Conn) ([]byte, error)) (*Conn, error) {
	ctx, cancel := r.listener.untilClosed(ctx)
	defer cancel()
	if err := r.answer(ctx, prepare); err != nil {
		_ = r.conn.Close() // the first failure says more
		return nil, err
	}
	go r.conn.watch()
	return r.conn, nil
}

func (r *Request) answer(ctx context.Context, prepare func(*Conn) ([]byte, error)) (err error) {
	c, config := r.conn, &r.listener.config
	if c.device, c.releaseDevice, err = config.openDevice(); err != nil {
		return err
	}
	if err := c.locate(config); errors.Is(err, syscall.EXDEV) {
		return requestError{err}
	} else if err != nil {
		return err
	}
	if err := c.equip(config); err != nil {
		return err
	}
	data, refusal := c.prepare(prepare)
	if refusal != nil {
		if err := checkData(data, MaxRejectData); err != nil {
			return err
		}
		reject := abi.CMReject{ID: c.id.handle}
		// One byte of padding tells a dialler on iWARP that a program has refused it.
		reject.PrivateDataLen = uint8(max(copy(reject.PrivateData[:], data), 1))
		_ = tell(c.id, abi.CMCmdReject, reject) // the peer may have gone already
		return requestError{refusal}
	}
	if err := checkData(data, MaxAcceptData); err != nil {
		return err
	}
	param := c.param(data)
	param.ResponderResources = min(param.ResponderResources, r.asked.ResponderResources)
	param.InitiatorDepth = min(param.InitiatorDepth, r.asked.InitiatorDepth)

	// From here on, a failure is down to what the peer asked for or did.
	err = c.connectQP()
	if err == nil {
		err = tell(c.id, abi.CMCmdAccept, abi.CMAccept{
			UID: c.id.uid, CMConnect: abi.CMConnect{ID: c.id.handle, ConnParam: param},
		})
	}
	if err == nil {
		_, err = c.id.await(ctx, abi.CMEstablished)
	}
	if err != nil {
		return requestError{err}
	}
	return nil
}
