//go:build linux

package harness

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

const tunNode = "/dev/net/tun"

// privateMounts moves the calling thread to a mount namespace whose changes reach no other.
func privateMounts() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	return os.NewSyscallError("mount", unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""))
}

// mountOwnTUN gives the calling thread a /dev/net/tun that any user may open. That is udev's doing on most
// machines; where udev does not run, the machine's own node is for root alone.
func mountOwnTUN() error {
	if err := privateMounts(); err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", "/dev/net", "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	const miscMajor, tunMinor = 10, 200
	if err := unix.Mknod(tunNode, unix.S_IFCHR, int(unix.Mkdev(miscMajor, tunMinor))); err != nil {
		return err
	}
	return unix.Chmod(tunNode, 0o666)
}

var probeOwnTUN = sync.OnceValue(func() error {
	return onOwnThread(func() error { return errors.Join(mountOwnTUN(), openTUN()) })
})

func openTUN() error {
	f, err := os.OpenFile(tunNode, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return f.Close()
}
