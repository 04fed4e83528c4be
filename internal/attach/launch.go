package attach

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// forwarded are the signals that people send to end or to prod a program.
var forwarded = []os.Signal{
	unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM,
}

// Exit is how a program ended.
type Exit struct {
	// Code is the exit status, or 128 plus the signal, as in a shell.
	Code   int
	Signal syscall.Signal
}

// FindProgram looks a command up as a shell does.
func FindProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if errors.Is(err, exec.ErrDot) {
		err = nil // The user's PATH says so.
	}
	return path, err
}

// Launch runs a program to its end, with our descriptors and in our process
// group, and with the settings added to our environment. Signals are passed
// on, and the program does not outlive us.
func Launch(path string, argv, settings []string) (Exit, error) {
	return launch(path, argv, settings, syscall.SysProcAttr{})
}

func launch(path string, argv, settings []string, attr syscall.SysProcAttr) (Exit, error) {
	// The kernel sends Pdeathsig when the starting thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	relay := NewRelay()
	defer relay.Close()

	attr.Pdeathsig = unix.SIGKILL
	var cmd *exec.Cmd
	err := OrAsScript(path, argv, func(path string, argv []string) error {
		cmd = &exec.Cmd{
			Path: path, Args: argv, Env: append(os.Environ(), settings...),
			Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, SysProcAttr: &attr,
		}
		return cmd.Start()
	})
	if err != nil {
		return Exit{}, err
	}
	relay.During(func() { err = cmd.Wait() }, func(sig syscall.Signal, sentToGroup bool) {
		if !sentToGroup {
			_ = cmd.Process.Signal(sig) // It may have just ended.
		}
	})
	if cmd.ProcessState == nil {
		return Exit{}, err
	}
	status, _ := cmd.ProcessState.Sys().(syscall.WaitStatus)
	return ExitOf(status), nil
}

// ExitOf translates the status of a process that has ended.
func ExitOf(status syscall.WaitStatus) Exit {
	if status.Signaled() {
		return Exit{Code: 128 + int(status.Signal()), Signal: status.Signal()}
	}
	return Exit{Code: status.ExitStatus()}
}

// Relay catches the signals that are meant for a program.
type Relay struct {
	signals  chan os.Signal
	terminal *terminalWatch
}

// NewRelay starts to catch them.
func NewRelay() *Relay { return &Relay{CatchSignals(), watchTerminal()} }

// CatchSignals keeps the signals that people send from ending this process.
func CatchSignals() chan os.Signal {
	signals := make(chan os.Signal, len(forwarded))
	for _, sig := range forwarded {
		if !signal.Ignored(sig) { // as under nohup; the program inherits that
			signal.Notify(signals, sig)
		}
	}
	return signals
}

// During passes the signals on until wait returns. sentToGroup says that our whole process group has had the signal.
func (r *Relay) During(wait func(), pass func(sig syscall.Signal, sentToGroup bool)) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		wait()
	}()
	for {
		select {
		case sig := <-r.signals:
			number, _ := sig.(syscall.Signal)
			pass(number, r.terminal.sentToGroup(sig))
		case <-ended:
			return
		}
	}
}

// Close gives the signals their usual effect again.
func (r *Relay) Close() {
	r.terminal.close()
	signal.Stop(r.signals)
}

// OrAsScript starts a program, and hands it to the shell if it is a script without a #! line.
func OrAsScript(path string, argv []string, start func(path string, argv []string) error) error {
	err := start(path, argv)
	if errors.Is(err, unix.ENOEXEC) && !isELF(path) {
		return start("/bin/sh", append([]string{"sh", path}, argv[1:]...))
	}
	return err
}

// Repeat ends this process in the same way, so that a shell says "Segmentation
// fault" or leaves its loop, as it would have without us.
func (e Exit) Repeat() {
	if e.Signal != 0 {
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // Our core would overwrite the program's.
		// os/signal can restore only Go's own handler. Zeros mean SIG_DFL in every layout of struct sigaction.
		var action [8]uint64
		const maskSize = 8
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION,
			uintptr(e.Signal), uintptr(unsafe.Pointer(&action)), 0, maskSize, 0, 0)
		runtime.LockOSThread()
		_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), e.Signal)
	}
	os.Exit(e.Code)
}
