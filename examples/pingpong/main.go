// Command pingpong bounces a message between two RC queue pairs. Either end may
// be rdma-core's ibv_rc_pingpong instead:
//
//	rxed run -- ibv_rc_pingpong -g 1 &
//	rxed run -- go run ./examples/pingpong 127.0.0.1
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"time"

	"github.com/rxed-project/rxed/verbs"
)

var (
	deviceName = flag.String("d", "", "RDMA `device` (default the first)")
	gidIndex   = flag.Int("g", -1, "`index` of the local GID; -1 takes the first IPv4 one")
	bind       = flag.String("b", "127.0.0.1", "`address` that the server listens on")
	port       = flag.String("p", "18515", "TCP `port` for swapping endpoints")
	size       = flag.Int("s", 4096, "`bytes` in a message")
	mtu        = flag.Int("m", 1024, "path MTU in `bytes`; both ends must agree")
	rounds     = flag.Int("n", 1000, "`number` of round trips")
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("pingpong: ")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: pingpong [flags] [SERVER]\nWithout SERVER, it waits for a client.")
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() > 1 || *size < 1 || *rounds < 1 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(context.Background(), flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, server string) error {
	device, err := verbs.Open(*deviceName)
	if err != nil {
		return err
	}
	defer device.Close()
	p, err := newPlayer(device)
	if err != nil {
		return err
	}
	if err := p.expect(); err != nil {
		return err
	}

	meet, play := func() error { return dial(p.qp, net.JoinHostPort(server, *port)) }, p.ping
	if server == "" {
		meet, play = func() error { return accept(p.qp, net.JoinHostPort(*bind, *port)) }, p.pong
	}
	if err := meet(); err != nil {
		return err
	}
	start := time.Now()
	for range *rounds {
		if err := play(ctx); err != nil {
			return err
		}
	}
	each := time.Since(start) / time.Duration(*rounds)
	fmt.Printf("%d round trips of %d bytes on %s, %v each\n", *rounds, *size, device, each)
	return nil
}

// player's region holds the message to send, then the one received.
type player struct {
	qp      *verbs.QP
	cq      *verbs.CQ
	mr      *verbs.MR
	out, in []byte
	// sent and received count the completions that have not been waited for.
	sent, received int
}

func newPlayer(device *verbs.Device) (*player, error) {
	var config verbs.QPConfig
	if *gidIndex >= 0 {
		state, err := device.Port()
		if err != nil {
			return nil, err
		}
		if *gidIndex >= len(state.GIDs) || !state.GIDs[*gidIndex].IsValid() {
			return nil, fmt.Errorf("%s has no GID %d", device, *gidIndex)
		}
		config.Source = state.GIDs[*gidIndex]
	}
	pd, err := device.AllocPD()
	if err != nil {
		return nil, err
	}
	p := new(player)
	if p.mr, err = pd.AllocMR(2**size, verbs.LocalWrite); err != nil {
		return nil, err
	}
	p.out, p.in = p.mr.Bytes()[:*size], p.mr.Bytes()[*size:]
	for i := range p.out {
		p.out[i] = byte(i) // ibv_rc_pingpong -c wants a zero at the start of each page
	}
	if p.cq, err = device.CreateCQ(4); err != nil {
		return nil, err
	}
	config.SendCQ = p.cq
	p.qp, err = pd.CreateQP(config)
	return p, err
}

func (p *player) ping(ctx context.Context) error {
	if err := p.send(ctx); err != nil {
		return err
	}
	if err := p.await(ctx, &p.received); err != nil {
		return err
	}
	if !bytes.Equal(p.in, p.out) {
		return errors.New("the message came back changed")
	}
	clear(p.in)
	return p.expect()
}

func (p *player) pong(ctx context.Context) error {
	if err := p.await(ctx, &p.received); err != nil {
		return err
	}
	copy(p.out, p.in)
	if err := p.expect(); err != nil {
		return err
	}
	return p.send(ctx)
}

func (p *player) expect() error { return p.qp.PostRecv(verbs.RecvWR{Local: p.mr.SGE(*size, *size)}) }

func (p *player) send(ctx context.Context) error {
	if err := p.qp.PostSend(verbs.SendWR{Op: verbs.OpSend, Local: p.mr.SGE(0, *size)}); err != nil {
		return err
	}
	return p.await(ctx, &p.sent)
}

// await takes one from a count. Sends and receives may complete in either order.
func (p *player) await(ctx context.Context, count *int) error {
	for *count == 0 {
		c, err := p.cq.Next(ctx)
		if err != nil {
			return err
		}
		if c.Op == verbs.OpRecv {
			p.received++
		} else {
			p.sent++
		}
	}
	*count--
	return nil
}
