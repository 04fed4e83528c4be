package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// claimedSocket is a socket path that no other daemon can take, because we hold the lock beside it.
type claimedSocket struct {
	path string
	lock *os.File
}

func claimSocket(path string) (*claimedSocket, error) {
	if path == "" {
		return nil, errors.New("the emulator needs a path for its socket")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	s := &claimedSocket{path: path}
	for s.lock == nil {
		if err := s.tryLock(); err != nil {
			return nil, err
		}
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() != fs.ModeSocket {
		s.release()
		return nil, fmt.Errorf("%q exists and is not a socket", path)
	}
	s.unlink()
	return s, nil
}

// tryLock leaves lock nil if the last holder removed the file as we opened it.
func (s *claimedSocket) tryLock() error {
	name := s.path + ".lock"
	lock, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		lock.Close()
		return fmt.Errorf("a daemon already serves %q and holds its lock: %w", s.path, err)
	}
	held, _ := lock.Stat()
	if named, err := os.Stat(name); err != nil || !os.SameFile(held, named) {
		return lock.Close()
	}
	s.lock = lock
	return nil
}

func (s *claimedSocket) unlink() { _ = os.Remove(s.path) }

func (s *claimedSocket) release() {
	_ = os.Remove(s.lock.Name())
	s.lock.Close()
}
