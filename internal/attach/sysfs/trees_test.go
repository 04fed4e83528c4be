package sysfs

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/link"
)

type model struct {
	device.Model
	profile device.Profile
}

func (m *model) Profile() *device.Profile { return &m.profile }

func (*model) Counters(c *link.Counters) []device.Counter {
	return []device.Counter{
		{Path: "hw_counters/sent_pkts", Value: c.Sent.Packets},
		{Path: "hw_counters/rcvd_pkts", Value: c.Received.Packets},
	}
}

func newTrees(t testing.TB) (*Trees, []*device.Device) {
	var devices []*device.Device
	add := func(name string, p device.Profile) {
		port := link.NewPort(name, []link.GID{
			{Addr: netip.IPv6Loopback(), Interface: "lo"}, {Addr: netip.MustParseAddr("127.0.0.1"), Interface: "lo"},
		}, 5)
		devices = append(devices, &device.Device{
			Name: name, Model: &model{profile: p}, Ports: []*link.Port{port}, GUID: [8]byte{2, 7: byte(len(devices))},
		})
	}
	add("rxe0", device.Profile{ABIVersion: 2})
	add("mlx4_0", device.Profile{
		ABIVersion: 4, Firmware: 2<<32 | 42<<16 | 5000,
		PCI: &device.PCI{Vendor: 0x15b3, Device: 0x1007, Class: 0x028000, Driver: "mlx4_core"},
	})
	add("erdma_0", device.Profile{
		ABIVersion: 1, RNIC: true, PCI: &device.PCI{Vendor: 0x1ded, Device: 0x107f, Driver: "erdma"},
	})
	trees := New(filepath.Join(t.TempDir(), "sysfs"), devices)
	t.Cleanup(trees.Close)
	return trees, devices
}

func view(t testing.TB, trees *Trees, only ...string) string {
	t.Helper()
	root, err := trees.View(only)()
	if err != nil {
		t.Fatal(err)
	}
	return root
}

// expect checks files below /sys/class/infiniband. An empty content means no such file.
func expect(t *testing.T, root string, want map[string]string) {
	t.Helper()
	for name, content := range want {
		got, err := os.ReadFile(root + "/sys/class/infiniband/" + name)
		if content == "" && os.IsNotExist(err) {
			continue
		}
		if string(got) != content+"\n" {
			t.Errorf("%s holds %q (%v), want %q", name, got, err, content)
		}
	}
}

func TestContents(t *testing.T) {
	trees, _ := newTrees(t)
	root := view(t, trees)
	expect(t, root, map[string]string{
		"rxe0/node_type":                 "1: CA",
		"rxe0/parent":                    "lo",
		"rxe0/device/net/lo/dev_port":    "0",
		"rxe0/ports/1/gids/1":            "0000:0000:0000:0000:0000:ffff:7f00:0001",
		"rxe0/ports/1/gids/31":           "0000:0000:0000:0000:0000:0000:0000:0000",
		"rxe0/ports/1/gid_attrs/types/1": "RoCE v2",
		"rxe0/ports/1/gid_attrs/ndevs/1": "lo",
		"rxe0/ports/1/gid_attrs/ndevs/2": "",
		"mlx4_0/node_guid":               "0200:0000:0000:0001",
		"mlx4_0/fw_ver":                  "2.42.5000",
		"mlx4_0/device/modalias":         "pci:v000015B3d00001007sv00000000sd00000000bc02sc80i00",
		"mlx4_0/device/net/lo/dev_port":  "0",
		"erdma_0/node_type":              "4: RNIC",
		"erdma_0/device/vendor":          "0x1ded",
	})
	driver, err := filepath.EvalSymlinks(root + "/sys/class/infiniband/mlx4_0/device/driver")
	if filepath.Base(driver) != "mlx4_core" {
		t.Errorf("the driver is %q (%v)", driver, err)
	}
}

func TestViewsListDevicesInOrder(t *testing.T) {
	trees, _ := newTrees(t)
	for _, c := range []struct{ only, want []string }{
		{nil, []string{"rxe0", "mlx4_0", "erdma_0"}},
		{[]string{"erdma_0", "rxe0"}, []string{"rxe0", "erdma_0"}},
	} {
		root := view(t, trees, c.only...)
		dir, err := os.Open(filepath.Join(root, verbsClass))
		if err != nil {
			t.Fatal(err)
		}
		nodes, _ := dir.Readdirnames(0)
		dir.Close()
		var got []string
		for _, node := range nodes {
			if name, err := os.ReadFile(filepath.Join(root, verbsClass, node, "ibdev")); err == nil {
				got = append(got, strings.TrimSpace(string(name)))
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("the view of %v lists %v, want %v", c.only, got, c.want)
		}
		if again := view(t, trees, slices.Sorted(slices.Values(c.only))...); again != root {
			t.Errorf("the same devices have two views, %s and %s", root, again)
		}
	}
}

func TestChangesReachEveryView(t *testing.T) {
	trees, devices := newTrees(t)
	roots := []string{view(t, trees), view(t, trees, "rxe0")}
	before, _ := os.Stat(roots[0] + "/sys/class/infiniband/rxe0")

	port := devices[0].Ports[0]
	port.SetDown(link.Faulted, true)
	port.SetGIDs([]link.GID{{Addr: netip.MustParseAddr("10.0.0.1"), Interface: "tap0"}})
	port.Counters.Sent.Packets = 7
	<-syncCounters(trees)
	for _, root := range roots {
		expect(t, root, map[string]string{
			"rxe0/ports/1/state":                 "1: DOWN",
			"rxe0/ports/1/gids/0":                "0000:0000:0000:0000:0000:ffff:0a00:0001",
			"rxe0/ports/1/gid_attrs/ndevs/0":     "tap0",
			"rxe0/ports/1/gid_attrs/ndevs/1":     "",
			"rxe0/ports/1/hw_counters/sent_pkts": "7",
			"rxe0/ports/1/hw_counters/rcvd_pkts": "0",
		})
	}
	if after, _ := os.Stat(roots[0] + "/sys/class/infiniband/rxe0"); !after.ModTime().Equal(before.ModTime()) {
		t.Error("the device's folder has a new modification time")
	}
}

func syncCounters(trees *Trees) <-chan struct{} {
	done := make(chan struct{})
	trees.SyncCounters(func() { close(done) })
	return done
}

func TestStuckFileSystemDoesNotHoldTheLoop(t *testing.T) {
	trees, devices := newTrees(t)
	root := view(t, trees)
	port := devices[0].Ports[0]

	trees.disk.Lock()
	for i := range 1001 { // If each waited, the test would take minutes.
		port.SetDown(link.Faulted, i%2 == 0)
	}
	port.Counters.Sent.Packets = 7
	synced, write := syncCounters(trees), trees.View([]string{"rxe0"})
	trees.disk.Unlock()

	<-synced
	later, err := write()
	if err != nil {
		t.Fatal(err)
	}
	for _, root := range []string{root, later} {
		expect(t, root, map[string]string{"rxe0/ports/1/state": "1: DOWN", "rxe0/ports/1/hw_counters/sent_pkts": "7"})
	}
}

func BenchmarkFirstView(b *testing.B) {
	for b.Loop() {
		trees, _ := newTrees(b)
		view(b, trees)
		trees.Close()
	}
}

func TestDevicesComeAndGo(t *testing.T) {
	trees, devices := newTrees(t)
	all, some := view(t, trees), view(t, trees, "mlx4_0")
	nodes := trees.Named(filepath.Base(all))
	kept, freed := nodes.Node(devices[1]), nodes.Node(devices[0])
	again := *devices[0]
	again.GUID[7] = 9
	const card = "../net/lo/device/vendor"
	for _, step := range []struct {
		change func(*device.Device) func() error
		device *device.Device
		want   map[string]string
	}{
		{trees.Remove, devices[0], map[string]string{"rxe0/node_guid": "", card: ""}},
		{trees.Remove, devices[2], map[string]string{card: "0x15b3"}},
		{trees.Add, &again, map[string]string{
			"rxe0/node_guid": "0200:0000:0000:0009", card: "", "../net/lo/device/infiniband/rxe0/parent": "lo",
		}},
	} {
		if err := step.change(step.device)(); err != nil {
			t.Fatal(err)
		}
		expect(t, all, step.want)
		expect(t, some, map[string]string{"rxe0/node_guid": "", card: "0x15b3"})
	}
	left, _ := filepath.Glob(filepath.Join(all, verbsClass, "uverbs*"))
	if nodes.Node(devices[1]) != kept || nodes.Node(devices[0]) != "" || nodes.Node(&again) > freed || len(left) != 2 {
		t.Errorf("the nodes are %v, of which rxe0 has %q", left, nodes.Node(&again))
	}
}
