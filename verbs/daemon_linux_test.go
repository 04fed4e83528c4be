package verbs_test

import (
	"context"
	"errors"
	"flag"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/emulator"
	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/internal/libibverbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

// TestMain makes an emulator with every model the default host, as "rxed run" would.
// In a build with libibverbs, only "rxed run" itself can.
func TestMain(m *testing.M) {
	flag.Parse()
	onStock = libibverbs.Linked && (*onKernel || os.Getenv("RXED_SOCKET") != "")
	// The examples want a default host that gives reasons.
	if libibverbs.Linked && flag.Lookup("test.skip").Value.String() == "" {
		_ = flag.Set("test.skip", "^Example") // takes any text
	}
	if !outside() {
		dir, err := os.MkdirTemp("", "verbs")
		if err != nil {
			log.Fatal(err)
		}
		defer func() { _ = os.RemoveAll(dir) }()
		ownSocket = filepath.Join(dir, "rxed.sock")
		daemon, err := emulator.Start(emulator.Config{Socket: ownSocket, Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			log.Panic(err)
		}
		defer daemon.Close()
	}
	if !onStock {
		if err := errors.Join(os.Setenv("RXED_SOCKET", ownSocket), os.Unsetenv("RXED_TOKEN")); err != nil {
			log.Panic(err)
		}
	}
	m.Run()
}

func TestOpenNamesTheCause(t *testing.T) {
	wantError(t, errOf(defaultHost(t).Open("absent_0")), syscall.ENODEV, "open absent_0", devicesOf(t, defaultHost(t))[0].Name)
	absent := filepath.Join(t.TempDir(), "absent.sock")
	wantError(t, errOf(verbs.Host{Socket: absent}.Open("")), syscall.ENOENT, absent)
}

func TestTheDaemonGoesAndComesBack(t *testing.T) {
	host := verbs.Host{Socket: filepath.Join(t.TempDir(), "rxed.sock")}
	config := emulator.Config{Socket: host.Socket, Logger: slog.New(slog.DiscardHandler)}
	daemon := must(emulator.Start(config))(t)
	s := &scene{T: t, ctx: patience(t), fabric: verbstest.Attach(t, host)}
	var peers []*peer
	var waits []func() error
	for _, name := range must(host.Devices())(t) {
		p := s.newPeer(name, verbs.QPConfig{})
		peers, waits = append(peers, p), append(waits, func() error { return errOf(p.CQ.Next(s.ctx)) })
	}
	ended := asleep(t, waits...)
	check(t, daemon.Close())
	ended(verbs.ErrDeviceLost)

	defer must(emulator.Start(config))(t).Close()
	a, b := s.fabric.Pair("", verbs.RC)
	check(t, a.QP.PostSend(verbs.SendWR{Op: verbs.OpWrite, Inline: []byte{1}, Remote: b.MR.Remote(0, 1)}))
	must(a.CQ.Next(s.ctx))(t)

	for _, p := range peers {
		for name, err := range everyCall(p) {
			if !errors.Is(err, verbs.ErrDeviceLost) {
				t.Errorf("%s on %s returned %v", name, p.Device, err)
			}
		}
		for _, r := range p.Device.Resources() {
			check(t, r.Close())
		}
	}
}

func TestCloseReturnsDescriptorsAndMappings(t *testing.T) {
	count := func() (descriptors, mappings int) {
		maps := string(must(os.ReadFile("/proc/self/maps"))(t))
		return len(must(os.ReadDir("/proc/self/fd"))(t)), strings.Count(maps, "/memfd:") + strings.Count(maps, "/dev/infiniband")
	}
	devicesOf(t, defaultHost(t)) // libibverbs and the shim keep some from their first use on
	descriptors, mappings := count()
	onEachDevice(t, func(_ *scene, a, _ *peer) { a.do(verbs.SendWR{Op: verbs.OpWrite}) })
	eventually(t, "all descriptors and mappings are back", func() bool {
		d, m := count()
		return d <= descriptors && m <= mappings
	})
}

func TestAnErrorNeedNotWaitForItsReason(t *testing.T) {
	a, b := verbstest.Pair(t)
	remote := b.MR.Remote(0, 8)
	remote.Key = foreignKey
	check(t, a.QP.PostSend(verbs.SendWR{Op: verbs.OpWrite, Local: a.MR.SGE(0, 8), Remote: remote}))
	c, err := a.CQ.Next(patience(t))
	wantError(t, err, verbs.StatusRemoteAccess, "rkey")

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	defer verbs.HoldCommands(a.Device)()
	wantError(t, c.ErrContext(ended), verbs.StatusRemoteAccess)
}
