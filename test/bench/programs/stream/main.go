// Command stream moves bytes through one net.Conn in 64 KiB calls, and prints the gigabytes a second.
//
//	stream tcp|rdma serve|send ADDRESS
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"time"

	"github.com/rxed-project/rxed/verbs/rdmanet"
)

const callSize, duration = 64 << 10, 500 * time.Millisecond

func main() {
	network, role, address := os.Args[1], os.Args[2], os.Args[3]
	run := map[string]func(network, address string) error{"serve": serve, "send": send}[role]
	if err := run(network, address); err != nil {
		log.Fatal(err)
	}
}

func listen(network, address string) (net.Listener, error) {
	if network == "rdma" {
		return rdmanet.Listen(address)
	}
	return net.Listen(network, address)
}

func dial(network, address string) (net.Conn, error) {
	if network == "rdma" {
		return rdmanet.Dial(context.Background(), address)
	}
	return net.Dial(network, address)
}

// serve reads one connection to its end, and answers with the rate.
func serve(network, address string) error {
	l, err := listen(network, address)
	if err != nil {
		return err
	}
	defer l.Close()
	fmt.Println("listening")
	conn, err := l.Accept()
	if err != nil {
		return err
	}
	buffer, total, start := make([]byte, callSize), 0, time.Now()
	for err == nil {
		var n int
		n, err = conn.Read(buffer)
		total += n
	}
	if err != io.EOF { //nolint:errorlint // Read returns io.EOF itself.
		return err
	}
	fmt.Fprintln(conn, float64(total)/time.Since(start).Seconds()/1e9)
	return conn.Close()
}

func send(network, address string) error {
	conn, err := dial(network, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	buffer := make([]byte, callSize)
	for i := range buffer {
		buffer[i] = byte(i)
	}
	for start := time.Now(); time.Since(start) < duration; {
		if _, err := conn.Write(buffer); err != nil {
			return err
		}
	}
	if err := conn.(interface{ CloseWrite() error }).CloseWrite(); err != nil {
		return err
	}
	_, err = io.Copy(os.Stdout, conn)
	return err
}
