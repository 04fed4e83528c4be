package server

import (
	"errors"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/host/linux/limits"
	"github.com/rxed-project/rxed/internal/host/linux/loop"
	"github.com/rxed-project/rxed/internal/ib"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// rig is a server whose loop does not run until the test says so.
type rig struct {
	*Server
	t    *testing.T
	path string
	// syncs gets the function that ends each request to write the counters.
	syncs chan func()
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, path: filepath.Join(t.TempDir(), "s"), syncs: make(chan func(), 1)}
	l, log := must(loop.New(loop.Config{})), slog.New(slog.DiscardHandler)
	r.Server = must(Listen(r.path, Config{
		Loop: l, Log: log, Core: must(core.New(core.Config{Clock: &l.Clock, Log: log})),
		SyncCounters: func(_ string, done func()) { r.syncs <- done }, Left: func() {},
		HostOf: func(ib.Namespace) string { return "" },
	}))
	t.Cleanup(func() {
		r.Close()
		l.Close()
	})
	return r
}

func (r *rig) run() {
	stopped := make(chan struct{})
	go func() {
		r.config.Loop.Run(r.config.Core)
		close(stopped)
	}()
	r.t.Cleanup(func() {
		r.config.Loop.Stop()
		<-stopped
	})
}

func (r *rig) dial() int {
	socket := must(proto.Dial(r.path))
	r.t.Cleanup(func() { proto.CloseAll(socket) })
	return socket
}

func (r *rig) greeted() int {
	socket := r.dial()
	answer := must(proto.Exchange(socket, proto.Request{Op: proto.OpHello, Arg: proto.Version}, nil))
	proto.CloseAll(answer.FDs...)
	if answer.Errno != 0 {
		r.t.Fatal(answer.Text)
	}
	return socket
}

func TestAPostponedReplyHoldsUpOnlyItsClient(t *testing.T) {
	r := newRig(t)
	r.run()
	waiter, buffer := r.greeted(), make([]byte, proto.MaxMessage)
	for _, op := range []proto.Op{proto.OpSyncCounters, proto.OpList} {
		must(0, proto.Send(waiter, abi.Bytes(&proto.Request{Op: op})))
	}
	done := <-r.syncs
	r.greeted()
	if _, _, err := unix.Recvfrom(waiter, buffer, unix.MSG_DONTWAIT); !errors.Is(err, unix.EAGAIN) {
		t.Fatalf("a reply came before the counters were written: %v", err)
	}
	done()
	for _, wantList := range []bool{false, true} {
		reply := buffer[:must(unix.Read(waiter, buffer))]
		if strings.Contains(string(reply), "rxe0") != wantList {
			t.Errorf("a reply came out of order: %q", reply)
		}
	}
}

func TestSilentConnectionsMakeWay(t *testing.T) {
	r := newRig(t)
	r.run()
	client, oldest := r.greeted(), r.dial()
	for range min(maxUngreeted, limits.Soft(unix.RLIMIT_NOFILE)/4) {
		r.dial()
	}
	if _, _, err := proto.Receive(oldest, make([]byte, 1)); !errors.Is(err, unix.ECONNRESET) {
		t.Errorf("the oldest silent connection got %v", err)
	}
	must(proto.Exchange(client, proto.Request{Op: proto.OpList}, nil))
	r.greeted()
}
