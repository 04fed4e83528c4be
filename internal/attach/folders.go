package attach

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// RuntimeFolder returns the folder for the user's sockets, which only the user can enter.
func RuntimeFolder() (string, error) {
	var problems []error
	for _, dir := range runtimeCandidates() {
		err := makePrivate(dir)
		if err == nil {
			return dir, nil
		}
		problems = append(problems, err)
	}
	return "", fmt.Errorf("there is no usable runtime folder; point XDG_RUNTIME_DIR at a folder of your own:\n%w",
		errors.Join(problems...))
}

func runtimeCandidates() []string {
	var dirs []string
	// After su or sudo the variable may still name another user's folder, which root could write to.
	if xdg := os.Getenv("XDG_RUNTIME_DIR"); filepath.IsAbs(xdg) {
		if info, err := os.Stat(xdg); err == nil && ownedByUser(info) {
			dirs = append(dirs, filepath.Join(xdg, "rxed"))
		}
	}
	if filepath.IsAbs(os.TempDir()) {
		dirs = append(dirs, userFolder(os.TempDir()))
	}
	return slices.Compact(append(dirs, userFolder("/tmp")))
}

func userFolder(parent string) string {
	return filepath.Join(parent, "rxed-"+strconv.Itoa(os.Geteuid()))
}

// cacheFolder returns "" for a user without a home.
func cacheFolder() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(dir, "rxed")
}

func ownedByUser(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid()
}

// makePrivate makes a folder for this user alone, or checks that it is one:
// whoever could write there could put code into the user's programs.
func makePrivate(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := os.Lstat(dir)
	switch {
	case err != nil:
		return err
	case !info.IsDir() || !ownedByUser(info):
		return fmt.Errorf("%s is not a folder of user %d", dir, os.Geteuid())
	case info.Mode().Perm()&0o077 != 0:
		return fmt.Errorf("%s is open to other users; its mode is %o and should be 700", dir, info.Mode().Perm())
	}
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return &fs.PathError{Op: "write to", Path: dir, Err: err}
	}
	return nil
}

// lockFolder takes an flock on a folder. Closing the file releases it.
func lockFolder(dir string, how int) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(f.Fd()), how)
	}
	if err != nil {
		f.Close()
		return nil, &fs.PathError{Op: "lock", Path: dir, Err: err}
	}
	return f, nil
}

// PrivateFolder holds the socket of a daemon that serves one run.
type PrivateFolder struct {
	Path string
	lock *os.File
}

// NewPrivateFolder makes one. Other users can enter it only if it is shared.
func NewPrivateFolder(shared bool) (*PrivateFolder, error) {
	parent, pattern, mode := "/tmp", "rxed-shared-*", fs.FileMode(0o711)
	if !shared {
		dir, err := RuntimeFolder()
		if err != nil {
			return nil, err
		}
		parent, pattern, mode = dir, "private-*", 0o700
	}
	removeAbandoned(parent, pattern)
	path, err := os.MkdirTemp(parent, pattern)
	if err != nil {
		return nil, err
	}
	f := &PrivateFolder{Path: path}
	f.lock, err = lockFolder(path, unix.LOCK_EX)
	if err == nil {
		err = os.Chmod(path, mode)
	}
	if err != nil {
		f.Remove()
		return nil, err
	}
	return f, nil
}

// Remove removes the folder and all in it.
func (f *PrivateFolder) Remove() {
	_ = os.RemoveAll(f.Path) // What stays is removed by a later run.
	f.lock.Close()
}

// removeAbandoned clears up after runs that were killed. A young folder may be about to be locked.
func removeAbandoned(parent, pattern string) {
	names, _ := fs.Glob(os.DirFS(parent), pattern)
	for _, name := range names {
		path := filepath.Join(parent, name)
		info, err := os.Lstat(path)
		if err != nil || !info.IsDir() || !ownedByUser(info) || time.Since(info.ModTime()) < time.Minute {
			continue
		}
		if lock, err := lockFolder(path, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			(&PrivateFolder{path, lock}).Remove()
		}
	}
}
