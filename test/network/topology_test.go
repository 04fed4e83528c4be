// Package network_test runs daemons against each other, and against the kernel, over UDP and TAP.
package network_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// family is an IP version, as the index of its GID.
type family int

const (
	ipv6 family = iota
	ipv4
)

func (f family) String() string { return [...]string{"IPv6", "IPv4"}[f] }
func (f family) gid() string    { return fmt.Sprint(int(f)) }

// addresses are those of station n on the test network.
func addresses(n int) [2]string {
	return [...]string{ipv6: fmt.Sprint("fd00:9::", n), ipv4: fmt.Sprint("10.9.0.", n)}
}

func prefixes(n int) []string {
	return []string{addresses(n)[ipv4] + "/24", addresses(n)[ipv6] + "/64"}
}

// machine is a host with one device on the test network.
type machine struct {
	*harness.Host
	*harness.Daemon
	device string
	// tcp is the host's address, and rdma the device's.
	tcp  string
	rdma [2]string
}

// addTAP makes a TAP interface for the host's user, as an administrator would, and plugs it into the bridge.
func addTAP(h *harness.Host, name string, mtu int) {
	h.NeedTAP()
	h.IP(fmt.Sprint("tuntap add ", name, " mode tap user ", harness.UID()),
		fmt.Sprintf("link set %s mtu %d master br0 up", name, mtu))
}

func addBridge(h *harness.Host, n int) {
	h.IP(fmt.Sprintf("link add br0 address 02:00:00:00:09:%02x type bridge", n), "link set br0 up")
	h.AddAddresses("br0", prefixes(n)...)
}

// serve starts a device on a host that has the addresses of station n. For TAP the host needs tap0.
func serve(h *harness.Host, model, link string, n int) machine {
	m := machine{Host: h, device: harness.DeviceOf(model).Name, tcp: addresses(n)[ipv4]}
	if link == "tap" {
		link, n = "tap:tap0", 100+n
	}
	m.rdma = addresses(n)
	m.Daemon = h.Serve("--device", model+",link="+link+",addr="+strings.Join(prefixes(n), ",addr="))
	return m
}

// twoMachines joins two network namespaces by veth, named eth0.
func twoMachines(t *testing.T, linkA, linkB string, mtu int) (a, b machine) {
	return twoMachinesWith(t, "rxe", linkA, linkB, mtu)
}

func twoMachinesWith(t *testing.T, model, linkA, linkB string, mtu int) (a, b machine) {
	hosts := []*harness.Host{harness.NewIsolated(t), harness.NewIsolated(t)}
	harness.Join(hosts[0], hosts[1], "eth0", mtu)
	var machines [2]machine
	for i, link := range []string{linkA, linkB} {
		h := hosts[i]
		if link == "tap" {
			addBridge(h, i+1)
			h.IP("link set eth0 master br0")
			addTAP(h, "tap0", mtu)
		} else {
			h.AddAddresses("eth0", prefixes(i+1)...)
		}
		machines[i] = serve(h, model, link, i+1)
	}
	return machines[0], machines[1]
}

// onLoopback needs no privilege.
func onLoopback(t *testing.T, keys ...string) machine {
	harness.NeedRoCEPort(t)
	addr := fmt.Sprintf("127.%d.%d.%d", 1+rand.N(250), rand.N(255), 1+rand.N(250))
	h := harness.New(t)
	spec := strings.Join(append([]string{"rxe,link=udp,addr=" + addr}, keys...), ",")
	return machine{h, h.Serve("--device", spec), "rxe0", "127.0.0.1", [2]string{ipv4: addr}}
}

func pair(server, client machine, argv ...string) harness.Pair {
	return harness.PairBetween(server.Host, client.Host, server.tcp, argv...)
}

func verifier(server, client machine, f family, options ...string) harness.Pair {
	return harness.VerifierBetween(server.Host, client.Host, server.tcp,
		slices.Concat([]string{"-g", f.gid()}, options)...)
}

func rping(server, client machine, f family) harness.Pair {
	const port = 7174
	options := []string{"-a", server.rdma[f], "-C", "10", "-S", "9000", "-V"}
	return harness.Pair{
		Server: server.Run("rping", "-s").Args(options...),
		Client: client.Run("rping", "-c").Args(options...),
		Ready:  server.Listening(port),
	}
}
