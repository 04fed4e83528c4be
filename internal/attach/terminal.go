package attach

import (
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// terminalWatch tells Ctrl-C, which the program receives by itself, from a kill
// of this process alone, which must be passed on. Go does not say who sent a
// signal, so an idle cat in our process group serves as witness: if the signal
// went to the group, it dies.
type terminalWatch struct {
	witness *exec.Cmd
	died    chan struct{}
}

// witnessPatience is how long a witness that got the signal may take to die.
const witnessPatience = 200 * time.Millisecond

func watchTerminal() *terminalWatch {
	w := &terminalWatch{}
	if tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
		unix.Close(tty)
		w.startWitness()
	}
	return w
}

func (w *terminalWatch) startWitness() {
	w.witness = nil
	cmd, died := exec.Command("cat"), make(chan struct{})
	if _, err := cmd.StdinPipe(); err != nil || cmd.Start() != nil {
		return // Then the program gets Ctrl-C twice.
	}
	_ = unix.Prlimit(cmd.Process.Pid, unix.RLIMIT_CORE, &unix.Rlimit{}, nil) // for Ctrl-\
	w.witness, w.died = cmd, died
	go func() {
		_ = cmd.Wait()
		close(died)
	}()
}

func (w *terminalWatch) sentToGroup(sig os.Signal) bool {
	if w.witness == nil || sig != unix.SIGINT && sig != unix.SIGQUIT {
		return false
	}
	select {
	case <-w.died:
		status, _ := w.witness.ProcessState.Sys().(syscall.WaitStatus)
		w.startWitness()
		return status.Signaled() && status.Signal() == sig
	case <-time.After(witnessPatience):
		return false
	}
}

func (w *terminalWatch) close() {
	if w.witness != nil {
		_ = w.witness.Process.Kill()
		<-w.died
	}
}
