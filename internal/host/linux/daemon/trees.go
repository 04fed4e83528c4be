package daemon

import (
	"cmp"
	"strings"
	"sync"

	"github.com/rxed-project/rxed/internal/attach/sysfs"
)

// hostTrees holds the sysfs trees of each host. Outside a cluster there is one host, with no name.
type hostTrees struct {
	hosts []string
	all   map[string]*sysfs.Trees
	// writing makes the hosts add their views in one order, so that a view has one name on all.
	writing *sync.Mutex
}

// TreesFolder returns the folder of a host's sysfs trees, for the daemon of a socket.
func TreesFolder(socket, host string) string {
	return strings.TrimSuffix(strings.TrimSuffix(socket, ".sock")+".sysfs."+host, ".")
}

func (d *Daemon) newTrees() hostTrees {
	t := hostTrees{all: map[string]*sysfs.Trees{}, writing: new(sync.Mutex)}
	for _, h := range d.cluster().Hosts {
		t.hosts = append(t.hosts, h.Name)
	}
	if t.hosts == nil {
		t.hosts = []string{""}
	}
	for _, host := range t.hosts {
		t.all[host] = sysfs.New(TreesFolder(d.socket.path, host), d.core.DevicesOn(host))
	}
	return t
}

// of returns nil for a process that is on no host of the cluster.
func (t hostTrees) of(host string) *sysfs.Trees { return t.all[host] }

// view is [sysfs.Trees.View] on every host. The root is the first's, where each host has its own mounted.
func (t hostTrees) view(only []string) (write func() (root string, err error)) {
	var writes []func() (string, error)
	for _, host := range t.hosts {
		writes = append(writes, t.all[host].View(only))
	}
	return func() (string, error) {
		t.writing.Lock()
		defer t.writing.Unlock()
		roots, failures := make([]string, len(writes)), make([]error, len(writes))
		var writers sync.WaitGroup
		for i, write := range writes {
			writers.Go(func() { roots[i], failures[i] = write() })
		}
		writers.Wait()
		return roots[0], cmp.Or(failures...)
	}
}

func (t hostTrees) syncCounters(host string, done func()) {
	if trees := t.of(host); trees != nil {
		trees.SyncCounters(done)
		return
	}
	done()
}

func (t hostTrees) syncAllCounters(done func()) {
	var writers sync.WaitGroup
	for _, trees := range t.all {
		writers.Add(1)
		trees.SyncCounters(writers.Done)
	}
	go func() {
		writers.Wait()
		done()
	}()
}

func (t hostTrees) close() {
	for _, trees := range t.all {
		trees.Close()
	}
}
