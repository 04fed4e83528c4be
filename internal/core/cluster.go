package core

import (
	"net/netip"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/fault"
)

// HostInterface is the network interface of each host of a cluster.
const HostInterface = "eth0"

// Cluster makes one core serve several hosts, whose devices are all on the local link.
type Cluster struct {
	Hosts []ClusterHost
	// Changed is told what fault rules now do to the hosts, and carries that out beyond RDMA.
	Changed func(fault.Outage)
	// Evict must make the clients of a host exit before it returns.
	Evict func(host string)
}

// ClusterHost is one host of a cluster.
type ClusterHost struct {
	Name    string
	Address netip.Addr
}

func (c Cluster) names() (names []string) {
	for _, h := range c.Hosts {
		names = append(names, h.Name)
	}
	return names
}

func (c Cluster) addresses() map[string]netip.Addr {
	addresses := map[string]netip.Addr{}
	for _, h := range c.Hosts {
		addresses[h.Name] = h.Address
	}
	return addresses
}

// machines returns one for each host, or else the daemon's own.
func (c Cluster) machines(own Machine) (all []Machine) {
	for _, h := range c.Hosts {
		all = append(all, Machine{
			Name: h.Name, Addresses: []link.GID{{Addr: h.Address, Interface: HostInterface}}, host: h.Name,
		})
	}
	if all == nil {
		return []Machine{own}
	}
	return all
}

// HostsChanged sees to it that a host which starts again sends nothing that its earlier life had left unsaid.
func (s faultSystem) HostsChanged(now fault.Outage) {
	for _, h := range s.cluster.Hosts {
		if s.outage.Crashes(h.Name) && !now.Crashes(h.Name) {
			s.cluster.Evict(h.Name)
			for _, d := range s.DevicesOn(h.Name) {
				s.cm.ForgetConnections(d)
			}
		}
	}
	s.outage = now
	s.cluster.Changed(now)
}

// checkNamespace notes a client that is not where its environment supposes. An embedder's run has no namespace.
func (c *Client) checkNamespace(namespace ib.Namespace) {
	owner := c.Owner()
	switch inCluster := c.core.cluster.Hosts != nil; {
	case inCluster && owner.Host == "":
		c.Note(ib.Because("%s is in the network namespace of none of the cluster's hosts, and so has no device",
			owner.Command).Hint(`Start it with "rxed on HOST".`).WithID(ib.IDOtherNamespace))
	case !inCluster && owner.Run != nil && owner.Run.Namespace != 0 && owner.Run.Namespace != namespace:
		c.Note(ib.Because("%s has the RXED_ variables of a run in another network namespace, so it uses that run's "+
			"devices, and its traffic crosses no network", owner.Command).
			Hint(`For several hosts, use "rxed cluster", or keep the launcher from forwarding the variables.`).
			WithID(ib.IDOtherNamespace))
	}
}
