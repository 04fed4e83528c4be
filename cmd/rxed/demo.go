package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/host/linux/daemon"
	"github.com/rxed-project/rxed/verbs"
)

const (
	demoSize = 1 << 20
	// demoSpell is how long each operation is repeated for.
	demoSpell = 100 * time.Millisecond
)

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Move data over each emulated device",
		Long: `Connect two queue pairs on each model in a private emulator, then time and check
sends, writes, reads and atomics. Last, make a mistake and show its explanation.
It needs no RDMA packages.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), time.Minute)
			defer cancel()
			return demo(ctx, cmd.OutOrStdout())
		},
	}
}

func demo(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp("", "rxed-demo")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	host := verbs.Host{Socket: filepath.Join(dir, "rxed.sock")}
	d, err := startEmulator(daemon.Config{Socket: host.Socket, Devices: core.ModelNames()})
	if err != nil {
		return err
	}
	defer d.Close()
	names, err := host.Devices()
	if err != nil {
		return err
	}

	const row = "%-9s %12s %12s %12s %14s\n"
	fmt.Fprintf(out, row, "device", "SEND 1 MiB", "WRITE 1 MiB", "READ 1 MiB", "fetch-and-add")
	var first *demoPair
	for _, name := range names {
		device, err := host.Open(name)
		if err != nil {
			return err
		}
		defer device.Close()
		p, err := newDemoPair(device, func(pd *verbs.PD) (*verbs.MR, error) {
			return pd.AllocMR(demoSize, verbs.FullAccess)
		})
		if err != nil {
			return err
		}
		cells, err := p.measure(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		fmt.Fprintf(out, row, name, cells[0], cells[1], cells[2], cells[3])
		if first == nil {
			first = p
		}
	}

	stray := first.remote.Remote(demoSize-8, 8)
	stray.Addr += 4
	mistake := first.run(ctx, verbs.SendWR{Op: verbs.OpWrite, Local: first.local.SGE(0, 8), Remote: stray})
	if !errors.Is(mistake, verbs.StatusRemoteAccess) {
		return errors.Join(errors.New("a write beyond a region was not refused as it should be"), mistake)
	}
	fmt.Fprintf(out, "\nAll data arrived intact. Now a mistake, a write past the end of a region:\n  %v\n", mistake)
	fmt.Fprintln(out, "\nRun your own program with: rxed run -- ./your-program")
	return nil
}

// demoPair is two connected queue pairs, with a region for each.
type demoPair struct {
	cq                   *verbs.CQ
	requester, responder *verbs.QP
	local, remote        *verbs.MR
}

func newDemoPair(device *verbs.Device, newMR func(*verbs.PD) (*verbs.MR, error)) (*demoPair, error) {
	pd, err := device.AllocPD()
	if err != nil {
		return nil, err
	}
	p := new(demoPair)
	p.cq, err = device.CreateCQ(4)
	if err != nil {
		return nil, err
	}
	for _, mr := range []**verbs.MR{&p.local, &p.remote} {
		*mr, err = newMR(pd)
		if err != nil {
			return nil, err
		}
	}
	for _, qp := range []**verbs.QP{&p.requester, &p.responder} {
		*qp, err = pd.CreateQP(verbs.QPConfig{SendCQ: p.cq})
		if err != nil {
			return nil, err
		}
	}
	return p, errors.Join(p.requester.Connect(p.responder.Endpoint()), p.responder.Connect(p.requester.Endpoint()))
}

// measure returns the bandwidth of three operations and the latency of a fourth, as text.
func (p *demoPair) measure(ctx context.Context) (cells []string, err error) {
	for _, op := range []verbs.Op{verbs.OpSend, verbs.OpWrite, verbs.OpRead} {
		_, _ = rand.Read(p.local.Bytes()) // never fails
		_, each, err := p.repeat(ctx, p.request(op, demoSize))
		if err != nil {
			return nil, err
		}
		if !bytes.Equal(p.local.Bytes(), p.remote.Bytes()) {
			return nil, fmt.Errorf("the two regions differ after a %v", op)
		}
		cells = append(cells, fmt.Sprintf("%.1f Gb/s", 8*demoSize/float64(each.Nanoseconds())))
	}

	clear(p.remote.Bytes())
	increment := p.request(verbs.OpFetchAdd, 8)
	increment.Value = 1
	count, each, err := p.repeat(ctx, increment)
	if sum := binary.NativeEndian.Uint64(p.remote.Bytes()); err == nil && sum != uint64(count) {
		err = fmt.Errorf("adding 1 for %d times gave %d", count, sum)
	}
	return append(cells, fmt.Sprintf("%.1f µs", each.Seconds()*1e6)), err
}

func (p *demoPair) request(op verbs.Op, length int) verbs.SendWR {
	return verbs.SendWR{Op: op, Local: p.local.SGE(0, length), Remote: p.remote.Remote(0, length)}
}

func (p *demoPair) repeat(ctx context.Context, wr verbs.SendWR) (count int, each time.Duration, err error) {
	start := time.Now()
	for ; err == nil && (count == 0 || time.Since(start) < demoSpell); count++ {
		err = p.run(ctx, wr)
	}
	return count, time.Since(start) / time.Duration(count), err
}

// run posts a request, with a receive if it needs one, and waits for all that they complete.
func (p *demoPair) run(ctx context.Context, wr verbs.SendWR) (err error) {
	completions := 1
	if wr.Op == verbs.OpSend {
		completions++
		err = p.responder.PostRecv(verbs.RecvWR{Local: p.remote.SGE(0, demoSize)})
	}
	if err == nil {
		err = p.requester.PostSend(wr)
	}
	for ; err == nil && completions > 0; completions-- {
		_, err = p.cq.Next(ctx)
	}
	return err
}
