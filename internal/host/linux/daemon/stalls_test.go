package daemon_test

import (
	"io"
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/host/linux/daemon"
	"github.com/rxed-project/rxed/verbs"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startWithQPs returns a daemon with one client, which has some QPs.
func startWithQPs(t *testing.T, log *slog.Logger, count int) (d *daemon.Daemon, qps []*verbs.QP) {
	host := verbs.Host{Socket: filepath.Join(t.TempDir(), "s")}
	d, err := daemon.Start(daemon.Config{Socket: host.Socket, Log: log})
	check(t, err)
	t.Cleanup(d.Close)
	device, err := host.Open("rxe0")
	check(t, err)
	t.Cleanup(func() { _ = device.Close() })
	pd, err := device.AllocPD()
	check(t, err)
	cq, err := device.CreateCQ(1)
	check(t, err)
	for range count {
		qp, err := pd.CreateQP(verbs.QPConfig{SendCQ: cq, SendDepth: 1, RecvDepth: 1})
		check(t, err)
		qps = append(qps, qp)
	}
	return d, qps
}

// interrupted is a host on which something happens after each turn.
type interrupted struct {
	core.Host
	between func()
}

func (h interrupted) Do(f func(*core.Core) error) error {
	defer h.between()
	return h.Host.Do(f)
}

func TestClientsAreServedWhileManyQPsAreListed(t *testing.T) {
	const count = 600
	d, qps := startWithQPs(t, nil, count)
	turns := 0
	status, err := core.Status(interrupted{d, func() {
		turns++
		check(t, qps[count-turns].Close())
	}}, true)
	check(t, err)
	// Each turn but the last was followed by the end of a QP that had not been listed yet.
	if listed := len(status.Clients[0].QPs); turns < 4 || listed != count-(turns-1) {
		t.Errorf("%d turns listed %d QPs", turns, listed)
	}
}

func TestEmbeddersUnreadLogStallsNobody(t *testing.T) {
	reader, writer := io.Pipe()
	defer reader.Close()
	d, _ := startWithQPs(t, slog.New(slog.NewTextHandler(writer, &slog.HandlerOptions{Level: slog.LevelDebug})), 1)
	status, err := d.Status(true)
	check(t, err)
	if len(status.Clients) != 1 {
		t.Errorf("the daemon has the clients %+v", status.Clients)
	}
	_, err = reader.Read(make([]byte, 1)) // The client's arrival was logged, and has waited.
	check(t, err)
}
