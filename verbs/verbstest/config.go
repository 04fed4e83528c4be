package verbstest

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"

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
	// runToken names a fabric's only run.
	runToken = "verbstest"
)

// Config holds the options of a fabric. The zero value is ready for use.
type Config struct {
	// Devices are as for "rxed run --device", such as "mlx4" or "rxe,name=rxe1,mtu=1024".
	// With none, there is one of each model: rxe0, mlx4_0 and erdma_0.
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
}

// NewFabric starts an emulator that lasts until the test ends.
func (c Config) NewFabric(tb testing.TB) *Fabric {
	tb.Helper()
	f := &Fabric{tb: tb, expected: new([]string)}
	var err error
	f.seed, err = c.chooseSeed()
	f.check(err)
	if f.emulator, f.host, err = c.start(tb, f.seed); err != nil {
		tb.Fatalf("verbstest: start the emulator: %v", err)
	}
	tb.Cleanup(f.emulator.Close)
	f.run, err = core.Ask(f.emulator, func(e *core.Core) (*core.Run, error) {
		return e.BeginRun(ib.Run{Token: runToken, Strict: c.Strict})
	})
	f.check(err)
	tb.Cleanup(func() {
		tb.Helper()
		f.judge()
		for _, name := range channel.Host(f.host).Source().OpenFiles() {
			tb.Errorf("verbstest: leak: %s was opened and never closed", name)
		}
	})
	return f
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

func (c Config) startInProcess(seed uint64) (emulator, verbs.Host, error) {
	host, err := inproc.Start(inproc.Config{Devices: c.Devices, Seed: seed})
	if err != nil {
		return nil, verbs.Host{}, err
	}
	return host, verbs.Host(direct.NewClient(host, runToken, seed).Host()), nil
}
