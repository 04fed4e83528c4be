package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"sync"

	"github.com/rxed-project/rxed/verbs"
)

type server struct {
	pd      *verbs.PD
	table   *verbs.MR
	writing sync.Mutex
}

// serve runs until the listener fails, then waits for its clients to leave.
func serve(ctx context.Context, device *verbs.Device, listener net.Listener) error {
	pd, err := device.AllocPD()
	if err != nil {
		return err
	}
	table, err := pd.AllocMR(tableSize, verbs.RemoteRead)
	if err != nil {
		return err
	}
	s := &server{pd: pd, table: table}
	var clients sync.WaitGroup
	defer clients.Wait()
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		clients.Go(func() {
			defer conn.Close()
			if err := s.attend(ctx, conn); !errors.Is(err, context.Canceled) {
				log.Printf("client %v: %v", conn.RemoteAddr(), err)
			}
		})
	}
}

// attend serves a client for as long as it keeps its TCP connection.
func (s *server) attend(ctx context.Context, conn net.Conn) (err error) {
	var peer verbs.Endpoint
	if err := json.NewDecoder(io.LimitReader(conn, 1024)).Decode(&peer); err != nil {
		return err
	}
	client, err := newSession(s.pd)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.close()) }()
	if err := client.qp.Connect(peer); err != nil {
		return err
	}
	if err := json.NewEncoder(conn).Encode(welcome{client.qp.Endpoint(), s.table.Remote(0, tableSize)}); err != nil {
		return err
	}

	ctx, left := context.WithCancel(ctx)
	defer left()
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		left()
	}()
	for err == nil {
		err = s.answer(ctx, client)
	}
	return err
}

// answer stores one slot. The reply is empty, or the text of an error.
func (s *server) answer(ctx context.Context, client session) error {
	if err := client.qp.PostRecv(verbs.RecvWR{Local: client.mr.SGE(0, slotSize)}); err != nil {
		return err
	}
	// What completes first may be the previous reply.
	for c := (verbs.Completion{}); c.Op != verbs.OpRecv; {
		var err error
		if c, err = client.cq.Next(ctx); err != nil {
			return err
		}
	}
	var reply []byte
	if err := s.store(client.mr.Bytes()[:slotSize]); err != nil {
		reply = []byte(err.Error())
	}
	return client.qp.PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: reply})
}

func (s *server) store(request []byte) error {
	key, _, err := decode(request)
	if err != nil {
		return err
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	slot, _, _ := find(s.table.Bytes()[bucketOffset(key):][:bucketSize], key)
	if slot == nil {
		return errFull
	}
	copy(slot, request)
	return nil
}
