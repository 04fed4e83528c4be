package attach

import (
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
)

const (
	socketSuffix    = ".sock"
	automaticPrefix = "auto-"
)

// ServeSocket returns the socket on which "rxed serve" listens by default.
func ServeSocket() (string, error) {
	dir, err := RuntimeFolder()
	return filepath.Join(dir, "serve"+socketSuffix), err
}

// AutomaticSocket returns the socket of the automatic daemon with the given
// devices. Another build of rxed, or another network namespace, gets another.
func AutomaticSocket(devices []string) (string, error) {
	dir, err := RuntimeFolder()
	if err != nil {
		return "", err
	}
	build, err := buildIdentity()
	if err != nil {
		return "", fmt.Errorf("identifying this build: %w", err)
	}
	namespace, _ := os.Readlink("/proc/self/ns/net") // A kernel without the link has one namespace.
	key := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", build, namespace, devices))
	return filepath.Join(dir, fmt.Sprintf("%s%x%s", automaticPrefix, key[:6], socketSuffix)), nil
}

// buildIdentity returns Go's build id, or the whole executable if that was stripped.
func buildIdentity() ([]byte, error) {
	const self = "/proc/self/exe"
	f, err := elf.Open(self)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if note := f.Section(".note.go.buildid"); note != nil {
		return io.ReadAll(note.Open())
	}
	return os.ReadFile(self)
}

// Listening reports whether a daemon listens on the socket.
func Listening(socket string) bool {
	fd, err := proto.Dial(socket)
	if err == nil {
		proto.CloseAll(fd)
	}
	return err == nil
}

// Absent reports whether an error of dialling means that no daemon is there.
func Absent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED)
}

// AutomaticDaemons returns the sockets of the user's automatic daemons that are running.
func AutomaticDaemons() ([]string, error) {
	dir, err := RuntimeFolder()
	if err != nil {
		return nil, err
	}
	names, err := fs.Glob(os.DirFS(dir), automaticPrefix+"*"+socketSuffix)
	var sockets []string
	for _, name := range names {
		if socket := filepath.Join(dir, name); Listening(socket) {
			sockets = append(sockets, socket)
		}
	}
	return sockets, err
}

// LogFile returns the log of a daemon that runs in the background.
func LogFile(socket string) string { return strings.TrimSuffix(socket, socketSuffix) + ".log" }

// StartOnce is [StartBackground] unless a daemon listens on the socket. Callers take turns.
func StartOnce(socket string, args []string) error {
	lock, err := lockFolder(filepath.Dir(socket), unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	if Listening(socket) {
		return nil
	}
	return StartBackground(LogFile(socket), args)
}
