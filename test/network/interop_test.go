//go:build interop

package network_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// agent runs in the guest. It starts each script that appears in the shared folder.
const agent = `echo ready
for ((n = 1; ; n++)); do
	until [[ -e $n.sh ]]; do [[ -e stop ]] && exit; sleep 0.05; done
	(timeout 120 bash $n.sh >$n.out 2>&1; echo $? >$n.tmp; mv $n.tmp $n.status) &
done`

// guest is a virtual machine with kernel Soft-RoCE, as station 2 on the host's bridge.
type guest struct {
	t    *testing.T
	host *harness.Host
	vm   *harness.Process
	jobs int
}

func bootGuest(t *testing.T, h *harness.Host) *guest {
	script := filepath.Join(harness.Root(t), "scripts", "kernel-rxe-vm")
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	// The host's namespace has no way to a package mirror.
	harness.InCheckout(t, script, "--fetch")
	addTAP(h, "vm0", 1500)
	g := &guest{t: t, host: h}
	g.vm = h.Command(script, "--tap", "vm0", "--addr", prefixes(2)[0], "--addr", prefixes(2)[1], "--cpus", "1",
		"--share", h.Mkdir("jobs"), "--timeout", "3000", agent).Env("XDG_CACHE_HOME=" + cache).Privileged().Start()
	g.vm.AwaitOutput("ready")
	t.Cleanup(func() {
		h.WriteFile("jobs/stop", nil)
		g.vm.Wait()
	})
	return g
}

// start runs a command in the guest. The function that it returns waits for success.
func (g *guest) start(command string) (wait func() string) {
	g.jobs++
	job := fmt.Sprint("jobs/", g.jobs)
	if err := os.Rename(g.host.WriteFile(job, []byte(command)), g.host.Path(job+".sh")); err != nil {
		g.t.Fatal(err)
	}
	return func() string {
		g.vm.Await(command, func() bool {
			_, err := os.Stat(g.host.Path(job + ".status"))
			return err == nil
		})
		output := string(g.host.ReadFile(job + ".out"))
		if status := string(g.host.ReadFile(job + ".status")); status != "0\n" {
			g.t.Fatalf("in the guest, %s ended with %s%s", command, status, output)
		}
		return output
	}
}

// gid returns the index of the guest's global address.
func (g *guest) gid(f family) string {
	pattern := [...]string{ipv6: "^fd00", ipv4: ":ffff:0a09:"}[f]
	return strings.TrimSpace(g.start("cd /sys/class/infiniband/rxe0/ports/1/gids; grep -ls " + pattern + " 0 1 2 3")())
}

// end is where one side of a program runs.
type end struct {
	gid       [2]string
	tcp       string
	rdma      [2]string
	start     func(argv ...string) (wait func())
	listening func(cm bool, port harness.Port)
}

func (g *guest) end() end {
	return end{
		gid: [...]string{g.gid(ipv6), g.gid(ipv4)}, tcp: addresses(2)[ipv4], rdma: addresses(2),
		start: func(argv ...string) func() {
			wait := g.start(strings.Join(argv, " "))
			return func() { wait() }
		},
		listening: func(cm bool, port harness.Port) {
			list := map[bool]string{false: "ss -ltn", true: "rdma resource show cm_id"}[cm]
			g.start(fmt.Sprintf("until %s | grep -q 'LISTEN.*:%v'; do sleep 0.1; done", list, port))()
		},
	}
}

// gids returns the indices of the device's addresses, as RoCE v2.
func (m machine) gids() [2]string {
	if m.device == harness.Mlx5.Name {
		return [...]string{ipv6: "5", ipv4: "3"}
	}
	return [...]string{ipv6.gid(), ipv4.gid()}
}

func (m machine) end() end {
	var last *harness.Process
	return end{
		gid: m.gids(), tcp: m.tcp, rdma: m.rdma,
		start: func(argv ...string) func() {
			p := m.Run(argv...).Timeout(3 * time.Minute).Start()
			last = p
			return func() { p.Wait().MustSucceed().MustBeQuiet() }
		},
		listening: func(cm bool, port harness.Port) {
			if cm {
				m.Listening(port)(last)
			} else {
				last.AwaitTCP(port)
			}
		},
	}
}

// program is a server's and a client's command line. The server listens on port, through rdma_cm or TCP.
type program struct {
	name           string
	cm             bool
	port           harness.Port
	server, client []string
}

func programs(verifier string, server, client end, f family) []program {
	verify := func(transport string, options ...string) program {
		argv := slices.Concat([]string{verifier, "--type", transport, "--rounds", "5", "--max-size", "20000",
			"--ack-timeout", "18", "--events", "--kernel-rxe"}, options)
		return program{"verifier " + transport, false, 18515,
			slices.Concat(argv, []string{"-g", server.gid[f], "--listen", server.tcp}),
			slices.Concat(argv, []string{"-g", client.gid[f], server.tcp})}
	}
	addr := server.rdma[f]
	return []program{
		{"rping", true, 7174, strings.Fields("rping -s -V -C 10 -S 9000 -a " + addr),
			strings.Fields("rping -c -V -C 10 -S 9000 -a " + addr)},
		verify("rc", "--ops", "send-imm,write,write-imm,read,compare-swap,fetch-add"),
		verify("uc", "--ops", "send-imm,write,write-imm"),
		verify("ud"),
		{"ucmatose", true, 7471, []string{"ucmatose", "-b", addr}, []string{"ucmatose", "-s", addr}},
		{"udaddy", true, 7174, []string{"udaddy", "-b", addr}, []string{"udaddy", "-s", addr}},
	}
}

func TestKernelSoftRoCE(t *testing.T) {
	h := harness.NewIsolated(t)
	addBridge(h, 1)
	addTAP(h, "tap0", 1500)
	verifier := h.BuildVerifier() // before the guest caches the folder
	kernel := bootGuest(t, h).end()
	for _, link := range []string{"udp", "tap"} {
		for _, model := range []string{"rxe", "mlx4", "mlx5", "erdma"} {
			m := serve(h, model, link, 1)
			for _, f := range []family{ipv4, ipv6} {
				for role, ends := range map[string][2]end{"server": {m.end(), kernel}, "client": {kernel, m.end()}} {
					server, client := ends[0], ends[1]
					all := programs(verifier, server, client, f)
					if model == "mlx5" {
						all = all[:4]
					} else if model != "rxe" {
						all = all[:1]
					}
					for _, p := range all {
						t.Logf("%s over %s and %v, as %s: %s", model, link, f, role, p.name)
						waitForServer := server.start(p.server...)
						server.listening(p.cm, p.port)
						client.start(p.client...)()
						waitForServer()
					}
				}
			}
			for _, cause := range []string{"icrc", "length", "opcode"} {
				if n := m.Counter(m.device, "dropped_"+cause); n != 0 {
					t.Errorf("dropped %d of the kernel's packets for their %s", n, cause)
				}
			}
			m.Stop()
		}
	}
}
