//go:build linux

// Package stock runs the distribution's own RDMA programs, and the verifier, on every device.
package stock

import (
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestDevicesAreListedInOrder(t *testing.T) {
	var got, want []string
	listing := harness.New(t).Run("ibv_devices").Check().Stdout
	for _, row := range regexp.MustCompile(`(?m)^\s+(\S+)\s+[0-9a-f]{16}$`).FindAllStringSubmatch(listing, -1) {
		got = append(got, row[1])
	}
	for _, d := range harness.Devices {
		want = append(want, d.Name)
	}
	if !slices.Equal(got, want) {
		t.Errorf("ibv_devices lists %q, want %q", got, want)
	}
}

func TestDevinfo(t *testing.T) {
	harness.ForDevices(t, 0, func(t *testing.T, d harness.Device) {
		h := harness.New(t)
		h.Serve()
		first := `(::1|::ffff:127\.0\.0\.1|0000:.*:0001)`
		if d == harness.Mlx5 {
			first = `fe80:.*RoCE v1`
		}
		h.Run("ibv_devinfo", "-v", "-d", d.Name).Check().MustMatch(
			`hca_id:\s+`+d.Name, `state:\s+PORT_ACTIVE`, `active_mtu:\s+4096`, `link_layer:\s+Ethernet`,
			`atomic_cap:\s+ATOMIC_(HCA|GLOB)`, `GID\[  0\]:\s+`+first,
			`GID\[  `+d.GID()+`\]:\s+(::ffff:127\.0\.0\.1|0000:.*:ffff:7f00:0001)`)
	})
}

// The README's two commands, as a user types them: no daemon, no options.
func TestTwoTerminals(t *testing.T) {
	h := harness.New(t)
	pair := h.Pair("ibv_rc_pingpong", "-g", "1", "-c")
	server, client := pair.Check()
	server.MustContain("1000 iters in")
	client.MustContain("1000 iters in")
}

func TestIdleDaemonSleeps(t *testing.T) {
	h := harness.New(t)
	daemon := h.Serve()
	for _, d := range harness.Devices {
		h.Verifier("--rounds", "2").With("--only", d.Name).Check()
	}
	// Any timer that went on would fall in every one of these periods.
	const period = time.Second
	daemon.Await(fmt.Sprint(period, " without a wake-up"), func() bool {
		before := daemon.Wakeups()
		time.Sleep(period)
		return daemon.Wakeups() == before
	})
}
