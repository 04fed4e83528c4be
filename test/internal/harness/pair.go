//go:build linux

package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// Pair is a server and the client that is started once the server is ready.
type Pair struct {
	Server, Client Command
	// Ready returns when the server accepts clients.
	Ready func(server *Process)
}

// Pair describes a program in the style of ibv_rc_pingpong and perftest, with
// both ends on this host: "ARGV -p PORT" and "ARGV -p PORT 127.0.0.1".
func (h *Host) Pair(argv ...string) Pair {
	h.t.Helper()
	return PairBetween(h, h, "127.0.0.1", argv...)
}

// PairBetween is [Host.Pair] for two hosts. The client connects to address.
func PairBetween(server, client *Host, address string, argv ...string) Pair {
	server.t.Helper()
	port := FreePort(server.t)
	return Pair{
		Server: server.Run(argv...).Args("-p", port.String()),
		Client: client.Run(argv...).Args("-p", port.String(), address),
		Ready:  ListeningTCP(port),
	}
}

// ListeningTCP returns a [Pair.Ready] that waits for a TCP listener on the port.
func ListeningTCP(port Port) func(server *Process) {
	return func(server *Process) {
		server.t.Helper()
		server.AwaitTCP(port)
	}
}

// With adds flags of "rxed run" to both ends.
func (p Pair) With(runFlags ...string) Pair {
	p.Server, p.Client = p.Server.With(runFlags...), p.Client.With(runFlags...)
	return p
}

// Devices passes each end its device, with -d.
func (p Pair) Devices(server, client string) Pair {
	p.Server, p.Client = p.Server.Args("-d", server), p.Client.Args("-d", client)
	return p
}

// Env changes the environment of both ends.
func (p Pair) Env(settings ...string) Pair {
	p.Server, p.Client = p.Server.Env(settings...), p.Client.Env(settings...)
	return p
}

// Start starts both ends, and reserves the processors until the test ends.
func (p Pair) Start() (server, client *Process) {
	p.Server.host.t.Helper()
	ReserveCPUs(p.Server.host.t)
	server = p.Server.Start()
	p.Ready(server)
	return server, p.Client.Start()
}

// Results runs both ends to their end, whatever their exit status.
func (p Pair) Results() (server, client Result) {
	p.Server.host.t.Helper()
	s, c := p.Start()
	client = c.Wait()
	return s.Wait(), client
}

// Check is [Pair.Succeed], and neither end may get a line from rxed.
func (p Pair) Check() (server, client Result) {
	p.Server.host.t.Helper()
	server, client = p.Succeed()
	return server.MustBeQuiet(), client.MustBeQuiet()
}

// Succeed runs both ends, which must exit with 0 and find their data right. Rxed may print what it likes.
func (p Pair) Succeed() (server, client Result) {
	p.Server.host.t.Helper()
	s, c := p.Start()
	// When one end fails the other may wait for ever, so judge the first to end first.
	select {
	case <-s.exited:
		s.Wait().MustSucceed()
	case <-c.exited:
	case <-time.After(c.timeout):
		c.snapshot().fail(fmt.Sprint("did not end within ", c.timeout))
	}
	client = c.Wait().MustSucceed().MustHaveRightData()
	return s.Wait().MustSucceed().MustHaveRightData(), client
}

var cpus struct {
	sync.Mutex
	users int
	lock  *os.File
}

// ReserveCPUs keeps other test packages from starting programs that spin until
// the test ends. Two such pairs on two cores would pass one message in each
// scheduler tick. Tests that start them must not call t.Parallel.
func ReserveCPUs(t testing.TB) {
	t.Helper()
	const coresPerPair = 3
	cpus.Lock()
	defer cpus.Unlock()
	if cpus.users == 0 {
		var err error
		cpus.lock, err = lock(fmt.Sprint("cpus", os.Getpid()%max(1, runtime.NumCPU()/coresPerPair)))
		must(t, err)
	}
	cpus.users++
	t.Cleanup(func() {
		cpus.Lock()
		defer cpus.Unlock()
		cpus.users--
		if cpus.users == 0 {
			must(t, cpus.lock.Close())
		}
	})
}

// Port is a TCP or rdma_cm port.
type Port uint16

func (p Port) String() string { return strconv.Itoa(int(p)) }

// FreePort returns a port that no TCP socket is bound to. It lies below the
// ephemeral range, so no outgoing connection takes it in the meantime.
func FreePort(t testing.TB) Port {
	t.Helper()
	const first, count = 20000, 12000
	var port Port
	Eventually(t, "a free port", func() bool {
		port = Port(first + rand.N(count))
		l, err := net.Listen("tcp", "127.0.0.1:"+port.String())
		return err == nil && l.Close() == nil
	})
	return port
}

// listening looks the port up instead of connecting, because these servers
// take their first connection for the client.
func listening(pid int, port Port) bool {
	const stateListen = "0A"
	for _, table := range []string{"tcp", "tcp6"} {
		data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", pid, table)) // absent without IPv6
		for line := range strings.Lines(string(data)) {
			f := strings.Fields(line)
			if len(f) > 3 && f[3] == stateListen && strings.HasSuffix(f[1], fmt.Sprintf(":%04X", uint16(port))) {
				return true
			}
		}
	}
	return false
}
