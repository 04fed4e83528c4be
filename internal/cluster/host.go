package cluster

import (
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/host/linux/server"
	"github.com/rxed-project/rxed/internal/ib"
)

// host is one life of a host, from its start to its crash.
type host struct {
	core.ClusterHost
	// tasks go to the thread that is in the host's namespaces.
	tasks     chan func()
	network   *network
	namespace ib.Namespace
	// marks are the namespaces by which the host's processes are known.
	marks namespaceLinks
}

// serve gives its thread to the host, and ends it with the host.
func (h *host) serve(started chan<- struct{}) {
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() {
		// /proc/self shows this thread's namespaces, so hold it while another is found.
		defer runtime.UnlockOSThread()
		elsewhere := make(chan struct{})
		go h.serve(elsewhere)
		<-elsewhere
		close(started)
		return
	}
	close(started)
	for task := range h.tasks {
		task()
	}
}

// do calls f on the host's thread.
func (h *host) do(f func() error) error {
	result := make(chan error)
	h.tasks <- func() { result <- f() }
	return <-result
}

// boot starts a host, which is not yet plugged into the bridge.
func (k *keeper) boot(which core.ClusterHost) (*host, error) {
	h := &host{ClusterHost: which, tasks: make(chan func())}
	go h.serve(make(chan struct{}))
	if err := h.do(func() error { return k.furnish(h) }); err != nil {
		close(h.tasks)
		return nil, err
	}
	k.running[h.Name] = h
	k.mu.Lock()
	defer k.mu.Unlock()
	k.hostOf[h.namespace] = h.Name
	return h, nil
}

// furnish makes the calling thread the host's.
func (k *keeper) furnish(h *host) (err error) {
	if err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC); err != nil {
		return fmt.Errorf("making its namespaces: %w; see the sysctls user.max_*_namespaces", err)
	}
	if h.namespace, err = ownNamespace(); err != nil {
		return err
	}
	if h.network, err = k.bridge.newNetwork(h.Address); err != nil {
		return fmt.Errorf("making %s: %w", core.HostInterface, err)
	}
	h.marks = namespacesOf("thread-self")
	return errors.Join(
		k.mountOwn(h.Name),
		unix.Sethostname([]byte(h.Name)),
		// The thread keeps its capabilities, and its children get none.
		unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0))
}

func ownNamespace() (ib.Namespace, error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(socket)
	namespace := server.NamespaceOf(socket)
	if namespace == 0 {
		return 0, errors.New("a cluster needs Linux 5.14 or later, which says what namespace a socket is in")
	}
	return namespace, nil
}

// crash unplugs the host before it kills its processes, so that no peer hears a goodbye.
// Their sockets go with the namespace: the host's next life has another.
func (k *keeper) crash(h *host) error {
	err := h.network.plug(false)
	killAll(h.marks)
	delete(k.running, h.Name)
	close(h.tasks)
	h.network.close()
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.hostOf, h.namespace)
	return err
}
