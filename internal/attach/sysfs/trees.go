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
	"sync"
	"sync/atomic"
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
	dir string
	// folders and views are replaced, never changed. Only the loop replaces folders, and only a writer views.
	folders atomic.Pointer[[]*folder]
	views   atomic.Pointer[[]*View]
	// nextPCI is where the search for a free PCI address goes on.
	nextPCI int
	// portsWritten closes once the latest change of a port is in the files.
	portsWritten chan struct{}

	// disk is held by whoever writes, and guards the rest.
	disk sync.Mutex
	// present holds the folders that may be on the disk.
	present []*folder
	started bool
	closed  bool
}

// New returns the trees of the devices. It takes over dir, whatever that holds.
func New(dir string, devices []*device.Device) *Trees {
	t := &Trees{dir: dir, portsWritten: make(chan struct{})}
	close(t.portsWritten)
	var folders []*folder
	for _, d := range devices {
		folders = append(folders, t.newFolder(d))
	}
	t.folders.Store(&folders)
	t.views.Store(new([]*View))
	return t
}

func (t *Trees) newFolder(d *device.Device) *folder {
	f := &folder{top: t.dir, device: d, parent: "devices/virtual", onPCI: d.Model.Profile().PCI != nil}
	if f.onPCI {
		f.parent, t.nextPCI = freePCIPath(t.nextPCI)
	}
	for _, port := range d.Ports {
		port.Watch(func(link.Change) { t.portChanged(f) })
	}
	return f
}

// Add plans a device's files in all views that show it. The function that it returns
// writes them, and must be called off the event loop.
func (t *Trees) Add(d *device.Device) (write func() error) {
	f := t.newFolder(d)
	f.plan()
	t.folders.Store(new(append(slices.Clone(*t.folders.Load()), f)))
	return t.rewrite
}

// Remove is the opposite of [Trees.Add].
func (t *Trees) Remove(d *device.Device) (write func() error) {
	kept := slices.DeleteFunc(slices.Clone(*t.folders.Load()), func(f *folder) bool { return f.device == d })
	t.folders.Store(&kept)
	return t.rewrite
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
	for _, f := range *t.folders.Load() {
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
	for _, f := range t.present {
		f.refresh()
	}
}

// View plans the folder that stands for "/" to a process that sees the named devices, or all if there are no names.
// The function that it returns writes the folder, and must be called off the event loop.
func (t *Trees) View(only []string) (write func() (root string, err error)) {
	wanted := &View{only: slices.Compact(slices.Sorted(slices.Values(only))), written: files{}}
	for _, f := range *t.folders.Load() {
		if wanted.Shows(f.device.Name) {
			f.plan()
		}
	}
	return func() (string, error) { return t.addView(wanted) }
}

// Named returns the view whose folder has a name, or nil.
func (t *Trees) Named(name string) *View {
	for _, v := range *t.views.Load() {
		if filepath.Base(v.root) == name {
			return v
		}
	}
	return nil
}

// addView writes a view, unless there is one like it.
func (t *Trees) addView(wanted *View) (root string, err error) {
	t.disk.Lock()
	defer t.disk.Unlock()
	if err := t.prepareDisk(); err != nil {
		return "", err
	}
	views := *t.views.Load()
	for _, v := range views {
		if slices.Equal(v.only, wanted.only) {
			return v.root, nil
		}
	}
	wanted.root = filepath.Join(t.dir, "view"+strconv.Itoa(len(views)))
	if err := t.write(wanted); err != nil {
		return "", errors.Join(err, os.RemoveAll(wanted.root))
	}
	t.views.Store(new(append(slices.Clone(views), wanted)))
	return wanted.root, nil
}

// rewrite brings the views up to date with the list of devices.
func (t *Trees) rewrite() error {
	t.disk.Lock()
	defer t.disk.Unlock()
	if err := t.prepareDisk(); err != nil {
		return err
	}
	var failures []error
	for _, v := range *t.views.Load() {
		failures = append(failures, t.write(v))
	}
	return errors.Join(failures...)
}

// prepareDisk removes what an earlier daemon has left, and the folders of devices that have gone.
func (t *Trees) prepareDisk() error {
	if t.closed {
		return errors.New("the daemon is shutting down")
	}
	var stale []string
	if !t.started {
		stale = append(stale, t.dir)
	}
	wanted := *t.folders.Load()
	for _, f := range t.present {
		if !slices.Contains(wanted, f) {
			stale = append(stale, filepath.Join(t.dir, f.ownPath()))
		}
	}
	for _, path := range stale {
		if err := os.RemoveAll(path); err != nil {
			return fmt.Errorf("clearing the sysfs tree: %w", err)
		}
	}
	t.started, t.present = true, wanted
	return nil
}

func (t *Trees) write(v *View) error {
	if err := v.write(t.present, filepath.Join(t.dir, "scratch")); err != nil {
		return fmt.Errorf("writing the sysfs tree: %w", err)
	}
	return nil
}

// Close removes the trees.
func (t *Trees) Close() {
	t.disk.Lock()
	defer t.disk.Unlock()
	t.closed, t.present = true, nil
	_ = os.RemoveAll(t.dir) // What stays is removed by the next daemon.
}
