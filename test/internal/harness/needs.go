//go:build linux

package harness

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// The functions in this file skip a test that the machine cannot run. "make test" ends by listing their reasons.

// NeedNamespaces skips the test if its commands may not make namespaces, with "unshare --map-root-user".
func NeedNamespaces(t testing.TB) {
	t.Helper()
	needOwnNamespaces(t)
	if err := probeUserNamespaces(); err != nil {
		t.Skipf("ordinary users may not make namespaces here (%v)", err)
	}
}

var probeUserNamespaces = sync.OnceValue(func() error {
	return onOwnThread(func() error {
		probe := exec.Command("unshare", "--map-root-user", "--mount", "--net", "true")
		probe.Dir, probe.SysProcAttr = "/", &syscall.SysProcAttr{}
		dropPrivilege(probe.SysProcAttr)
		if out, err := probe.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, bytes.TrimSpace(out))
		}
		return nil
	})
})

// needOwnNamespaces skips the test if it may not make namespaces itself.
func needOwnNamespaces(t testing.TB) {
	t.Helper()
	if err := probeNamespaces(); err != nil {
		t.Skipf("namespaces are not allowed here (%v)", err)
	}
}

var probeNamespaces = sync.OnceValue(func() error {
	ns, err := newNamespace()
	if err != nil {
		return err
	}
	ns.Close()
	return onOwnThread(privateMounts)
})

// NeedPrivilege skips the test unless [Command.Privileged] runs as root, may make namespaces, and is
// another user than the other commands.
func NeedPrivilege(t testing.TB) {
	t.Helper()
	if !switchesUser() {
		t.Skip("only root can act as two users")
	}
	needOwnNamespaces(t)
}

// NeedTAP skips the test if this isolated host cannot open TAP interfaces.
func (h *Host) NeedTAP() {
	h.t.Helper()
	if probeOwnTUN() == nil {
		return
	}
	if err := openTUN(); err != nil {
		h.t.Skipf("TAP interfaces are out of reach (%v), and the test may not make a device node of its own", err)
	}
}

// NeedIPv6 skips the test if the kernel has no IPv6. Isolated hosts have it even where the machine turns it off.
func NeedIPv6(t testing.TB) {
	t.Helper()
	if !kernelHasIPv6() {
		t.Skip("the kernel has no IPv6")
	}
}

func kernelHasIPv6() bool {
	_, err := os.Stat("/proc/sys/net/ipv6")
	return err == nil
}

// NeedRoCEPort skips the test if UDP port 4791 is taken on every address of the machine's own namespace.
func NeedRoCEPort(t testing.TB) {
	t.Helper()
	if err := probeRoCEPort(); err != nil {
		t.Skipf("something else, such as kernel Soft-RoCE, holds RoCE's port (%v)", err)
	}
}

var probeRoCEPort = sync.OnceValue(func() error {
	// Test packages run side by side, so each asks about an address of its own.
	pid := os.Getpid()
	address := net.IPv4(127, 255-byte(pid>>16&3), byte(pid>>8), byte(pid))
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{IP: address, Port: 4791})
	if err != nil {
		return err
	}
	return conn.Close()
})

// NeedPtrace skips the test if Yama keeps a user from tracing their own processes.
func NeedPtrace(t testing.TB) {
	t.Helper()
	setting, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // absent without Yama
	scope, _ := strconv.Atoi(strings.TrimSpace(string(setting)))
	if scope >= 2 {
		t.Skipf("kernel.yama.ptrace_scope is %d, which forbids ptrace", scope)
	}
}

// NeedOpenFiles skips the test if a process cannot raise its limit of open files to count.
func NeedOpenFiles(t testing.TB, count uint64) {
	t.Helper()
	var limit unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	if limit.Max < count {
		t.Skipf("ulimit -Hn is %d, and the test needs %d", limit.Max, count)
	}
}

// needLockedMemory skips the test if a program that registers so many bytes would exceed RLIMIT_MEMLOCK,
// which --strict takes for a mistake.
func needLockedMemory(t testing.TB, size uint64) {
	t.Helper()
	var limit unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit))
	if limit.Cur < size {
		t.Skipf("ulimit -l is %d, and the test needs %d", limit.Cur>>10, size>>10)
	}
}

// needRDMACore skips the test without the stock libraries, which nearly every test uses.
func (h *Host) needRDMACore() {
	h.t.Helper()
	_, hasVerbs := h.findProgram("ibv_devinfo")
	_, hasCM := h.findProgram("rping")
	if !hasVerbs || !hasCM || !hasRDMAHeaders() {
		h.t.Skip(`rdma-core's programs or headers are not installed; "make packages" installs them`)
	}
}

var hasRDMAHeaders = sync.OnceValue(func() bool {
	cc := exec.Command("cc", "-E", "-include", "rdma/rdma_cma.h", "-xc", os.DevNull)
	return rdmaCorePrefix() != "" || cc.Run() == nil
})

// tools are the programs that only some tests use. Those of perftest begin with "ib_".
var tools = []string{"bridge", "dumpcap", "gdb", "ip", "nft", "ping", "qperf", "strace", "tshark", "valgrind"}

// needTool skips the test if program is a tool that is missing or cannot work.
func (h *Host) needTool(program string) {
	h.t.Helper()
	perftest := strings.HasPrefix(program, "ib_")
	if !perftest && !slices.Contains(tools, program) {
		return
	}
	if _, ok := h.findProgram(program); !ok {
		if perftest {
			program = "perftest"
		}
		h.t.Skipf(`%s is not installed; "make packages" installs it`, program)
	}
	if program == "gdb" || program == "strace" {
		NeedPtrace(h.t)
	}
}
