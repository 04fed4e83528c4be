package verbstest

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs"
)

// maxHosts is as many devices as an emulator can have.
const maxHosts = 32

// Host is a machine on a fabric. It sees only its own device, and has its own port numbers in rdma_cm.
type Host struct {
	// Host is the source of its device. Give a pointer to it to the Config of package cm or rdmanet.
	verbs.Host
	// Addr is 192.0.2.1 for the first host, and so on.
	Addr netip.Addr
	// Device is the name of its device, as fault rules take it.
	Device string
}

// NewHosts is [Config.NewHosts] with no options.
func NewHosts(tb testing.TB, n int) (*Fabric, []*Host) {
	tb.Helper()
	return Config{}.NewHosts(tb, n)
}

// NewHosts starts a fabric of n hosts with one device each. They take the specs in [Config.Devices] in turn, or
// else "rxe". Leave the address out of those.
func (c Config) NewHosts(tb testing.TB, n int) (*Fabric, []*Host) {
	tb.Helper()
	if n < 1 || n > maxHosts {
		tb.Fatalf("verbstest: a fabric has 1 to %d hosts, not %d", maxHosts, n)
	}
	specs := c.Devices
	if len(specs) == 0 {
		specs = []string{"rxe"}
	}
	hosts := make([]*Host, n)
	c.Devices = make([]string, n)
	for i := range hosts {
		hosts[i] = &Host{Addr: netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)})}
		c.Devices[i] = fmt.Sprintf("%s,addr=%v", specs[i%len(specs)], hosts[i].Addr)
	}
	f := c.NewFabric(tb)
	for i, device := range f.Status().Devices {
		hosts[i].Device = device.Name
		run := ib.Run{Token: fmt.Sprint("host", i+1), Strict: c.Strict, Only: []string{device.Name}}
		hosts[i].Host = f.beginRun(run)
	}
	return f, hosts
}

// Cut loses all packets between two hosts, until [Fabric.Heal]. As with any rule of [Fabric.Inject], the test
// fails if it ends with a cut that has met no packet.
func (f *Fabric) Cut(a, b *Host) {
	f.tb.Helper()
	f.needEmulator("cuts")
	if rule := partition(a, b); f.state.cuts[rule] == nil {
		f.state.cuts[rule] = f.Inject(rule)
	}
}

// Heal undoes [Fabric.Cut].
func (f *Fabric) Heal(a, b *Host) {
	f.tb.Helper()
	f.needEmulator("cuts")
	rule := partition(a, b)
	cut := f.state.cuts[rule]
	if cut == nil {
		f.tb.Fatalf("verbstest: the path between %v and %v is not cut", a.Addr, b.Addr)
	}
	cut.Remove()
	delete(f.state.cuts, rule)
}

// partition returns the same rule for either order of the hosts.
func partition(a, b *Host) string {
	if b.Addr.Less(a.Addr) {
		a, b = b, a
	}
	return fmt.Sprintf("partition=%v-%v", a.Addr, b.Addr)
}
