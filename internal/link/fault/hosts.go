package fault

import (
	"slices"

	"github.com/rxed-project/rxed/internal/link"
)

// CutsHosts reports whether the rule stops all traffic, of any protocol, between some hosts of a cluster.
func (r *Rule) CutsHosts() bool { return r.sides[0] != nil }

func (r *Rule) cuts(from, to string) bool {
	first, second := r.sides[0], r.sides[1]
	switch {
	case from == to || r.from != "" && r.from != from:
		return false
	case r.Action != Partition:
		return slices.Contains(first, from) || slices.Contains(first, to)
	}
	return slices.Contains(first, from) && slices.Contains(second, to) ||
		slices.Contains(second, from) && slices.Contains(first, to)
}

// isOn is true of any port if no host is named.
func isOn(port *link.Port, host string) bool { return host == "" || port != nil && port.Host == host }

// Outage is what the rules do to a cluster's hosts at one time. It never changes, so any goroutine may read it.
type Outage struct{ rules []*Rule }

// Cuts reports whether nothing gets from one host to another.
func (o Outage) Cuts(from, to string) bool {
	return slices.ContainsFunc(o.rules, func(r *Rule) bool { return r.cuts(from, to) })
}

// Isolates reports whether a host is cut off from all others.
func (o Outage) Isolates(host string) bool { return o.has(Isolate, host) }

// Crashes reports whether a host is down.
func (o Outage) Crashes(host string) bool { return o.has(Crash, host) }

func (o Outage) has(action Action, host string) bool {
	return slices.ContainsFunc(o.rules, func(r *Rule) bool {
		return r.Action == action && slices.Contains(r.sides[0], host)
	})
}

// reconcileHosts tells the ports, and then the system, which hosts are parted.
func (in *Injector) reconcileHosts() {
	var now Outage
	for _, r := range in.watchers {
		if r.CutsHosts() {
			now.rules = append(now.rules, &r.Rule)
		}
	}
	if now.rules == nil && in.outage.rules == nil {
		return
	}
	var hosts []string
	for _, port := range in.fabric.Ports {
		if !slices.Contains(hosts, port.Host) {
			hosts = append(hosts, port.Host)
		}
	}
	for _, port := range in.fabric.Ports {
		heard := func(from string) bool { return !now.Cuts(from, port.Host) }
		port.Unheard = slices.DeleteFunc(slices.Clone(hosts), heard)
	}
	if !slices.Equal(now.rules, in.outage.rules) {
		in.outage = now
		in.system.HostsChanged(now)
	}
}
