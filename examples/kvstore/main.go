// Command kvstore is a small key-value store. Clients look keys up by RDMA READ,
// without the server's help, and send it messages only to store them.
//
//	rxed run -- go run ./examples/kvstore serve &
//	rxed run -- go run ./examples/kvstore put colour teal
//	rxed run -- go run ./examples/kvstore get colour
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"os"

	"github.com/rxed-project/rxed/verbs"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("kvstore: ")
	device := flag.String("d", "", "RDMA `device` (default the first)")
	address := flag.String("a", "127.0.0.1:18520", "TCP `address` of the server, for swapping endpoints")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: kvstore [flags] serve | put KEY VALUE | get KEY")
		flag.PrintDefaults()
	}
	flag.Parse()
	if words := map[string]int{"serve": 1, "get": 2, "put": 3}[flag.Arg(0)]; words == 0 || words != flag.NArg() {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(context.Background(), *device, *address, flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, deviceName, address string, args []string) error {
	device, err := verbs.Open(deviceName)
	if err != nil {
		return err
	}
	defer device.Close()
	if args[0] == "serve" {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return err
		}
		return serve(ctx, device, listener)
	}

	c, err := dial(device, address)
	if err != nil {
		return err
	}
	defer c.conn.Close()
	if args[0] == "put" {
		return c.put(ctx, args[1], args[2])
	}
	value, err := c.get(ctx, args[1])
	if err == nil {
		fmt.Println(value)
	}
	return err
}
