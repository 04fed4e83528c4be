//go:build linux

package library_test

import (
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

var devices = harness.DeviceNames()

func TestPingpongSpeaksToTheStockProgram(t *testing.T) {
	h := harness.New(t)
	ours := h.BuildGo("examples/pingpong")
	for i, device := range devices {
		other := devices[(i+1)%len(devices)]
		stock := h.Run("ibv_rc_pingpong", "-d", other, "-g", "1", "-c", "-s", "20000", "-n", "200")
		example := h.Run(ours, "-d", device, "-s", "20000", "-n", "200")
		for _, ends := range [][2]harness.Command{{stock, example}, {example, stock}} {
			port := harness.FreePort(t)
			server, client := harness.Pair{
				Server: ends[0].Args("-p", port.String()),
				Client: ends[1].Args("-p", port.String(), "127.0.0.1"),
				Ready:  harness.ListeningTCP(port),
			}.Check()
			out := server.Output() + client.Output()
			if !strings.Contains(out, "200 iters in") ||
				!strings.Contains(out, "200 round trips of 20000 bytes on "+device) {
				t.Errorf("%s with %s printed:\n%s", device, other, out)
			}
		}
	}
}

func TestKeyValueStore(t *testing.T) {
	h := harness.New(t)
	port := harness.FreePort(t)
	store := h.Run(h.BuildGo("examples/kvstore"), "-a", "127.0.0.1:"+port.String())
	server := store.Args("serve").Start()
	server.AwaitTCP(port)
	for i, device := range devices {
		store.Args("-d", device, "put", "colour", "teal "+device).Check()
		store.Args("-d", devices[(i+1)%len(devices)], "get", "colour").Check().MustContain("teal " + device)
	}
	store.Args("get", "size").Result().MustExit(1).MustContain("no such key")
}

func TestAProgramHearsThatItsDaemonWasKilled(t *testing.T) {
	h := harness.New(t)
	hearsThatTheDaemonWasKilled(h, h.BuildGo("examples/pingpong"))
}

func hearsThatTheDaemonWasKilled(h *harness.Host, pingpong string) {
	daemon := h.Serve()
	server, client := h.Pair(pingpong, "-n", "100000000").Start()
	server.AwaitOutput("connected")
	client.AwaitOutput("connected")
	daemon.Kill()
	server.Wait().MustExit(1).MustContain("its daemon has gone")
	client.Wait().MustExit(1).MustContain("its daemon has gone")
}

func TestDemo(t *testing.T) {
	h := harness.New(t)
	h.Rxed("demo").Check().MustContain(devices...).MustContain(harness.Mlx5.Name, "REM_ACCESS_ERR")
}
