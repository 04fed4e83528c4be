//go:build linux

package harness

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// NewIsolated returns a host in a network namespace of its own, with only the
// loopback interface. It skips the test where that is not allowed.
func NewIsolated(t testing.TB) *Host {
	t.Helper()
	needOwnNamespaces(t)
	ns, err := newNamespace()
	must(t, err)
	t.Cleanup(func() { must(t, ns.Close()) })
	h := New(t)
	h.netns = ns
	if kernelHasIPv6() {
		// A new namespace may inherit the machine's settings.
		h.Do(func() error { return os.WriteFile("/proc/sys/net/ipv6/conf/all/disable_ipv6", []byte("0"), 0) })
	}
	h.IP("link set lo up")
	return h
}

// onOwnThread calls f on a thread that ends with it, so that f may change the thread.
func onOwnThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- f()
	}()
	return <-done
}

func newNamespace() (ns *os.File, err error) {
	err = onOwnThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		ns, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	return ns, err
}

// enter moves the calling thread, which must be locked, to the host's namespaces.
func (h *Host) enter() error {
	if h.netns == nil {
		return nil
	}
	if probeOwnTUN() == nil {
		if err := mountOwnTUN(); err != nil {
			return err
		}
	}
	return unix.Setns(int(h.netns.Fd()), unix.CLONE_NEWNET)
}

// Do calls f in the host's namespaces. Sockets that f opens stay there.
func (h *Host) Do(f func() error) {
	h.t.Helper()
	must(h.t, onOwnThread(func() error {
		if err := h.enter(); err != nil {
			return err
		}
		return f()
	}))
}

// IP runs lines of ip(8), such as "addr add 10.9.0.1/24 dev eth0", on an isolated host.
func (h *Host) IP(lines ...string) {
	h.t.Helper()
	if h.netns == nil {
		h.t.Fatal("only a host from NewIsolated may have its network changed")
	}
	r := h.Command("ip", "-batch", "-").Stdin(strings.Join(lines, "\n") + "\n").Privileged().Result()
	if strings.Contains(r.Stderr, "Unknown device type") {
		h.t.Skip("the kernel lacks veth or bridge interfaces")
	}
	r.MustSucceed()
	r.process.reported = true
}

// AddAddresses gives an interface addresses, in CIDR form, that are usable at once.
func (h *Host) AddAddresses(ifname string, addresses ...string) {
	h.t.Helper()
	for _, address := range addresses {
		line := "addr add " + address + " dev " + ifname
		if strings.Contains(address, ":") {
			NeedIPv6(h.t)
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
