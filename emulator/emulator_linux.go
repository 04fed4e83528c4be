package emulator

import (
	"io"
	"log/slog"
	"time"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/host/linux/daemon"
	"github.com/rxed-project/rxed/internal/observe/symbols"
)

// Config describes an emulator.
type Config struct {
	// Socket is the path to listen on. Its folder must exist; a lock file and the sysfs trees go beside it.
	Socket string
	// Devices holds device specifications, such as "rxe,name=rxe1,addr=192.0.2.7,link=udp".
	// With none, there are the default ones: rxe0, mlx4_0 and erdma_0.
	Devices []string
	// AllowUsers holds the ids of the users that may connect besides the emulator's own.
	AllowUsers []int
	// Linger, if set, stops the emulator once nobody has been connected for that long.
	// Such an emulator is taken to be shared by strangers, and refuses "rdma link add" and "delete".
	Linger time.Duration
	// Logger gets the reasons for refusals and error completions, up to 100 a second. If nil, they are discarded.
	// They come from another goroutine. What it does not take in time is dropped and counted.
	Logger *slog.Logger
	// Seed decides keys, QP numbers and the choices of [Emulator.AddFault]. If 0, one is drawn.
	// Whoever knows it can guess the keys.
	Seed uint64
}

// Emulator is a running daemon. Its methods are safe for concurrent use, and fail once it has stopped.
type Emulator struct {
	daemon *daemon.Daemon
}

// CheckDevices reports what is wrong with a list of device specifications, short of what only starting them can show.
func CheckDevices(specifications []string) error { return daemon.CheckDevices(specifications) }

// Start starts an emulator, which serves until Close. It replaces the socket of
// a daemon that has died; if that daemon lives, the error is a [syscall.EWOULDBLOCK].
func Start(config Config) (*Emulator, error) {
	d, err := daemon.Start(daemon.Config{
		Socket: config.Socket, Devices: config.Devices, AllowUsers: config.AllowUsers, Linger: config.Linger,
		Log: config.Logger, Seed: config.Seed,
	})
	if err != nil {
		return nil, err
	}
	return &Emulator{d}, nil
}

// Close flushes every queue, raises the fatal event on every context, and waits until the emulator has stopped.
func (e *Emulator) Close() error {
	e.daemon.Close()
	return nil
}

// Done is closed once the emulator has stopped, for whatever reason.
func (e *Emulator) Done() <-chan struct{} { return e.daemon.Done() }

// Seed returns the seed in use, which [Config.Seed] takes to repeat the emulator's choices.
func (e *Emulator) Seed() uint64 { return e.daemon.Seed() }

// Status describes the devices, clients, QPs, listeners and fault rules, as "rxed status" does.
func (e *Emulator) Status() (report.Status, error) { return e.daemon.Status(true) }

// Findings returns the mistakes and notes about all clients so far: each cause once for each process, with a count.
func (e *Emulator) Findings() ([]report.Finding, error) {
	if err := e.daemon.Settle(); err != nil {
		return nil, err
	}
	findings, err := core.Ask(e.daemon, func(c *core.Core) ([]report.Finding, error) { return c.Findings(), nil })
	return symbols.Resolve(findings), err
}

// AddFault installs a rule as for "rxed fault add", such as "drop=5%" or "fail=reg_mr,nth=2".
func (e *Emulator) AddFault(rule string) (report.Fault, error) {
	return core.Ask(e.daemon, func(c *core.Core) (report.Fault, error) { return c.AddFault(rule, e.Seed()) })
}

// Faults returns the installed rules, oldest first.
func (e *Emulator) Faults() ([]report.Fault, error) {
	return core.Ask(e.daemon, func(c *core.Core) ([]report.Fault, error) { return c.Faults(), nil })
}

// RemoveFault removes the rule with an ID, and returns its last state.
func (e *Emulator) RemoveFault(id int) (report.Fault, error) {
	return core.Ask(e.daemon, func(c *core.Core) (report.Fault, error) { return c.RemoveFault(id) })
}

// Capture writes every packet to w as pcapng, from another goroutine, until stop
// is called. Packets that w is too slow for are left out, and counted.
func (e *Emulator) Capture(w io.Writer) (stop func() (report.CaptureTotals, error), err error) {
	return core.CaptureTo(e.daemon, w)
}
