//go:build linux

// Package cluster_test tests "rxed cluster" with shell scripts and the stock examples.
package cluster_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/test/internal/harness"
)

// prelude lets scripts wait for a condition, which the harness's patience bounds.
const prelude = `set -e
await() { until eval "$1"; do sleep 0.02; done; }
listening() { rxed status | grep -q ":$2 .* $1:"; }
`

func newHost(t *testing.T) *harness.Host {
	t.Helper()
	t.Parallel()
	harness.NeedNamespaces(t)
	return harness.New(t)
}

// script describes a shell script in a cluster. One device for each host keeps the start short.
func script(h *harness.Host, text string, flags ...string) harness.Command {
	return h.Rxed("cluster", "--device", "rxe").Args(flags...).Args("--", "sh", "-c", prelude+text)
}

func lines(all ...string) string { return strings.Join(all, "\n") + "\n" }

func TestEachHostIsAMachineOfItsOwn(t *testing.T) {
	h := newHost(t)
	h.WriteFile("file", []byte("shared\n"))
	r := script(h, `for host in host1 host3; do
		rxed on $host sh -c 'echo $(hostname) $(id -u) $(cat file) $(ls /sys/class/net) $(getent hosts host2)
			echo $(ip -o route) $(grep CapEff /proc/self/status)
			env -u LD_PRELOAD cat /sys/class/infiniband/rxe0/ports/1/gids/1'
	done
	for host in host1 host2 host3; do ssh $host 'cat /proc/sys/kernel/random/boot_id; ibv_devices | grep rxe0'; done |
		sort -u | wc -l`, "--hosts", "3").Check()
	var want []string
	for _, n := range []int{1, 3} {
		want = append(want, fmt.Sprintf("host%d %d shared eth0 lo 10.47.91.2 host2", n, harness.UID()),
			fmt.Sprintf("10.47.91.0/24 dev eth0 proto kernel scope link src 10.47.91.%d CapEff: 0000000000000000", n),
			fmt.Sprintf("0000:0000:0000:0000:0000:ffff:0a2f:5b0%d", n))
	}
	r.MustPrint(lines(append(want, "6")...))
}

func TestOnPassesStreamsSignalsAndStatus(t *testing.T) {
	h := newHost(t)
	r := script(h, `rxed on host2 cat
	rxed on host2 sh -c 'echo complaint >&2; exit 7' 2>errors || echo $? $(cat errors)
	WORD="$(printf '\377')" rxed on host2 -- sh -c 'printf "$WORD" | od -An -tx1'
	(cd tmp && rxed on 10.47.91.2 sh -c 'basename $PWD')
	rxed on host2 sh -c 'trap "exit 9" TERM; touch ready; while :; do sleep 0.02; done' &
	await 'test -e ready'
	kill $!
	wait $! || echo $?
	rxed on host2 sh -c 'echo $$ >pid; exec sleep 600' &
	await 'test -s pid'
	kill -KILL $!
	await '! test -e /proc/$(cat pid)'
	rxed on host2 ./errors 2>&1 || echo $?
	rxed on host3 true 2>&1 || echo $?
	rxed on host2 sh -c 'kill -USR1 $$' || echo $?
	exit 5`).Stdin("input\n").Result().MustExit(5)
	r.MustPrint(lines("input", "7 complaint", " ff", "tmp", "9", "rxed: ./errors: permission denied", "126",
		"rxed: cannot reach host3: the cluster's hosts are host1 to host2", "125", "138"))
}

func TestSSH(t *testing.T) {
	h := newHost(t)
	r := script(h, `ssh -xn -o BatchMode=yes -p22 me@host2 -q 'cat; hostname;' ssh localhost hostname
	echo hostname | ssh host2
	ssh -f host2 'until test -e go; do sleep 0.02; done; touch gone'
	touch go
	await 'test -e gone'
	ssh elsewhere true 2>/dev/null || echo $?`).Stdin("unread\n").Check()
	r.MustPrint(lines("host2", "host2", "host2", "255"))
	h.Rxed("cluster", "--device", "rxe", "ssh", "host2", "hostname").Check().MustPrint(lines("host2"))
}

func TestShellWithoutACommand(t *testing.T) {
	newHost(t).Rxed("cluster", "--hosts", "1").Stdin("hostname\n").Check().MustPrint(lines("host1"))
}

func TestEachClusterHasKeysOfItsOwn(t *testing.T) {
	h := newHost(t)
	const serve = `ibv_rc_pingpong -g 1 >/dev/null &
	await 'rxed status --json | grep qpn'`
	if first, second := script(h, serve).Check().Stdout, script(h, serve).Check().Stdout; first == second {
		t.Errorf("two clusters started from the same seed, since both have %s", first)
	}
}

// running counts the processes that have a word in their command line.
func running(word string) (count int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if line, _ := os.ReadFile(path); strings.Contains(string(line), word) {
			count++
		}
	}
	return count
}

func TestEverythingEndsWithTheCluster(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(sig.String(), func(t *testing.T) {
			h := newHost(t)
			stray := h.WriteFile("stray", []byte("trap '' TERM HUP; echo started; while :; do sleep 1; done\n"))
			p := script(h, `ssh -f host2 setsid sh $PWD/stray; exec sleep 600`).Start()
			p.AwaitOutput("started")
			if running(stray) == 0 {
				t.Fatal("the stray process cannot be seen")
			}
			p.Signal(sig)
			p.Wait().MustFail()
			harness.Eventually(t, "the stray process to end", func() bool { return running(stray) == 0 })
			left, _ := filepath.Glob(h.Path("run/rxed/*"))
			if len(left) != 1 || !strings.Contains(left[0], "shim") {
				t.Errorf("the runtime folder should hold only the shim, and has %v", left)
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	h := newHost(t)
	h.Rxed("cluster", "--hosts", "65", "true").Result().MustExit(2).MustContain("--hosts is 65", "from 1 to 64")
	h.Rxed("cluster", "--hosts", "0", "true").Result().MustExit(2)
	h.Rxed("cluster", "--device", "rxe,addr=10.0.0.1", "true").Result().MustExit(125).MustContain("takes no addr=")
	script(h, "", "--fault", "crash=host3").Result().MustExit(125).MustContain(`unknown host "host3"`)
	h.Rxed("run", "--private", "--fault", "isolate=host1", "true").Result().MustExit(125).MustContain("rxed cluster")
	h.Rxed("on", "host1", "true").Result().MustExit(125).MustContain(`only inside "rxed cluster"`)
}

func TestRemedyWithoutUserNamespaces(t *testing.T) {
	h := newHost(t)
	h.Rxed("doctor").Check().MustMatch(`ok +clusters`)
	// The limit is that of the test's own user namespace.
	const forbid = `echo 0 >/proc/sys/user/max_user_namespaces && exec setpriv --bounding-set -all rxed "$@"`
	forbidden := h.Command("unshare", "--map-root-user", "sh", "-c", forbid, "sh")
	remedies := []string{"seccomp=unconfined", "apparmor_restrict_unprivileged_userns", "user.max_user_namespaces"}
	forbidden.Args("cluster", "true").Result().MustExit(125).MustContain(remedies...)
	forbidden.Args("doctor").Check().MustMatch(`note +clusters`).MustContain(remedies...)
}

func TestEverythingIsNamedByHost(t *testing.T) {
	h := newHost(t)
	// The two servers have the same port, and the same variables.
	r := script(h, `for host in host2 host3; do rxed on $host rping -s -p 7471 -C 1 2>/dev/null & done
	await 'listening host2 7471 && listening host3 7471'
	rxed status
	rping -c -a host2 -p 7471 -C 1 2>/dev/null
	if rping -c -a host2 -p 7472 -C 1 2>/dev/null; then exit 1; fi
	rxed on host3 rping -c -a 127.0.0.1 -p 7471 -C 1 2>/dev/null
	wait`, "--hosts", "4", "--report", "report", "--pcap", "capture", "--fail-on", "error").Result().MustExit(3)
	r.MustMatch(`(?m)^host4:rxe0 +rxe`, `(?m)^host3:\d+ +rping`, `rxed: host1 pid \d+ .*\[cm-rejected\]`)

	var outcome struct {
		Findings []report.Finding
		Traffic  []report.Traffic
	}
	h.ReadJSON("report", &outcome)
	var busy []string
	for _, traffic := range outcome.Traffic {
		busy = append(busy, fmt.Sprint(traffic.Host, traffic.Device, traffic.PacketsReceived > 0))
	}
	if got := strings.Join(busy, " "); got != "host1rxe0true host2rxe0true host3rxe0true host4rxe0false" ||
		len(outcome.Findings) != 1 || outcome.Findings[0].Host != "host1" {
		t.Errorf("the report has %+v", outcome)
	}
	if !strings.Contains(string(h.ReadFile("capture")), "host2:rxe0") {
		t.Error("the capture names no interface by its host")
	}
}

func TestAProcessOnNoHostIsTold(t *testing.T) {
	script(newHost(t), `unshare --map-current-user --net ibv_devinfo -d rxe0`).Result().MustFail().
		MustContain("none of the cluster's hosts", "[other-namespace]")
}

func TestDevicesAreAddedToOneHost(t *testing.T) {
	r := script(newHost(t), `rxed on host2 rdma link add soft0 type rxe netdev eth0
	for host in host1 host2; do ssh $host 'echo $(ibv_devices | grep -o "rxe0\|soft0" | sort)'; done
	rxed on host2 rxed run --only soft0 -- ibv_devinfo -v | grep -m1 -o '::ffff:10.*'`).Check()
	r.MustPrint(lines("rxe0", "rxe0 soft0", "::ffff:10.47.91.2, RoCE v2"))
}
