package attach

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// MountCommand is the hidden command of rxed that calls [MountSysfs] and [Exec] with its arguments.
const MountCommand = "mount-sysfs"

// LaunchMounted is [Launch] in a mount namespace in which /sys shows the devices. Its error is about the namespace.
func LaunchMounted(path string, argv, settings []string) (Exit, error) {
	self, err := os.Executable()
	if err != nil {
		return Exit{}, err
	}
	attr := InNamespaces(unix.CLONE_NEWNS, unix.CAP_SYS_ADMIN)
	exit, err := launch(self, append([]string{"rxed", MountCommand, path}, argv...), settings, attr)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = NoNamespace(pathErr.Err)
	}
	return exit, err
}

// InNamespaces starts a process in new namespaces, with some capabilities.
// Unless we have those, a user namespace gives them, in which the user keeps their ids.
func InNamespaces(cloneFlags uintptr, capabilities ...uintptr) syscall.SysProcAttr {
	attr := syscall.SysProcAttr{Cloneflags: cloneFlags}
	if slices.ContainsFunc(capabilities, lacks) {
		uid, gid := os.Geteuid(), os.Getegid()
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attr.AmbientCaps = capabilities
	}
	return attr
}

func lacks(capability uintptr) bool {
	var caps [2]unix.CapUserData
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	return unix.Capget(&header, &caps[0]) != nil || caps[0].Effective&(1<<capability) == 0
}

// NoNamespace adds the remedies to a failure to make a user namespace, or to mount in one.
func NoNamespace(err error) error {
	return fmt.Errorf(`this user may not mount in a user namespace (%w)
In Docker, add a --security-opt for each of seccomp=unconfined, apparmor=unconfined and systempaths=unconfined
On Ubuntu 24.04 and later: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
Elsewhere, see the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone`, err)
}

// MountSysfs adds the run's tree to /sys, in the namespace that [LaunchMounted] has made.
func MountSysfs() error {
	tree := os.Getenv(envSysfs)
	own, _ := os.Readlink("/proc/self/ns/mnt")
	if parents, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", os.Getppid())); tree == "" || own == parents {
		return errors.New(`this command is only for "rxed run --mount-sysfs"`)
	}
	if err := unix.Mount("", "/sys", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return NoNamespace(err)
	}
	return GraftSysfs(tree)
}

// GraftSysfs adds a tree to /sys, in a mount namespace of our own.
func GraftSysfs(tree string) error {
	for _, dir := range []string{"/sys/class", "/sys/class/misc", "/sys/module", "/sys/bus/pci/devices"} {
		if err := graft(tree, dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("adding the devices to %s: %w", dir, err)
		}
	}
	return nil
}

// graft covers a folder of sysfs, in which nothing can be made, with one that has its entries and links to the tree's.
func graft(tree, dir string) error {
	ours, err := os.ReadDir(tree + dir)
	if err != nil {
		return err
	}
	// The tree has only parts of these.
	ours = slices.DeleteFunc(ours, func(e fs.DirEntry) bool { return e.Name() == "misc" || e.Name() == "net" })
	covered, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer covered.Close()
	theirs, err := covered.ReadDir(0)
	if err != nil {
		return err
	}
	if err := unix.Mount("rxed", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=755"); err != nil {
		return err
	}
	for _, e := range ours {
		if err := os.Symlink(filepath.Join(tree, dir, e.Name()), filepath.Join(dir, e.Name())); err != nil {
			return err
		}
	}
	for _, e := range theirs {
		if strings.HasPrefix(e.Name(), "infiniband") {
			continue
		}
		source := fmt.Sprintf("/proc/self/fd/%d/%s", covered.Fd(), e.Name())
		err := carryOver(source, filepath.Join(dir, e.Name()), e.Type())
		if err != nil && !errors.Is(err, fs.ErrExist) && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// carryOver takes a link or a folder, which is all that the grafted folders hold.
func carryOver(source, path string, kind fs.FileMode) error {
	if kind == fs.ModeSymlink {
		target, err := os.Readlink(source)
		if err != nil {
			return err
		}
		return os.Symlink(target, path)
	}
	if err := os.Mkdir(path, 0o755); err != nil {
		return err
	}
	return unix.Mount(source, path, "", unix.MS_BIND|unix.MS_REC, "")
}

// Exec replaces this process with a program, which does not get the capability that [MountSysfs] needed.
func Exec(path string, argv []string) error {
	// Both settings belong to the thread, and only this one lives on.
	runtime.LockOSThread()
	err := errors.Join(
		unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_LOWER, unix.CAP_SYS_ADMIN, 0, 0),
		unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0))
	if err != nil {
		return err
	}
	replace := func(path string, argv []string) error { return syscall.Exec(path, argv, os.Environ()) }
	return OrAsScript(path, argv, replace)
}
