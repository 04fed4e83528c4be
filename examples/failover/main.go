// Command failover is a service with two servers, and a client that moves to the other when one fails.
// The servers answer each line with their name and the line in capitals.
//
//	rxed run -- go run ./examples/failover serve 127.0.0.1:7471 &
//	rxed run -- go run ./examples/failover serve 127.0.0.1:7472 &
//	rxed run -- go run ./examples/failover ask 127.0.0.1:7471 127.0.0.1:7472
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"

	"github.com/rxed-project/rxed/verbs/rdmanet"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("failover: ")
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "serve":
		err = listenAndServe(args[1])
	case len(args) >= 2 && args[0] == "ask":
		err = askEachLine(args[1:])
	default:
		fmt.Fprintln(os.Stderr, "usage: failover serve ADDRESS | ask ADDRESS...")
		os.Exit(2)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func listenAndServe(address string) error {
	listener, err := rdmanet.Listen(address)
	if err != nil {
		return err
	}
	log.Print("listening on ", listener.Addr())
	return serve(listener, listener.Addr().String())
}

func askEachLine(servers []string) error {
	c := &client{servers: servers}
	defer c.close()
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		answer, err := c.ask(context.Background(), lines.Text())
		if err != nil {
			return err
		}
		fmt.Println(answer)
	}
	return lines.Err()
}
