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
func (c Config) start(tb testing.TB, seed uint64) (emulator, verbs.Host, error) {
	if c.InProcess || inproc.VirtualTime() {
		return c.startInProcess(seed)
	}
	host := verbs.Host{Socket: filepath.Join(tb.TempDir(), "rxed.sock"), Token: runToken}
	d, err := daemon.Start(daemon.Config{
		Socket: host.Socket, Devices: c.Devices, Seed: seed, Log: slog.New(slog.DiscardHandler),
	})
	return d, host, err
}
