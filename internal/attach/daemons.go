package attach

import (
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
)

// EnvMemory names the variable that makes a daemon reach its clients' memory in one given way.
const EnvMemory = "RXED_MEMORY"

const (
	socketSuffix    = ".sock"
	logSuffix       = ".log"
	automaticPrefix = "auto-"
)

// ServeSocket returns the socket on which "rxed serve" listens by default.
func ServeSocket() (string, error) {
	dir, err := RuntimeFolder()
	return filepath.Join(dir, "serve"+socketSuffix), err
}

// AutomaticSocket returns the socket of the automatic daemon with the given
// devices. Another build of rxed, or a process that is confined differently, gets another.
func AutomaticSocket(devices []string) (string, error) {
	dir, err := RuntimeFolder()
	if err != nil {
		return "", err
	}
	build, err := buildIdentity()
	if err != nil {
		return "", fmt.Errorf("identifying this build: %w", err)
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", build, devices, os.Getenv(EnvMemory), confinement()))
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
func LogFile(socket string) string { return strings.TrimSuffix(socket, socketSuffix) + logSuffix }

// StartOnce runs "rxed ARGS...", which must put a daemon in the background, unless one listens on the
// socket. Callers take turns. The daemon is not our child, so it survives whoever kills our process tree.
func StartOnce(socket string, args []string) error {
	lock, err := lockFolder(filepath.Dir(socket), unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	if Listening(socket) {
		return nil
	}
	removeOldLogs(filepath.Dir(socket))
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), concernsOnlyUs)
	said, err := cmd.CombinedOutput()
	switch {
	case err == nil:
		return nil
	case len(said) > 0:
		return errors.New(strings.TrimPrefix(strings.TrimSpace(string(said)), "rxed: "))
	}
	return fmt.Errorf("starting the daemon: %w", err)
}

// removeOldLogs clears up after automatic daemons, of which every sandbox may leave one.
func removeOldLogs(dir string) {
	names, _ := fs.Glob(os.DirFS(dir), automaticPrefix+"*"+logSuffix)
	for _, name := range names {
		log := filepath.Join(dir, name)
		info, err := os.Lstat(log)
		old := err == nil && time.Since(info.ModTime()) > 24*time.Hour
		if old && !Listening(strings.TrimSuffix(log, logSuffix)+socketSuffix) {
			_ = os.Remove(log)
		}
	}
}
