package cluster

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/rxed-project/rxed/internal/attach"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/host/linux/daemon"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link/fault"
)

// keeper is the cluster from inside. It implements [daemon.Cluster].
type keeper struct {
	orders
	hosts    []core.ClusterHost
	complain func(error)
	bridge   *bridge
	children *children
	// workingFolder is where the keeper started, which its user may be unable to reach by name.
	workingFolder string

	// power is held to change hosts, and shared to start a process on one. It guards running and outage.
	power sync.RWMutex
	// running lacks the hosts that have crashed.
	running map[string]*host
	outage  fault.Outage

	// mu guards what the daemon's loop uses, and is never held for long.
	mu     sync.Mutex
	hostOf map[ib.Namespace]string
	// imposed closes once the latest outage has been carried out.
	imposed chan struct{}
}

// Keep is the keeper's main function. It tells complain of what fails after the start.
func Keep(complain func(error)) error {
	if os.Getpid() != 1 {
		return errors.New(`this command is only for "rxed cluster"`)
	}
	attach.CatchSignals() // They are for the commands in our process group.
	k := &keeper{
		complain: complain, running: map[string]*host{}, hostOf: map[ib.Namespace]string{},
		imposed: make(chan struct{}),
	}
	close(k.imposed)
	if err := json.NewDecoder(os.Stdin).Decode(&k.orders); err != nil {
		return err
	}
	var ready readiness
	if err := k.start(); err != nil {
		ready.Error = err.Error()
	}
	if err := json.NewEncoder(os.Stdout).Encode(ready); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

func (k *keeper) start() error {
	for n := range k.Config.Hosts {
		k.hosts = append(k.hosts, hostNumber(n+1))
	}
	k.workingFolder, _ = os.Getwd() // If it has no name, neither has that of a command.
	if err := k.mountShared(); err != nil {
		return err
	}
	d, err := daemon.Start(daemon.Config{
		Socket: filepath.Join(k.Folder, daemonSocket), Devices: k.Devices, AllowUsers: k.AllowUsers, Seed: k.Seed,
		Memory: k.Memory, Exclusive: true, Cluster: k,
	})
	if err != nil {
		return err
	}
	tree, err := d.View(k.Only)
	if err != nil {
		return err
	}
	if err := attach.GraftSysfs(tree); err != nil {
		return err
	}
	if k.bridge, err = newBridge(); err != nil {
		return err
	}
	k.children = adoptChildren()
	if err := k.carryOut(fault.Outage{}); err != nil {
		return err
	}
	return k.listen()
}

func (k *keeper) Hosts() []core.ClusterHost { return k.hosts }

func (k *keeper) HostOf(namespace ib.Namespace) string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.hostOf[namespace]
}

func (*keeper) InterfaceIndex(name string) uint32 {
	return map[string]uint32{core.LoopbackInterface: 1, core.HostInterface: interfaceIndex}[name]
}

func (k *keeper) Impose(outage fault.Outage) {
	k.mu.Lock()
	defer k.mu.Unlock()
	earlier, imposed := k.imposed, make(chan struct{})
	k.imposed = imposed
	go func() {
		defer close(imposed)
		<-earlier
		if err := k.carryOut(outage); err != nil {
			k.complain(err)
		}
	}()
}

func (k *keeper) Await() {
	k.mu.Lock()
	imposed := k.imposed
	k.mu.Unlock()
	<-imposed
}

// carryOut crashes, starts, cuts and heals hosts until they are as an outage says.
func (k *keeper) carryOut(outage fault.Outage) error {
	k.power.Lock()
	defer k.power.Unlock()
	k.outage = outage
	var failures []error
	for _, h := range k.hosts {
		if err := k.adjust(h); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", h.Name, err))
		}
	}
	return cmp.Or(failures...)
}

func (k *keeper) adjust(which core.ClusterHost) (err error) {
	h := k.running[which.Name]
	switch crashed := k.outage.Crashes(which.Name); {
	case crashed && h == nil:
		return nil
	case crashed:
		return k.crash(h)
	case h == nil:
		if h, err = k.boot(which); err != nil {
			return err
		}
	}
	for _, peer := range k.hosts {
		if err := h.network.reach(peer, !k.outage.Cuts(h.Name, peer.Name)); err != nil {
			return err
		}
	}
	return h.network.plug(!k.outage.Isolates(h.Name))
}
