package emulator

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

func TestOneDaemonHoldsASocketAndLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	config := Config{Socket: filepath.Join(dir, "s")}
	first, err := Start(config)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Start(config); !errors.Is(err, syscall.EWOULDBLOCK) {
		t.Errorf("a second daemon got %v", err)
	}
	device, err := verbs.Host{Socket: config.Socket}.Open("rxe0")
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	_ = first.Close()
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestAFileAtTheSocketsPathIsKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notes")
	if err := os.WriteFile(path, []byte("mine"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := Start(Config{Socket: path})
	if kept, _ := os.ReadFile(path); err == nil || string(kept) != "mine" {
		t.Errorf("got %v, and the file holds %q", err, kept)
	}
}

func TestALingeringDaemonStopsByItself(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	e, err := Start(Config{Socket: socket, Linger: time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	<-e.Done()
	if _, err := os.Stat(socket); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the socket is still there: %v", err)
	}
}

func start(t *testing.T, config Config) (*Emulator, *verbstest.Fabric) {
	config.Socket = filepath.Join(t.TempDir(), "s")
	e, err := Start(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = e.Close() })
	return e, verbstest.Attach(t, verbs.Host{Socket: config.Socket})
}

func write(t *testing.T, a, b *verbstest.Peer, text string) error {
	if err := a.QP.PostSend(verbs.SendWR{Op: verbs.OpWrite, Inline: []byte(text), Remote: b.MR.Remote(0, len(text))}); err != nil {
		t.Fatal(err)
	}
	_, err := a.CQ.Next(t.Context())
	return err
}

func TestEmbeddersHaveNetworkLinksAndCapture(t *testing.T) {
	// Tests of several processes may run at once, and RoCE has one UDP port.
	spec := func(host int) string {
		return fmt.Sprintf("rxe,link=udp,addr=127.%d.%d.%d", 128+os.Getpid()>>8&127, os.Getpid()&255, host)
	}
	near, nearFabric := start(t, Config{Devices: []string{spec(1)}})
	_, farFabric := start(t, Config{Devices: []string{spec(2)}})
	a, b := nearFabric.NewPeer("", verbs.QPConfig{}), farFabric.NewPeer("", verbs.QPConfig{})
	nearFabric.Connect(a, b)

	var packets bytes.Buffer
	stop, err := near.Capture(&packets)
	if err := errors.Join(err, write(t, a, b, "over the wire")); err != nil {
		t.Fatal(err)
	}
	totals, err := stop()
	if err != nil || totals.Captured < 2 || !bytes.Contains(packets.Bytes(), []byte("over the wire")) {
		t.Errorf("got %+v, %v and %d bytes", totals, err, packets.Len())
	}
}

func TestEmbeddersHaveFaultsFindingsAndStatus(t *testing.T) {
	e, fabric := start(t, Config{Devices: []string{"rxe"}})
	a, b := fabric.Pair("", verbs.RC)
	if _, err := e.AddFault("dorp"); err == nil {
		t.Error("a mistyped rule was taken")
	}
	rule, err := e.AddFault("complete=REM_ACCESS_ERR")
	if failure := write(t, a, b, "x"); err != nil || !errors.Is(failure, verbs.StatusRemoteAccess) {
		t.Fatalf("the rule gave %v, and the write %v", err, failure)
	}
	if rules, err := e.Faults(); err != nil || len(rules) != 1 || rules[0].Fired != 1 {
		t.Errorf("the rules are %+v, %v", rules, err)
	}
	if last, err := e.RemoveFault(rule.ID); err != nil || last.Fired != 1 {
		t.Errorf("the removed rule is %+v, %v", last, err)
	}

	c, d := fabric.Pair("", verbs.RC)
	if err := errors.Join(d.MR.Close(), write(t, c, d, "x")); !errors.Is(err, verbs.StatusRemoteAccess) {
		t.Fatal(err)
	}
	stale := func(f report.Finding) bool {
		return f.QPN == c.QP.Number() && strings.Contains(f.Message, "deregistered")
	}
	if found, err := e.Findings(); err != nil || !slices.ContainsFunc(found, stale) {
		t.Errorf("the findings are %+v, %v", found, err)
	}
	if status, err := e.Status(); err != nil || len(status.Clients) != 1 || len(status.Clients[0].QPs) != 4 || len(status.Faults) != 0 {
		t.Errorf("the status is %+v, %v", status, err)
	}

	_ = e.Close()
	if _, err := e.Status(); err == nil {
		t.Error("a stopped emulator gave a status")
	}
}

func TestTheSeedDecidesKeysAndQPNumbers(t *testing.T) {
	draw := func(seed uint64) (uint64, string) {
		e, fabric := start(t, Config{Seed: seed})
		p := fabric.NewPeer("", verbs.QPConfig{})
		return e.Seed(), fmt.Sprint(p.QP, p.MR)
	}
	seed, first := draw(0)
	_, again := draw(seed)
	if _, other := draw(0); again != first || other == first {
		t.Errorf("one seed gave %s and %s, and another %s", first, again, other)
	}
}
