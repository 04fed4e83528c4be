package verbstest

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/host/inproc"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/direct"
)

const (
	// envSeed names the variable that repeats a failed test.
	envSeed = "RXED_SEED"
	// runToken names the run that sees all of a fabric's devices.
	runToken = "verbstest"
)

// Config holds the options of a fabric. The zero value is ready for use.
type Config struct {
	// Devices are as for "rxed run --device", such as "mlx4" or "rxe,name=rxe1,mtu=1024".
	// With none, there are the default ones: rxe0, mlx4_0 and erdma_0. See also [Config.NewHosts].
	Devices []string
	// Strict looks for code that passes by luck, as "rxed run --strict" does. Such a
	// finding fails the test at its end, unless [Fabric.ExpectFinding] has claimed it.
	Strict bool
	// Seed decides keys, QP numbers and the choices of fault rules. If 0, it is that of the
	// environment variable RXED_SEED, or else a new one, which is logged if the test fails.
	Seed uint64
	// InProcess runs the emulator without a socket on Linux too, as it is run on other systems
	// and inside a synctest bubble. It is quicker, but has no network links, and no other program can reach it.
	InProcess bool
}

// emulator is either host.
type emulator interface {
	core.Host
	// Settle takes note at once of the clients that have gone.
	Settle() error
	Close()
	// client returns the source of devices for a program in the run of a token.
	client(token string, seed uint64) verbs.Host
}

// NewFabric starts an emulator that lasts until the test ends.
func (c Config) NewFabric(tb testing.TB) *Fabric {
	tb.Helper()
	f := &Fabric{tb: tb, state: &state{cuts: map[string]*Fault{}}}
	var err error
	f.seed, err = c.chooseSeed()
	f.check(err)
	if f.emulator, err = c.start(tb, f.seed); err != nil {
		tb.Fatalf("verbstest: start the emulator: %v", err)
	}
	tb.Cleanup(f.emulator.Close)
	f.host = f.beginRun(ib.Run{Token: runToken, Strict: c.Strict})
	tb.Cleanup(func() {
		tb.Helper()
		leaks := f.leaks()
		f.judge()
		for _, name := range leaks {
			tb.Errorf("verbstest: leak: %s was opened and never closed", name)
		}
	})
	return f
}

// leaks names the files that stay open. On the in-process host, package rdmanet finishes a Close in the background.
func (f *Fabric) leaks() []string {
	var patience time.Duration
	if inproc.VirtualTime() {
		patience = time.Minute
	} else if f.host.InProcess != nil {
		patience = 5 * time.Second
	}
	for start := time.Now(); ; time.Sleep(time.Millisecond + time.Since(start)/4) {
		var names []string
		for _, client := range f.state.clients {
			names = append(names, channel.Host(client).Source().OpenFiles()...)
		}
		if names == nil || time.Since(start) >= patience {
			return names
		}
	}
}

// beginRun returns the source of a new run's devices.
func (f *Fabric) beginRun(options ib.Run) verbs.Host {
	f.tb.Helper()
	run, err := core.Ask(f.emulator, func(e *core.Core) (*core.Run, error) { return e.BeginRun(options) })
	f.check(err)
	client := f.emulator.client(options.Token, f.seed+uint64(len(f.state.runs)))
	f.state.runs, f.state.clients = append(f.state.runs, run), append(f.state.clients, client)
	return client
}

func (c Config) chooseSeed() (uint64, error) {
	text := os.Getenv(envSeed)
	switch {
	case c.Seed != 0:
		return c.Seed, nil
	case text == "":
		return uint64(rand.Uint32()), nil
	}
	seed, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s is %q, and must be a whole number from 0 up", envSeed, text)
	}
	return seed, nil
}

type inProcess struct{ *inproc.Host }

func (c Config) startInProcess(seed uint64) (emulator, error) {
	host, err := inproc.Start(inproc.Config{Devices: c.Devices, Seed: seed})
	return inProcess{host}, err
}

func (e inProcess) client(token string, seed uint64) verbs.Host {
	return verbs.Host(direct.NewClient(e.Host, token, seed).Host())
}
