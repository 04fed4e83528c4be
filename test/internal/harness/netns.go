//go:build linux

package harness

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// CanIsolate reports whether this user may make network namespaces.
var CanIsolate = sync.OnceValue(func() bool {
	ns, err := newNamespace()
	return err == nil && ns.Close() == nil
})

// NewIsolated returns a host in a network namespace of its own, with only the
// loopback interface. See [NeedPrivilege] for users who cannot make one.
func NewIsolated(t testing.TB) *Host {
	t.Helper()
	NeedPrivilege(t)
	ns, err := newNamespace()
	must(t, err)
	t.Cleanup(func() { must(t, ns.Close()) })
	h := New(t)
	h.netns = ns
	h.IP("link set lo up")
	return h
}

// NeedPrivilege skips the test if this user may not make namespaces. In CI it
// fails instead, so that nothing goes untested there.
func NeedPrivilege(t testing.TB) {
	t.Helper()
	if CanIsolate() {
		return
	}
	const why = "this test makes namespaces, which needs root"
	if os.Getenv("CI") != "" {
		t.Fatal(why)
	}
	t.Skip(why)
}

func newNamespace() (ns *os.File, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // never unlocked, so the changed thread ends here
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			ns, err = os.Open("/proc/thread-self/ns/net")
		}
	}()
	<-done
	return ns, err
}

// enter gives the calling goroutine a thread of its own in the host's network
// namespace. The thread ends with the goroutine.
func (h *Host) enter() error {
	runtime.LockOSThread()
	if h.netns == nil {
		return nil
	}
	return unix.Setns(int(h.netns.Fd()), unix.CLONE_NEWNET)
}

// Do calls f in the host's network namespace. Sockets that f opens stay there.
func (h *Host) Do(f func() error) {
	h.t.Helper()
	done := make(chan error)
	go func() {
		err := h.enter()
		if err == nil {
			err = f()
		}
		done <- err
	}()
	must(h.t, <-done)
}

// IP runs lines of ip(8), such as "addr add 10.9.0.1/24 dev eth0", on an isolated host.
func (h *Host) IP(lines ...string) {
	h.t.Helper()
	if h.netns == nil {
		h.t.Fatal("only a host from NewIsolated may have its network changed")
	}
	h.Command("ip", "-batch", "-").Stdin(strings.Join(lines, "\n") + "\n").Privileged().Check()
}

// AddAddresses gives an interface addresses, in CIDR form, that are usable at once.
func (h *Host) AddAddresses(ifname string, addresses ...string) {
	h.t.Helper()
	for _, address := range addresses {
		line := "addr add " + address + " dev " + ifname
		if strings.Contains(address, ":") {
			line += " nodad"
		}
		h.IP(line)
	}
}

// Join connects two isolated hosts by a veth pair, named ifname at both ends.
func Join(a, b *Host, ifname string, mtu int) {
	a.t.Helper()
	if b.netns == nil {
		a.t.Fatal("only hosts from NewIsolated can be joined")
	}
	a.IP(fmt.Sprintf("link add %s type veth peer name %[1]s netns /proc/%d/fd/%d", ifname, os.Getpid(), b.netns.Fd()))
	for _, h := range []*Host{a, b} {
		h.IP("link set " + ifname + " mtu " + strconv.Itoa(mtu) + " up")
	}
	for _, h := range []*Host{a, b} {
		Eventually(h.t, ifname+" to come up", func() bool {
			return strings.Contains(h.Command("ip", "link", "show", ifname).Check().Stdout, "state UP")
		})
	}
}
