// Package sysfs keeps, in an ordinary folder, the parts of /sys and /dev that
// RDMA software reads. The shim redirects those paths into it.
//
// Each device has one folder, and each set of visible devices has a view that
// links to them. Links are relative, so the whole can be mounted elsewhere.
package sysfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/link"
)

// portLimit is how long the event loop waits for a port's files, which a program may read as soon as it
// has the port's event. Once the file system has been that slow, the loop does not wait until it has caught up.
const portLimit = 100 * time.Millisecond

// Trees holds one daemon's views. Nothing is written until a view is asked for.
// Its methods run on the event loop, where they note what the files should hold. Other goroutines write them.
type Trees struct {
	dir     string
	folders []*folder
	// portsWritten closes once the latest change of a port is in the files.
	portsWritten chan struct{}

	// disk is held by whoever writes, and guards the rest.
	disk    sync.Mutex
	views   map[string]string // device names to root
	started bool
	closed  bool
}

// New returns the trees of the devices. It takes over dir, whatever that holds.
func New(dir string, devices []*device.Device) *Trees {
	t := &Trees{dir: dir, views: map[string]string{}, portsWritten: make(chan struct{})}
	close(t.portsWritten)
	for i, d := range devices {
		f := newFolder(dir, d, i)
		t.folders = append(t.folders, f)
		for _, port := range d.Ports {
			port.Watch(func(link.Change) { t.portChanged(f) })
		}
	}
	return t
}

func (t *Trees) portChanged(f *folder) {
	if f.fixed == nil {
		return
	}
	f.port.want(portFiles(f.device))
	before, written := t.portsWritten, make(chan struct{})
	t.portsWritten = written
	go t.refresh(func() { close(written) })
	select {
	case <-before:
	default:
		return
	}
	select {
	case <-written:
	case <-time.After(portLimit):
	}
}

// SyncCounters brings the counter files up to date, and then calls done from another goroutine.
func (t *Trees) SyncCounters(done func()) {
	for _, f := range t.folders {
		if f.fixed != nil {
			f.counters.want(counterFiles(f.device))
		}
	}
	go t.refresh(done)
}

func (t *Trees) refresh(done func()) {
	defer done()
	t.disk.Lock()
	defer t.disk.Unlock()
	for _, f := range t.folders {
		f.refresh()
	}
}

// View plans the folder that stands for "/" to a process that sees the named devices, or all if there are no names.
// The function that it returns writes the folder, and must be called off the event loop.
func (t *Trees) View(only []string) (write func() (root string, err error)) {
	var visible []*folder
	var all []string
	for _, f := range t.folders {
		all = append(all, f.device.Name)
		if len(only) == 0 || slices.Contains(only, f.device.Name) {
			f.plan()
			visible = append(visible, f)
		}
	}
	return func() (string, error) {
		for _, name := range only {
			if !slices.Contains(all, name) {
				return "", fmt.Errorf("there is no device %q; the daemon has %s", name, strings.Join(all, ", "))
			}
		}
		return t.writeView(visible)
	}
}

func (t *Trees) writeView(visible []*folder) (root string, err error) {
	t.disk.Lock()
	defer t.disk.Unlock()
	if t.closed {
		return "", errors.New("the daemon is shutting down")
	}
	key := ""
	for _, f := range visible {
		key += f.device.Name + "/"
	}
	if root, ok := t.views[key]; ok {
		return root, nil
	}
	root = filepath.Join(t.dir, "view"+strconv.Itoa(len(t.views)))
	if err := t.build(root, visible); err != nil {
		return "", fmt.Errorf("writing the sysfs tree: %w", errors.Join(err, os.RemoveAll(root)))
	}
	t.views[key] = root
	return root, nil
}

func (t *Trees) build(root string, visible []*folder) error {
	if !t.started {
		if err := os.RemoveAll(t.dir); err != nil {
			return err
		}
		t.started = true
	}
	nodes, err := makeNodeFolders(filepath.Join(root, verbsClass), len(visible))
	if err != nil {
		return err
	}
	view := files{
		"sys/class/infiniband/":              "",
		verbsClass + "/abi_version":          "6",
		"sys/class/misc/rdma_cm/abi_version": "4",
		"sys/class/misc/rdma_cm/dev":         noDeviceNumber,
		"dev/infiniband/rdma_cm":             linkTo(os.DevNull),
		// The shim reads this in place of a GID's interface that the process does not have.
		"loopback": "lo",
	}
	for i, f := range visible {
		if err := f.build(); err != nil {
			return err
		}
		node, target := verbsClass+"/"+nodes[i], "../../../../"+f.classPath()
		view["sys/class/infiniband/"+f.device.Name] = linkTo(target)
		view[node+"/ibdev"] = f.device.Name
		view[node+"/dev"] = noDeviceNumber
		view[node+"/abi_version"] = strconv.Itoa(f.device.Model.Profile().ABIVersion)
		view[node+"/device"] = linkTo("../" + target + "/device")
		// UCX skips a node that is not an accessible character device. Opening one never gets this far.
		view["dev/infiniband/"+nodes[i]] = linkTo(os.DevNull)
	}
	return view.create(root)
}

const verbsClass = "sys/class/infiniband_verbs"

// noDeviceNumber keeps libibverbs from falling back on /dev/char, where it
// would wait five seconds or find a real device.
const noDeviceNumber = "0:0"

// makeNodeFolders makes uverbs0 and so on, and returns their names in the order
// in which the file system lists them: that is the order of libibverbs' device list.
func makeNodeFolders(class string, count int) ([]string, error) {
	if err := os.MkdirAll(class, folderMode); err != nil {
		return nil, err
	}
	for i := range count {
		if err := os.Mkdir(filepath.Join(class, "uverbs"+strconv.Itoa(i)), folderMode); err != nil {
			return nil, err
		}
	}
	dir, err := os.Open(class)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(0)
}

// Close removes the trees.
func (t *Trees) Close() {
	t.disk.Lock()
	defer t.disk.Unlock()
	t.closed = true
	for _, f := range t.folders {
		f.built = false
	}
	_ = os.RemoveAll(t.dir) // What stays is removed by the next daemon.
}
