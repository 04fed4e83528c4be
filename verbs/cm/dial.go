package cm

import (
	"cmp"
	"context"
	"errors"
	"net/netip"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/cm/sockaddr"
	"github.com/rxed-project/rxed/wire/roce"
)

// Dial connects to "host:port", trying each address of the host in turn. A
// rejection gives a [*RejectError]. The context bounds the handshake alone.
func (c Config) Dial(ctx context.Context, address string) (*Conn, error) {
	addrs, err := c.lookUp(ctx, address, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	for _, to := range addrs {
		var conn *Conn
		if conn, err = c.dial(ctx, to); err == nil {
			return conn, nil
		}
		rejection, ok := errors.AsType[*RejectError](err)
		if ctx.Err() != nil || ok && rejection.Reason == roce.RejectConsumer {
			break
		}
	}
	return nil, failed("dial "+address, err)
}

func (c Config) dial(ctx context.Context, to sockaddr.Addr) (*Conn, error) {
	id, err := createID(c.host(), connectionEvents)
	if err != nil {
		return nil, err
	}
	conn := newConn(id)
	if err := conn.request(ctx, &c, to); err != nil {
		_ = conn.Close() // the first failure says more
		return nil, err
	}
	go conn.watch()
	return conn, nil
}

// chooseSource returns the address to dial from, or the zero Addr if any will do.
func (c *Conn) chooseSource(config *Config, to sockaddr.Addr) (from sockaddr.Addr, err error) {
	ip := config.LocalAddr
	if !ip.IsValid() && c.device != nil {
		ip, err = sourceOn(c.device, to.IP)
	}
	if err != nil || !ip.IsValid() {
		return from, err
	}
	from, err = socketAddr(netip.AddrPortFrom(ip, 0))
	from.Scope = cmp.Or(from.Scope, to.Scope)
	return from, err
}

func (c *Conn) resolve(ctx context.Context, from, to sockaddr.Addr) error {
	const timeoutMS = 2000
	resolve := abi.CMResolveIP{ID: c.id.handle, DstAddr: shortAddr(to), TimeoutMS: timeoutMS}
	if from.IP.IsValid() {
		resolve.SrcAddr = shortAddr(from)
	}
	if err := tell(c.id, abi.CMCmdResolveIP, resolve); err != nil {
		return err
	}
	if _, err := c.id.await(ctx, abi.CMAddrResolved); err != nil {
		return err
	}
	if err := tell(c.id, abi.CMCmdResolveRoute, abi.CMOrder{ID: c.id.handle, Arg: timeoutMS}); err != nil {
		return err
	}
	_, err := c.id.await(ctx, abi.CMRouteResolved)
	return err
}

func (c *Conn) request(ctx context.Context, config *Config, to sockaddr.Addr) (err error) {
	if c.device, c.releaseDevice, err = config.openDevice(); err != nil {
		return err
	}
	from, err := c.chooseSource(config, to)
	if err != nil {
		return err
	}
	if err := c.resolve(ctx, from, to); err != nil {
		return err
	}
	if err := c.locate(config); err != nil {
		return err
	}
	if err := c.equip(config); err != nil {
		return err
	}
	data, err := c.prepare(config.Prepare)
	if err := cmp.Or(err, checkData(data, MaxDialData)); err != nil {
		return err
	}
	if err := tell(c.id, abi.CMCmdConnect, abi.CMConnect{ID: c.id.handle, ConnParam: c.param(data)}); err != nil {
		return err
	}
	response, err := c.id.await(ctx, abi.CMConnectResponse, abi.CMEstablished)
	if err != nil {
		return err
	}
	c.privateData = response.privateData(MaxAcceptData)
	if response.Event == abi.CMEstablished { // iWARP has no third step
		return nil
	}
	if err := c.connectQP(); err != nil {
		return err
	}
	return tell(c.id, abi.CMCmdAccept, abi.CMAccept{CMConnect: abi.CMConnect{ID: c.id.handle}})
}
