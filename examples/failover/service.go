package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/rxed-project/rxed/verbs/rdmanet"
)

// serve answers lines until the listener is closed. Nothing in it knows about RDMA.
func serve(listener net.Listener, name string) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				fmt.Fprintf(conn, "%s: %s\n", name, strings.ToUpper(lines.Text()))
			}
		}()
	}
}

// patience is how long a server gets for a request, with the dial.
const patience = 2 * time.Second

// client stays with one server until that fails.
type client struct {
	config  rdmanet.Config
	servers []string

	current int
	conn    net.Conn
	answers *bufio.Reader
	closing sync.WaitGroup
}

// ask tries each server once. A server that failed may have seen the request, so it must be safe to repeat.
func (c *client) ask(ctx context.Context, line string) (string, error) {
	var failures []error
	for range c.servers {
		answer, err := c.askCurrent(ctx, line)
		if err == nil {
			return answer, nil
		}
		failures = append(failures, err)
		c.hangUp()
		c.current = (c.current + 1) % len(c.servers)
	}
	return "", errors.Join(failures...)
}

func (c *client) askCurrent(ctx context.Context, line string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if c.conn == nil {
		conn, err := c.config.Dial(ctx, c.servers[c.current])
		if err != nil {
			return "", err
		}
		c.conn, c.answers = conn, bufio.NewReader(conn)
	}
	deadline, _ := ctx.Deadline()
	if err := c.conn.SetDeadline(deadline); err != nil {
		return "", err
	}
	if _, err := fmt.Fprintln(c.conn, line); err != nil {
		return "", err
	}
	answer, err := c.answers.ReadString('\n')
	return strings.TrimSuffix(answer, "\n"), err
}

// hangUp does not wait, since Close keeps trying to reach a server that is cut off.
func (c *client) hangUp() {
	if conn := c.conn; conn != nil {
		c.closing.Go(func() { conn.Close() })
	}
	c.conn = nil
}

func (c *client) close() {
	c.hangUp()
	c.closing.Wait()
}
