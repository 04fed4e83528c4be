package attach

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
)

// A daemon that finds envBackground set tells its starter, on starterFD, either readyWord or what went wrong.
const (
	envBackground = "RXED_BACKGROUND"
	starterFD     = 3
	readyWord     = "READY=1"
)

// StartBackground runs "rxed ARGS..." in a session of its own, with none of
// our streams, and returns when it is ready or has failed.
func StartBackground(logFile string, args []string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	log, err := os.OpenFile(logFile, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	outcome, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer outcome.Close()

	cmd := exec.Command(self, args...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), concernsOnlyUs), envBackground+"=1")
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = log, log, []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = cmd.Start()
	theirs.Close()
	if err != nil {
		return fmt.Errorf("starting the daemon: %w", err)
	}
	go func() { _ = cmd.Wait() }() // It may end before we do.

	said, _ := io.ReadAll(outcome)
	switch string(said) {
	case readyWord:
		return nil
	case "":
		return fmt.Errorf("the daemon ended as it started; see %s", logFile)
	default:
		return errors.New(string(said))
	}
}

func concernsOnlyUs(setting string) bool {
	name, _, _ := strings.Cut(setting, "=")
	return name == "NOTIFY_SOCKET" || name == proto.EnvToken || name == envBackground
}

// Starter is whoever waits for this daemon to be ready: [StartBackground], systemd or nobody.
type Starter struct{ pipe *os.File }

// FindStarter returns the daemon's starter. In the background it also closes
// inherited descriptors, since a pipe held open would make its reader wait for us.
func FindStarter() *Starter {
	if os.Getenv(envBackground) == "" {
		return &Starter{}
	}
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		// All that Go opens is close-on-exec, and nothing inherited can be.
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		if err == nil && fd > starterFD && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
	return &Starter{pipe: os.NewFile(starterFD, "starter")}
}

// Background reports whether [StartBackground] started this process.
func (s *Starter) Background() bool { return s.pipe != nil }

// Ready says that the daemon accepts clients.
func (s *Starter) Ready() error {
	if s.Background() {
		s.tell(readyWord)
		return os.Chdir("/") // so as not to keep the starter's file system busy
	}
	socket := os.Getenv("NOTIFY_SOCKET")
	if socket == "" {
		return nil
	}
	conn, err := net.Dial("unixgram", socket)
	if err == nil {
		defer conn.Close()
		_, err = io.WriteString(conn, readyWord)
	}
	return err
}

// Failed passes on why the daemon could not start.
func (s *Starter) Failed(err error) {
	if s.Background() {
		s.tell(err.Error())
	}
}

func (s *Starter) tell(text string) {
	fmt.Fprint(s.pipe, text) // The starter may have been killed.
	s.pipe.Close()
}
