// Package client is built with a release's Go library, and run under today's "rxed run".
package client

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/cm"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

func check(t *testing.T, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

func patience(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func next(t *testing.T, cq *verbs.CQ) verbs.Completion {
	t.Helper()
	c, err := cq.Next(patience(t))
	check(t, err)
	return c
}

func do(t *testing.T, p *verbstest.Peer, wr verbs.SendWR) {
	t.Helper()
	wr.To = p.To
	check(t, p.QP.PostSend(wr))
	next(t, p.CQ)
}

func randomize(buf []byte) []byte {
	for i := range buf {
		buf[i] = byte(rand.Uint32())
	}
	return buf
}

func same(t *testing.T, what string, got, want []byte) {
	if !bytes.Equal(got, want) {
		t.Helper()
		t.Fatalf("%s brought the wrong bytes", what)
	}
}

func fabric(t *testing.T) *verbstest.Fabric { return verbstest.Attach(t, verbs.DefaultHost()) }

// There are more messages than a queue has slots.
func TestSend(t *testing.T) {
	f := fabric(t)
	info := f.Open("").Info()
	t.Log("device", info.Name)
	for qpType, header := range map[verbs.QPType]int{verbs.RC: 0, verbs.UC: 0, verbs.UD: verbs.GRHSize} {
		if !slices.Contains(info.QPTypes, qpType) {
			continue
		}
		a, b := f.Pair("", qpType)
		for size := 1; size <= 600; size++ {
			check(t, b.QP.PostRecv(verbs.RecvWR{Local: b.MR.SGE(0, 1000)}))
			data := randomize(a.MR.Bytes()[:size])
			do(t, a, verbs.SendWR{Op: verbs.OpSendImm, Local: a.MR.SGE(0, size), Imm: uint32(size)})
			c := next(t, b.CQ)
			if c.Imm != uint32(size) {
				t.Fatalf("message %d completed as %+v", size, c)
			}
			same(t, "a send", b.MR.Bytes()[header:c.Length], data)
		}
	}
}

func TestOneSided(t *testing.T) {
	const size = 300000
	a, b := fabric(t).Pair("", verbs.RC)
	onHeap, err := b.PD.RegisterMR(make([]byte, size), verbs.FullAccess)
	check(t, err)
	defer onHeap.Close()
	for _, target := range []*verbs.MR{b.MR, onHeap} {
		mine, theirs := a.MR.Bytes()[:size], target.Bytes()[:size]
		randomize(mine)
		do(t, a, verbs.SendWR{Op: verbs.OpWrite, Local: a.MR.SGE(0, size), Remote: target.Remote(0, size)})
		same(t, "a write", theirs, mine)
		randomize(theirs)
		do(t, a, verbs.SendWR{Op: verbs.OpRead, Local: a.MR.SGE(0, size), Remote: target.Remote(0, size)})
		same(t, "a read", mine, theirs)
		before := binary.NativeEndian.Uint64(theirs)
		do(t, a, verbs.SendWR{Op: verbs.OpFetchAdd, Local: a.MR.SGE(0, 8), Remote: target.Remote(0, 8), Value: 5})
		same(t, "a fetch-and-add", theirs[:8], binary.NativeEndian.AppendUint64(nil, before+5))
	}
}

// The pauses let the waiter and the daemon fall asleep, so that a doorbell and an event must wake them.
func TestWakeUps(t *testing.T) {
	a, b := fabric(t).Pair("", verbs.RC)
	for range 5 {
		check(t, b.QP.PostRecv(verbs.RecvWR{Local: b.MR.SGE(0, 8)}))
		posted := make(chan error, 1)
		time.AfterFunc(50*time.Millisecond, func() { posted <- a.QP.PostSend(verbs.SendWR{Inline: []byte("awake")}) })
		same(t, "a send", b.MR.Bytes()[:next(t, b.CQ).Length], []byte("awake"))
		check(t, <-posted)
		next(t, a.CQ)
	}
}

// overrun makes a write that fails, and returns its error.
func overrun(t *testing.T, a, b *verbstest.Peer) error {
	remote := b.MR.Remote(len(b.MR.Bytes())-4, 4)
	remote.Length = 8
	check(t, a.QP.PostSend(verbs.SendWR{Op: verbs.OpWrite, Local: a.MR.SGE(0, 8), Remote: remote}))
	_, err := a.CQ.Next(patience(t))
	return err
}

func TestFailureHasAReasonAndAnEvent(t *testing.T) {
	a, b := fabric(t).Pair("", verbs.RC)
	var status verbs.Status
	if err := overrun(t, a, b); !errors.As(err, &status) || !strings.Contains(err.Error(), "rkey") {
		t.Errorf("the write gave %v, want a status and the daemon's reason", err)
	}
	event, err := b.Device.NextEvent(patience(t))
	check(t, err)
	if event.Resource != b.QP {
		t.Errorf("got the event %q, want one for %v", event, b.QP)
	}
}

func TestConnect(t *testing.T) {
	inboxes := make(chan *verbs.MR, 1)
	listener, err := cm.Config{Prepare: func(c *cm.Conn) ([]byte, error) {
		inbox, err := c.PD().AllocMR(16, verbs.LocalWrite)
		if err != nil {
			return nil, err
		}
		inboxes <- inbox
		return []byte("welcome"), c.QP().PostRecv(verbs.RecvWR{Local: inbox.SGE(0, 16)})
	}}.Listen("127.0.0.1:7471")
	check(t, err)
	defer listener.Close()
	var server *cm.Conn
	ctx, accepted := patience(t), make(chan error, 1)
	go func() {
		var err error
		server, err = listener.Accept(ctx)
		accepted <- err
	}()
	client, err := cm.Dial(ctx, "127.0.0.1:7471")
	check(t, err)
	check(t, <-accepted)
	defer server.Close()
	same(t, "the private data", client.PrivateData()[:7], []byte("welcome"))
	check(t, client.QP().PostSend(verbs.SendWR{Inline: []byte("hello")}))
	next(t, client.CQ())
	same(t, "a send", (<-inboxes).Bytes()[:next(t, server.CQ()).Length], []byte("hello"))
	check(t, client.Close())
	select {
	case <-server.Done():
	case <-ctx.Done():
		t.Error("the server did not hear of the disconnection")
	}
	var rejection *cm.RejectError
	if _, err := cm.Dial(ctx, "127.0.0.1:1"); !errors.As(err, &rejection) {
		t.Errorf("a port with no listener gave %v, want a rejection", err)
	}
}

// TestHold keeps connected QPs, failed ones and a listener for "rxed status" to show, until SIGTERM.
func TestHold(t *testing.T) {
	terminated, stop := signal.NotifyContext(t.Context(), syscall.SIGTERM)
	defer stop()
	f := fabric(t)
	names, err := f.Host().Devices()
	check(t, err)
	for _, name := range names {
		f.Pair(name, verbs.RC)
		if a, b := f.Pair(name, verbs.RC); overrun(t, a, b) == nil {
			t.Fatal("a write past a region succeeded")
		}
	}
	// A send with no receive is a finding with a remedy.
	a, b := f.NewPeer("", verbs.QPConfig{}), f.NewPeer("", verbs.QPConfig{})
	f.Connect(a, b, func(attr *verbs.QPAttr) { attr.RNRRetries = 0 })
	check(t, a.QP.PostSend(verbs.SendWR{}))
	if _, err := a.CQ.Next(patience(t)); err == nil {
		t.Fatal("a send with no receive succeeded")
	}
	listener, err := cm.Listen("192.0.2.77:7471")
	check(t, err)
	defer listener.Close()
	fmt.Println("holding")
	<-terminated.Done()
}
