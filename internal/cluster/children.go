package cluster

import (
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/attach"
)

// children are the keeper's. As the first process it also gets the orphans, so it waits for any child, in one place.
type children struct {
	// mu keeps a pid from being freed while it is noted or signalled.
	mu      sync.Mutex
	started map[int]*child
}

type child struct {
	pid   int
	ended chan attach.Exit
}

func adoptChildren() *children {
	c := &children{started: map[int]*child{}}
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, unix.SIGCHLD)
	go func() {
		for range deaths {
			c.reap()
		}
	}()
	return c
}

func (c *children) reap() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		if known := c.started[pid]; known != nil {
			delete(c.started, pid)
			known.ended <- attach.ExitOf(status)
		}
	}
}

// start starts a program in the namespaces of the calling thread.
func (c *children) start(path string, argv []string, attr *syscall.ProcAttr) (*child, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	started := &child{ended: make(chan attach.Exit, 1)}
	err := attach.OrAsScript(path, argv, func(path string, argv []string) (err error) {
		started.pid, err = syscall.ForkExec(path, argv, attr)
		return err
	})
	if err != nil {
		return nil, err
	}
	c.started[started.pid] = started
	return started, nil
}

// signal does nothing to a child that has ended.
func (c *children) signal(to *child, sig syscall.Signal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.started[to.pid] == to {
		_ = unix.Kill(to.pid, sig) // It may have become another user's.
	}
}

// namespaceLinks names a process's network, UTS and IPC namespaces. Those of one that has ended are empty.
type namespaceLinks [3]string

func namespacesOf(process string) (links namespaceLinks) {
	for i, kind := range []string{"net", "uts", "ipc"} {
		links[i], _ = os.Readlink("/proc/" + process + "/ns/" + kind)
	}
	return links
}

func (l namespaceLinks) overlap(other namespaceLinks) bool {
	for i := range l {
		if l[i] != "" && l[i] == other[i] {
			return true
		}
	}
	return false
}

// killAll kills the processes that are in any of a host's namespaces, until no more are born.
func killAll(marks namespaceLinks) {
	killed := map[int]bool{os.Getpid(): true}
	for before := 0; len(killed) > before; {
		before = len(killed)
		entries, _ := os.ReadDir("/proc") // It is our own mount.
		for _, entry := range entries {
			pid, err := strconv.Atoi(entry.Name())
			if err == nil && !killed[pid] && marks.overlap(namespacesOf(entry.Name())) {
				killed[pid] = true
				_ = unix.Kill(pid, unix.SIGKILL) // It may have just ended.
			}
		}
	}
}
