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

	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/link"
)

// Trees holds one daemon's views. Nothing is written until a view is asked
// for. All methods run on the event loop.
type Trees struct {
	dir     string
	folders []*folder
	views   map[string]string // device names to root
	started bool
}

// New returns the trees of the devices. It takes over dir, whatever that holds.
func New(dir string, devices []*device.Device) *Trees {
	t := &Trees{dir: dir, views: map[string]string{}}
	for i, d := range devices {
		f := newFolder(dir, d, i)
		t.folders = append(t.folders, f)
		d.Port.Watch(func(link.Change) { f.refresh(&f.port, portFiles) })
	}
	return t
}

// View returns the folder that stands for "/" to a process that sees the named
// devices, or all if there are no names.
func (t *Trees) View(only []string) (root string, err error) {
	var visible []*folder
	var all, names []string
	for _, f := range t.folders {
		all = append(all, f.device.Name)
		if len(only) == 0 || slices.Contains(only, f.device.Name) {
			visible, names = append(visible, f), append(names, f.device.Name)
		}
	}
	for _, name := range only {
		if !slices.Contains(all, name) {
			return "", fmt.Errorf("there is no device %q; the daemon has %s", name, strings.Join(all, ", "))
		}
	}
	key := strings.Join(names, "/")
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

// SyncCounters brings the counter files up to date.
func (t *Trees) SyncCounters() {
	for _, f := range t.folders {
		f.refresh(&f.counters, counterFiles)
	}
}

// Close removes the trees.
func (t *Trees) Close() {
	for _, f := range t.folders {
		f.built = false
	}
	clear(t.views)
	_ = os.RemoveAll(t.dir) // What stays is removed by the next daemon.
}
