package core

import (
	"fmt"
	"slices"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/fault"
	"github.com/rxed-project/rxed/internal/objects"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

// AddFaults installs all of the rules, or none. Unless run is nil, they are confined to it.
func (c *Core) AddFaults(texts []string, seed uint64, run *Run) ([]report.Fault, error) {
	names := fault.Names{Verbs: objects.FaultableVerbs(), Hosts: c.cluster.names()}
	for _, d := range c.namesakes() {
		names.Devices = append(names.Devices, d.Name)
		names.Ports = append(names.Ports, len(d.Ports))
		if _, ok := d.Model.(device.DoorbellDropper); ok {
			names.DoorbellLosers = append(names.DoorbellLosers, d.Name)
		}
	}
	rules := make([]fault.Rule, len(texts))
	for i, text := range texts {
		var err error
		if rules[i], err = fault.Parse(text, names); err != nil {
			return nil, err
		}
		if run != nil && (rules[i].Action.DeviceWide() || rules[i].CutsHosts()) {
			return nil, fmt.Errorf(
				`fault rule %q would hit every user of the device; add --private, or use "rxed fault add"`, text)
		}
	}
	added, err := c.faults.Add(rules, seed, run.identity())
	for _, r := range added {
		c.log.Info("fault rule added", "id", r.ID, "rule", r.Text, "seed", r.Seed)
	}
	c.rulesChanged()
	return describeFaults(added), err
}

func (c *Core) rulesChanged() {
	c.engine.Reconsider()
	allowed := c.allowsArmBits()
	for _, client := range c.clients {
		client.doorbells.AllowArmBits(allowed)
	}
}

// allowsArmBits is false while a rule must see each request to arm a CQ, which only a command shows it.
func (c *Core) allowsArmBits() bool { return !c.faults.FailsVerb(objects.VerbReqNotifyCQ.String()) }

// AddFault installs one rule for all clients.
func (c *Core) AddFault(text string, seed uint64) (report.Fault, error) {
	return only(c.AddFaults([]string{text}, seed, nil))
}

// Faults returns the installed rules, oldest first.
func (c *Core) Faults() []report.Fault { return describeFaults(c.faults.Rules()) }

// RemoveFaults removes all of the rules with these ids, or none, and returns their last state.
func (c *Core) RemoveFaults(ids ...int) ([]report.Fault, error) {
	var found []*fault.Installed
	rules := c.faults.Rules()
	for _, id := range ids {
		i := slices.IndexFunc(rules, func(r *fault.Installed) bool { return int(r.ID) == id })
		if i < 0 {
			return nil, fmt.Errorf(`there is no fault rule %d; "rxed fault list" shows them`, id)
		}
		if !slices.Contains(found, rules[i]) {
			found = append(found, rules[i])
		}
	}
	for _, r := range found {
		c.faults.Remove(r)
		c.log.Info("fault rule removed", "id", r.ID, "rule", r.Text, "fired", r.Fired)
	}
	c.rulesChanged()
	return describeFaults(found), nil
}

// RemoveFault removes one rule, and returns its last state.
func (c *Core) RemoveFault(id int) (report.Fault, error) { return only(c.RemoveFaults(id)) }

func only(rules []report.Fault, err error) (report.Fault, error) {
	if err != nil {
		return report.Fault{}, err
	}
	return rules[0], nil
}

func describeFaults(rules []*fault.Installed) []report.Fault {
	described := make([]report.Fault, len(rules))
	for i, r := range rules {
		described[i] = report.Fault{
			ID: int(r.ID), Rule: r.Text, Scope: report.ScopeDaemon, Matched: r.Matched, Fired: r.Fired,
		}
		if r.Random() {
			described[i].Seed = new(r.Seed)
		}
		if r.Run != nil {
			described[i].Scope = report.ScopeRun
		}
	}
	return described
}

// faultSystem is the daemon as fault rules see it.
type faultSystem struct{ *Core }

func faultTarget(qp *transport.QP) fault.QP {
	if qp == nil {
		return fault.QP{}
	}
	attr := qp.Attributes()
	return fault.QP{
		Number: qp.QPN, Owner: qp.Owner, Port: qp.Port, Identity: qp.Identity(),
		SendPSN: attr.SendPSN, ReceivePSN: attr.ReceivePSN,
	}
}

func (s faultSystem) QP(qpn roce.QPN) fault.QP { return faultTarget(s.engine.Lookup(qpn)) }

func (s faultSystem) FailQP(qpn roce.QPN, reason ib.Reason) {
	s.engine.Lookup(qpn).Fail(reason)
	s.engine.Settle()
}

func (s faultSystem) deviceAt(port *link.Port) *device.Device {
	return s.deviceNamed(port.Device())
}

func (s faultSystem) FailDevice(port *link.Port, reason ib.Reason) {
	s.objects.FailDevice(s.deviceAt(port), reason)
	s.cm.FailDevice(s.deviceAt(port))
}

func (s faultSystem) DropDoorbells(port *link.Port) (resume func() uint64) {
	if dropper, ok := s.deviceAt(port).Model.(device.DoorbellDropper); ok {
		return dropper.DropDoorbells()
	}
	return nil
}

// faultObserver shows the transport's requests to the fault rules.
type faultObserver struct {
	transport.NopObserver
	faults *fault.Injector
}

func (o faultObserver) Watches(*ib.Owner) bool { return o.faults.FailsRequests() }

func (o faultObserver) Fetched(qp *transport.QP, w *transport.WQE) {
	if status := o.faults.Request(faultTarget(qp), w.Opcode); status != ib.Success {
		w.Fail(status, ib.Because("a fault rule asked for this status").WithID(ib.IDInjected))
	}
}

func (o faultObserver) Noticed(qp *transport.QP, incident transport.Incident) {
	switch {
	case incident.Kind == transport.QPReset:
		o.faults.Forget(qp.QPN)
	case incident.Kind == transport.RetriesExceeded && o.faults.HasLost(qp.QPN):
		incident.WQE.Blame(ib.IDNoAnswer, ib.IDInjected)
	}
}
