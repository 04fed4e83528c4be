package daemon

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link/fault"
	"github.com/rxed-project/rxed/internal/link/hostnet"
)

// Cluster is the hosts that a daemon serves. Only Await may wait.
type Cluster interface {
	Hosts() []core.ClusterHost
	// HostOf returns "" for a namespace that is no host's.
	HostOf(ib.Namespace) string
	// InterfaceIndex is the same on every host.
	InterfaceIndex(name string) uint32
	// Impose starts to carry an outage out, after the earlier ones.
	Impose(fault.Outage)
	// Await waits until all outages so far have been carried out.
	Await()
}

func (d *Daemon) cluster() core.Cluster {
	if d.config.Cluster == nil {
		return core.Cluster{}
	}
	return core.Cluster{
		Hosts: d.config.Cluster.Hosts(), Changed: d.config.Cluster.Impose,
		Evict: func(host string) { d.server.Evict(host) },
	}
}

func (d *Daemon) machine() core.Machine {
	if d.config.Cluster == nil {
		return thisMachine()
	}
	return core.Machine{InterfaceIndex: d.interfaceIndex}
}

func (d *Daemon) hostOf(namespace ib.Namespace) string {
	if d.config.Cluster == nil {
		return ""
	}
	return d.config.Cluster.HostOf(namespace)
}

func (d *Daemon) interfaceIndex(name string) uint32 {
	if d.config.Cluster == nil {
		return hostnet.Index(name)
	}
	return d.config.Cluster.InterfaceIndex(name)
}

func (d *Daemon) awaitCluster() {
	if d.config.Cluster != nil {
		d.config.Cluster.Await()
	}
}

// addHostLink is AddLink on a host of a cluster, whose address never changes.
func (s *netlinkSystem) addHostLink(asked device.SoftLink, done func(error)) {
	if asked.Interface != core.HostInterface {
		done(ib.Refuse(unix.ENODEV, "a host of a cluster can add devices on %s only", core.HostInterface))
		return
	}
	asked.Host = s.peer.Host
	hosts := s.config.Cluster.Hosts()
	addr := hosts[slices.IndexFunc(hosts, func(h core.ClusterHost) bool { return h.Name == asked.Host })].Address
	own := hostnet.Address{Prefix: netip.PrefixFrom(addr, addr.BitLen())}
	s.addLink(asked, &hostnet.Interface{Addresses: []hostnet.Address{own}}, done)
}
