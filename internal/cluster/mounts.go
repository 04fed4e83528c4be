package cluster

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/attach"
	"github.com/rxed-project/rxed/internal/host/linux/daemon"
)

// mountShared makes the mounts that all hosts have.
func (k *keeper) mountShared() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return attach.NoNamespace(err)
	}
	if err := mountAnew("proc", "/proc", "/proc"); err != nil {
		return err
	}
	if err := k.mountFolder(); err != nil {
		return err
	}
	return k.mountNames()
}

// mountFolder covers the runtime folder, which also hides the machine's other daemons.
func (k *keeper) mountFolder() error {
	shim, err := os.ReadFile(k.Shim)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	mode := "mode=700"
	if len(k.AllowUsers) > 0 {
		mode = "mode=711"
	}
	if err := unix.Mount("rxed", k.Folder, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, mode); err != nil {
		return fmt.Errorf("mounting %s: %w", k.Folder, err)
	}
	failures := []error{os.Mkdir(filepath.Join(k.Folder, programs), 0o755)}
	for _, name := range Programs() {
		failures = append(failures, os.Symlink(self, filepath.Join(k.Folder, programs, name)))
	}
	if filepath.Dir(k.Shim) == k.Folder {
		failures = append(failures, os.WriteFile(k.Shim, shim, 0o755))
	}
	return errors.Join(failures...)
}

var hostSources = regexp.MustCompile(`(?m)^\s*hosts:.*$`)

// mountNames makes the hosts resolve each other, and keeps them from asking the machine's resolvers.
func (k *keeper) mountNames() error {
	names := []byte("127.0.0.1 localhost\n::1 ip6-localhost\n")
	for _, h := range k.hosts {
		names = fmt.Appendf(names, "%v %s\n", h.Address, h.Name)
	}
	if err := k.cover("/etc/hosts", names); err != nil {
		return err
	}
	const switchFile = "/etc/nsswitch.conf"
	sources, err := os.ReadFile(switchFile)
	if err == nil {
		err = k.cover(switchFile, hostSources.ReplaceAll(sources, []byte("hosts: files")))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// glibc asks nscd before it reads any file.
	if err := k.cover("/var/run/nscd/socket", nil); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// mountOwn makes the mounts of one host, on its thread.
func (k *keeper) mountOwn(host string) error {
	socket := filepath.Join(k.Folder, daemonSocket)
	if err := bind(daemon.TreesFolder(socket, host), daemon.TreesFolder(socket, FirstHost)); err != nil {
		return err
	}
	// A sysfs shows the interfaces of whoever mounted it.
	own, err := os.MkdirTemp(k.Folder, "sys")
	if err != nil {
		return err
	}
	if err := mountAnew("sysfs", "/sys", own); err != nil {
		return err
	}
	var id [16]byte
	_, _ = rand.Read(id[:]) // It never fails.
	return errors.Join(
		bind(own+"/class/net", "/sys/class/net"), bind(own+"/devices/virtual/net", "/sys/devices/virtual/net"),
		// By this, UCX and others decide that a peer is near enough for shared memory.
		k.cover("/proc/sys/kernel/random/boot_id",
			fmt.Appendf(nil, "%x-%x-%x-%x-%x\n", id[:4], id[4:6], id[6:8], id[8:10], id[10:])))
}

// mountAnew mounts one of the kernel's file systems. In a user namespace, it must have the flags of its usual mount.
func mountAnew(kind, usual, target string) error {
	var existing unix.Statfs_t
	if err := unix.Statfs(usual, &existing); err != nil {
		return &fs.PathError{Op: "statfs", Path: usual, Err: err}
	}
	// statfs and mount give these the same values.
	const kept = unix.MS_RDONLY | unix.MS_NOATIME | unix.MS_NODIRATIME
	flags := uintptr(existing.Flags)&kept | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if existing.Flags&(unix.ST_RELATIME|unix.ST_NOATIME) == 0 {
		flags |= unix.MS_STRICTATIME
	}
	if err := unix.Mount(kind, target, kind, flags, ""); err != nil {
		return attach.NoNamespace(&fs.PathError{Op: "mount", Path: usual, Err: err})
	}
	return nil
}

// cover gives a file other content, in the calling thread's mount namespace.
func (k *keeper) cover(path string, content []byte) error {
	file, err := os.CreateTemp(k.Folder, filepath.Base(path))
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Chmod(0o644), file.Close(), bind(file.Name(), path))
}

func bind(source, target string) error {
	if err := unix.Mount(source, target, "", unix.MS_BIND, ""); err != nil {
		return &fs.PathError{Op: "mount over", Path: target, Err: err}
	}
	return nil
}
