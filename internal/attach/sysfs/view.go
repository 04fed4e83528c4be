package sysfs

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
)

const verbsClass = "sys/class/infiniband_verbs"

// noDeviceNumber keeps libibverbs from falling back on /dev/char, where it
// would wait five seconds or find a real device.
const noDeviceNumber = "0:0"

// View is the folder that stands for "/" to the processes that see certain devices.
type View struct {
	root string
	// only is sorted, and empty for all devices.
	only []string
	// nodes names the node of each device that the folder shows. It is nil until the folder is written.
	nodes atomic.Pointer[map[*device.Device]string]
	// written is guarded by the lock of the disk.
	written files
}

// Shows reports whether a device of the name belongs in the view.
func (v *View) Shows(name string) bool { return len(v.only) == 0 || slices.Contains(v.only, name) }

// Node returns the name of a device's file in /dev/infiniband, or "" if the folder does not show the device.
func (v *View) Node(d *device.Device) string { return (*v.nodes.Load())[d] }

// write makes the folder show its share of the devices.
func (v *View) write(all []*folder, scratch string) error {
	visible := slices.DeleteFunc(slices.Clone(all), func(f *folder) bool { return !v.Shows(f.device.Name) })
	nodes, err := v.nameNodes(visible)
	if err != nil {
		return err
	}
	next := files{
		"sys/class/infiniband/":                    "",
		verbsClass + "/abi_version":                strconv.Itoa(abi.Version),
		"sys/class/misc/rdma_cm/abi_version":       strconv.Itoa(abi.CMVersion),
		"sys/class/misc/rdma_cm/dev":               noDeviceNumber,
		"sys/module/ib_core/initstate":             "live",
		"sys/module/ib_core/parameters/netns_mode": "Y",
		"dev/infiniband/rdma_cm":                   linkTo(os.DevNull),
		// The shim reads this in place of a GID's interface that the process does not have.
		"loopback": "lo",
	}
	for _, f := range visible {
		if err := f.build(); err != nil {
			return err
		}
		next.addDevice(f, nodes[f.device])
	}
	next.addInterfaces(visible)
	v.written.prune(v.root, next)
	if err := v.written.update(v.root, scratch, next); err != nil {
		return err
	}
	v.nodes.Store(&nodes)
	return nil
}

// addLink adds to a view a link to a path beside the views.
func (set files) addLink(name, target string) {
	set[name] = linkTo(strings.Repeat("../", strings.Count(name, "/")+1) + target)
}

func (set files) addDevice(f *folder, node string) {
	set.addLink("sys/class/infiniband/"+f.device.Name, f.classPath())
	set.addLink(verbsClass+"/"+node+"/device", f.classPath()+"/device")
	version := strconv.Itoa(f.device.Model.Profile().ABIVersion)
	set.add(verbsClass+"/"+node, files{"ibdev": f.device.Name, "dev": noDeviceNumber, "abi_version": version})
	// UCX skips a node that is not an accessible character device. Opening one never gets this far.
	set["dev/infiniband/"+node] = linkTo(os.DevNull)
	if f.onPCI {
		set.addLink("sys/bus/pci/devices/"+filepath.Base(f.parent), f.parent)
	}
}

// addInterfaces leads from each network interface to the devices that have its addresses. Only
// a card that has an interface to itself can be that interface's device.
func (set files) addInterfaces(visible []*folder) {
	users := map[string][]*folder{}
	for _, f := range visible {
		for _, name := range f.interfaces {
			users[name] = append(users[name], f)
		}
	}
	for name, folders := range users {
		path := "sys/class/net/" + name + "/device"
		if len(folders) == 1 && folders[0].onPCI {
			set.addLink(path, folders[0].parent)
			continue
		}
		for _, f := range folders {
			set.addLink(path+"/infiniband/"+f.device.Name, f.classPath())
		}
	}
}

// nameNodes lets each device keep its node, and gives a new one the lowest that is free.
func (v *View) nameNodes(visible []*folder) (map[*device.Device]string, error) {
	nodes := map[*device.Device]string{}
	before := v.nodes.Load()
	if before == nil {
		names, err := makeNodeFolders(filepath.Join(v.root, verbsClass), len(visible))
		for i, name := range names {
			nodes[visible[i].device] = name
		}
		return nodes, err
	}
	taken := slices.Collect(maps.Values(*before))
	for _, f := range visible {
		name := (*before)[f.device]
		for i := 0; name == ""; i++ {
			if !slices.Contains(taken, nodeName(i)) {
				name = nodeName(i)
			}
		}
		nodes[f.device], taken = name, append(taken, name)
	}
	return nodes, nil
}

func nodeName(number int) string { return "uverbs" + strconv.Itoa(number) }

// makeNodeFolders makes uverbs0 and so on, and returns their names in the order in which
// the file system lists them: that is the order of libibverbs' device list, where it has no netlink.
func makeNodeFolders(class string, count int) ([]string, error) {
	if err := os.MkdirAll(class, folderMode); err != nil {
		return nil, err
	}
	for i := range count {
		if err := os.Mkdir(filepath.Join(class, nodeName(i)), folderMode); err != nil {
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
