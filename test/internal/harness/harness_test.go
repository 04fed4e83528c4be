//go:build linux

package harness

import (
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestCommandsAreUnprivilegedAndInheritNothing(t *testing.T) {
	t.Setenv("LEAKED", "yes")
	h := New(t)
	h.Setenv("A=1", "B=2")
	out := h.Command("sh", "-c", `touch file && echo $(id -u) "$LEAKED,$A,$B"`).Env("A", "B=3").Check().Stdout
	if want := strconv.Itoa(UID()) + " ,,3\n"; out != want {
		t.Errorf("got %q, want %q", out, want)
	}
	h.Command("cat", "/proc/self/status").Check().MustMatch(`CapEff:\s+0+\n`)
}

func TestIsolatedHostsHaveTheirOwnTUNNode(t *testing.T) {
	NeedPrivilege(t)
	if err := probeOwnTUN(); err != nil {
		t.Skipf("the test may not make a device node (%v)", err)
	}
	h := NewIsolated(t)
	const describe = "stat -c '%d %i %a' " + tunNode
	before := New(t).Command("sh", "-c", describe).Check().Stdout
	inside := h.Command("sh", "-c", ": <>"+tunNode+" && "+describe).Check().Stdout
	after := New(t).Command("sh", "-c", describe).Check().Stdout
	if inside == before || after != before {
		t.Errorf("the machine's node was %q and is %q, and the host's is %q", before, after, inside)
	}
}

func TestFindings(t *testing.T) {
	r := Result{Stdout: "rxed: not ours\n", Stderr: "noise\nrxed: one\n      continued\nmore noise\n50% rxed: two\n"}
	if got, want := r.Findings(), []string{"rxed: one\n      continued", "rxed: two"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestJoinedHostsReachOnlyEachOther(t *testing.T) {
	a, b := NewIsolated(t), NewIsolated(t)
	Join(a, b, "eth0", 9000)
	a.AddAddresses("eth0", "10.9.0.1/24")
	b.AddAddresses("eth0", "10.9.0.2/24")
	links := a.Command("ip", "-o", "link", "show", "up").Check().MustContain("mtu 9000").Stdout
	if strings.Count(links, "\n") != 2 {
		t.Fatalf("want lo and eth0 alone:\n%s", links)
	}

	var l net.Listener
	a.Do(func() (err error) {
		l, err = net.Listen("tcp", "10.9.0.1:7000")
		return err
	})
	defer l.Close()
	sleeper := a.Command("sh", "-c", "sleep 100; :").Start()
	sleeper.AwaitTCP(7000)
	if sleeper.ProgramPid("sleep") == sleeper.Pid() {
		t.Error("ProgramPid found the shell instead of its child")
	}
	b.Command("bash", "-c", ": >/dev/tcp/10.9.0.1/7000").Check()
}
