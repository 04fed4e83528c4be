package cm

import (
	"context"
	"errors"
	"net/netip"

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

// Listen listens on "host:port". An empty host means every address, of both IP
// versions, and port 0 a free port.
func (c Config) Listen(address string) (*Listener, error) {
	l, err := c.listen(address)
	if err != nil {
		return nil, failed("listen on "+address, err)
	}
	return l, nil
}

func (c Config) listen(address string) (*Listener, error) {
	addrs, err := c.lookUp(context.Background(), address, netip.IPv6Unspecified())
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
	route, err := askAbout[abi.CMQueryRouteResp](l.id, abi.CMCmdQueryRoute, 0)
	l.addr = sockaddr.Decode(route.SrcAddr[:]).AddrPort()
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

// errPassedOver marks a request that Prepare rejected or that its sender gave up.
var errPassedOver = errors.New("no connection came of the request")

// Accept returns the next established connection. It passes over requests that
// Prepare rejects and those whose peers go away. One call serves one handshake at
// a time, so call it from several goroutines if peers may stall.
func (l *Listener) Accept(ctx context.Context) (*Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.closed, cancel)()
	for {
		conn, err := l.next(ctx)
		switch {
		case err == nil:
			go conn.watch()
			return conn, nil
		case l.closed.Err() != nil:
			err = verbs.ErrClosed
		case errors.Is(err, errPassedOver):
			continue
		}
		return nil, failed("accept on "+l.addr.String(), err)
	}
}

func (l *Listener) next(ctx context.Context) (*Conn, error) {
	e, err := l.id.await(ctx, abi.CMConnectRequest)
	if err != nil {
		return nil, err
	}
	conn := newConn(e.request)
	conn.privateData = e.privateData()
	if err := conn.answer(ctx, &l.config, e.param()); err != nil {
		_ = conn.Close() // the first failure says more
		return nil, err
	}
	return conn, nil
}

func (c *Conn) answer(ctx context.Context, config *Config, asked abi.CMConnParam) error {
	if err := c.equip(config); err != nil {
		return err
	}
	data, refusal := c.prepare(config)
	if refusal != nil {
		if err := checkData(data, MaxRejectData); err != nil {
			return err
		}
		reject := abi.CMReject{ID: c.id.handle}
		reject.PrivateDataLen = uint8(copy(reject.PrivateData[:], data))
		_ = tell(c.id, abi.CMCmdReject, reject) // the peer may have gone already
		return errPassedOver
	}
	if err := checkData(data, MaxAcceptData); err != nil {
		return err
	}
	param := c.param(data)
	param.ResponderResources = min(param.ResponderResources, asked.ResponderResources)
	param.InitiatorDepth = min(param.InitiatorDepth, asked.InitiatorDepth)

	// From here on, a failure is down to what the peer asked for or did.
	err := c.connectQP()
	if err == nil {
		err = tell(c.id, abi.CMCmdAccept, abi.CMAccept{
			UID: c.id.uid, CMConnect: abi.CMConnect{ID: c.id.handle, ConnParam: param},
		})
	}
	if err == nil {
		_, err = c.id.await(ctx, abi.CMEstablished)
	}
	if err != nil {
		return errPassedOver
	}
	return nil
}
