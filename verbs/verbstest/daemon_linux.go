package verbstest

import (
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/rxed-project/rxed/internal/host/inproc"
	"github.com/rxed-project/rxed/internal/host/linux/daemon"
	"github.com/rxed-project/rxed/verbs"
)

// start starts a daemon, so that other programs can reach the devices too. A socket would stop virtual time.
func (c Config) start(tb testing.TB, seed uint64) (emulator, error) {
	if c.InProcess || inproc.VirtualTime() {
		return c.startInProcess(seed)
	}
	socket := filepath.Join(tb.TempDir(), "rxed.sock")
	d, err := daemon.Start(daemon.Config{
		Socket: socket, Devices: c.Devices, Seed: seed, Log: slog.New(slog.DiscardHandler),
	})
	return onSocket{d, socket}, err
}

type onSocket struct {
	*daemon.Daemon
	socket string
}

func (e onSocket) client(token string, _ uint64) verbs.Host {
	return verbs.Host{Socket: e.socket, Token: token}
}
