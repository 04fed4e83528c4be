//go:build linux

package harness

import (
	"os"
	"os/exec"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// nobody is only a number: the machine needs no such account.
const nobody = 65534

// switchesUser reports whether commands run as nobody. Root cannot change user in some containers.
var switchesUser = sync.OnceValue(func() bool {
	probe := exec.Command("true")
	probe.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return os.Geteuid() == 0 && probe.Run() == nil
})

// UID returns the user that commands run as, unless they are [Command.Privileged].
func UID() int {
	if switchesUser() {
		return nobody
	}
	return os.Geteuid()
}

// dropPrivilege arranges that a process which the calling thread starts with attr has no capability.
// The thread must be locked, and is of no use afterwards.
func dropPrivilege(attr *syscall.SysProcAttr) {
	if switchesUser() {
		attr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		return
	}
	// These fail for a thread that has nothing to give up. The loop also ends after the kernel's last capability.
	_ = unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)
	capability := uintptr(0)
	for unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0) == nil {
		capability++
	}
}

// own hands path to the user that commands run as.
func (h *Host) own(path string) {
	h.t.Helper()
	if switchesUser() {
		must(h.t, os.Chown(path, nobody, nobody))
	}
}
