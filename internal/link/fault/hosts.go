package fault

import (
	"errors"
	"fmt"
	"slices"
	"strings"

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

func (p *parser) parseHost(into *string, s string) error {
	switch hosts := p.names.Hosts; {
	case len(hosts) == 0:
		return errors.New(`only the daemon of "rxed cluster" has hosts`)
	case !slices.Contains(hosts, s):
		return fmt.Errorf("unknown host %q; the cluster has %s to %s", s, hosts[0], hosts[len(hosts)-1])
	}
	*into = s
	return nil
}

// parseHosts reads HOST[+HOST]...
func (p *parser) parseHosts(into *[]string, s string) error {
	*into = strings.Split(s, "+")
	for i, name := range *into {
		if err := p.parseHost(&(*into)[i], name); err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) parseVictims(s string) error { return p.parseHosts(&p.sides[0], s) }

func (p *parser) parseSides(a, b string) error {
	for i, side := range []string{a, b} {
		if err := p.parseHosts(&p.sides[i], side); err != nil {
			return err
		}
	}
	for _, host := range p.sides[0] {
		if slices.Contains(p.sides[1], host) {
			return fmt.Errorf("%s is on both sides", host)
		}
	}
	return nil
}

func (p *parser) parseFrom(s string) error {
	err := p.parseHost(&p.from, s)
	if err == nil && p.CutsHosts() && !slices.Contains(slices.Concat(p.sides[:]...), s) {
		return fmt.Errorf("%s is on neither side of the partition", s)
	}
	return err
}
