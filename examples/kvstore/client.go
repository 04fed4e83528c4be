package main

import (
	"context"
	"encoding/json"
	"errors"
	"net"

	"github.com/rxed-project/rxed/verbs"
)

// client's resources last as long as its device.
type client struct {
	session
	conn  net.Conn
	table verbs.RemoteBuffer
}

func dial(device *verbs.Device, address string) (*client, error) {
	pd, err := device.AllocPD()
	if err != nil {
		return nil, err
	}
	c := new(client)
	if c.session, err = newSession(pd); err != nil {
		return nil, err
	}
	if c.conn, err = net.Dial("tcp", address); err != nil {
		return nil, err
	}
	if err := c.greet(); err != nil {
		return nil, errors.Join(err, c.conn.Close())
	}
	return c, nil
}

func (c *client) greet() error {
	if err := json.NewEncoder(c.conn).Encode(c.qp.Endpoint()); err != nil {
		return err
	}
	var answer welcome
	if err := json.NewDecoder(c.conn).Decode(&answer); err != nil {
		return err
	}
	c.table = answer.Table
	if c.table.Length != tableSize {
		return errors.New("the server's table has another size")
	}
	return c.qp.Connect(answer.Endpoint)
}

func (c *client) get(ctx context.Context, key string) (string, error) {
	read := verbs.SendWR{
		Op: verbs.OpRead, Local: c.mr.SGE(0, bucketSize), Remote: c.table.Slice(bucketOffset(key), bucketSize),
	}
	for ctx.Err() == nil {
		if err := c.qp.PostSend(read); err != nil {
			return "", err
		}
		if _, err := c.cq.Next(ctx); err != nil {
			return "", err
		}
		if _, value, err := find(c.mr.Bytes(), key); !errors.Is(err, errTorn) {
			return value, err
		}
	}
	return "", ctx.Err()
}

func (c *client) put(ctx context.Context, key, value string) error {
	if err := encode(c.mr.Bytes()[:slotSize], key, value); err != nil {
		return err
	}
	if err := c.qp.PostRecv(verbs.RecvWR{Local: c.mr.SGE(slotSize, slotSize)}); err != nil {
		return err
	}
	if err := c.qp.PostSend(verbs.SendWR{Op: verbs.OpSend, Local: c.mr.SGE(0, slotSize)}); err != nil {
		return err
	}
	var refusal error
	for range 2 {
		done, err := c.cq.Next(ctx)
		if err != nil {
			return err
		}
		if done.Op == verbs.OpRecv && done.Length > 0 {
			refusal = errors.New(string(c.mr.Bytes()[slotSize:][:done.Length]))
		}
	}
	return refusal
}
