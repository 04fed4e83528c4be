// Command rdmacm exchanges one message over a connection made by address. It
// speaks to rdma-core's rdma_server and rdma_client, or to itself:
//
//	rxed run -- rdmacm -listen :7471
//	rxed run -- rdma_client -s 127.0.0.1
//
//	rxed run -- rdma_server
//	rxed run -- rdmacm 127.0.0.1:7471
package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"log"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/cm"
)

// messageSize is what the stock programs send and expect.
const messageSize = 16

func main() {
	log.SetFlags(0)
	listen := flag.Bool("listen", false, "wait for a client at the address")
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("usage: rdmacm [-listen] HOST:PORT")
	}
	if err := run(context.Background(), *listen, flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, listen bool, address string) error {
	var inbox *verbs.MR
	config := cm.Config{Prepare: func(c *cm.Conn) (privateData []byte, err error) {
		if inbox, err = c.PD().AllocMR(messageSize, verbs.LocalWrite); err != nil {
			return nil, err
		}
		return nil, c.QP().PostRecv(verbs.RecvWR{Local: inbox.SGE(0, messageSize)})
	}}
	connect, greeting := config.Dial, "hello, server"
	if listen {
		connect = func(ctx context.Context, address string) (*cm.Conn, error) { return acceptOne(ctx, config, address) }
		greeting = "hello, client"
	}
	conn, err := connect(ctx, address)
	if err != nil {
		return err
	}
	defer conn.Close()

	if err := conn.QP().PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: []byte(greeting)}); err != nil {
		return err
	}
	for range 2 { // the send and the receive, in either order
		done, err := conn.CQ().Next(ctx)
		if err != nil {
			return err
		}
		if done.Op == verbs.OpRecv {
			fmt.Printf("received %d bytes from %v: %q\n", done.Length, conn.RemoteAddr(),
				bytes.TrimRight(inbox.Bytes(), "\x00"))
		}
	}
	return nil
}

func acceptOne(ctx context.Context, config cm.Config, address string) (*cm.Conn, error) {
	listener, err := config.Listen(address)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	fmt.Println("listening on", listener.Addr())
	return listener.Accept(ctx)
}
