package emulator

import (
	"fmt"
	"slices"

	"github.com/rxed-project/rxed/internal/control/admin"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/fault"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/internal/uverbs"
	"github.com/rxed-project/rxed/wire/roce"
)

func (e *Emulator) serveFaults() {
	e.faults = fault.NewInjector(e.fabric, &e.loop.Clock, faultSystem{e})
	admin.AddFaults.Handle(e.mux, e.addFaults)
	admin.ListFaults.Handle(e.mux, func(*admin.Session, admin.Empty) (rules []admin.Fault, err error) {
		err = e.do(func() error {
			rules = describeFaults(e.faults.Rules())
			return nil
		})
		return rules, err
	})
	admin.RemoveFaults.Handle(e.mux, func(_ *admin.Session, ids []int) (removed []admin.Fault, err error) {
		err = e.do(func() error {
			rules, err := e.findFaults(ids)
			removed = e.removeFaults(rules)
			return err
		})
		return removed, err
	})
}

func (e *Emulator) addFaults(s *admin.Session, request admin.NewFaults) (described []admin.Fault, err error) {
	rules, err := e.parseFaults(request)
	if err != nil {
		return nil, err
	}
	var added []*fault.Installed
	err = e.do(func() (err error) {
		var scope *ib.Run
		if request.Run != "" {
			r, err := e.run(request.Run)
			if err != nil {
				return err
			}
			scope = &r.Run
		}
		added, err = e.faults.Add(rules, request.Seed, scope)
		for _, r := range added {
			e.log.Info("fault rule added", "id", r.ID, "rule", r.Text, "seed", r.Seed)
		}
		described = describeFaults(added)
		return err
	})
	if err == nil && request.Run != "" {
		s.OnClose(func() { _ = e.loop.Do(func() { e.removeFaults(added) }) })
	}
	return described, err
}

func (e *Emulator) parseFaults(request admin.NewFaults) ([]fault.Rule, error) {
	names := fault.Names{Verbs: uverbs.Verbs()}
	for _, d := range e.devices {
		names.Devices = append(names.Devices, d.Name)
		if _, ok := d.Model.(device.DoorbellDropper); ok {
			names.DoorbellLosers = append(names.DoorbellLosers, d.Name)
		}
	}
	rules := make([]fault.Rule, len(request.Rules))
	for i, text := range request.Rules {
		var err error
		if rules[i], err = fault.Parse(text, names); err != nil {
			return nil, err
		}
		if request.Run != "" && rules[i].Action.DeviceWide() {
			return nil, fmt.Errorf(`fault rule %q would hit every user of the device; add --private, or use "rxed fault add"`, text)
		}
	}
	return rules, nil
}

// findFaults returns the rules with these ids, or none.
func (e *Emulator) findFaults(ids []int) (found []*fault.Installed, err error) {
	rules := e.faults.Rules()
	for _, id := range ids {
		i := slices.IndexFunc(rules, func(r *fault.Installed) bool { return int(r.ID) == id })
		if i < 0 {
			return nil, fmt.Errorf(`there is no fault rule %d; "rxed fault list" shows them`, id)
		}
		if !slices.Contains(found, rules[i]) {
			found = append(found, rules[i])
		}
	}
	return found, nil
}

func (e *Emulator) removeFaults(rules []*fault.Installed) []admin.Fault {
	for _, r := range rules {
		if e.faults.Remove(r) {
			e.log.Info("fault rule removed", "id", r.ID, "rule", r.Text, "fired", r.Fired)
		}
	}
	return describeFaults(rules)
}

func describeFaults(rules []*fault.Installed) []admin.Fault {
	described := make([]admin.Fault, len(rules))
	for i, r := range rules {
		described[i] = admin.Fault{ID: int(r.ID), Rule: r.Text, Scope: admin.DaemonScope, Matched: r.Matched, Fired: r.Fired}
		if r.Random() {
			described[i].Seed = new(r.Seed)
		}
		if r.Run != nil {
			described[i].Scope = admin.RunScope
		}
	}
	return described
}

// faultSystem is the daemon as fault rules see it.
type faultSystem struct{ *Emulator }

func faultTarget(qp *transport.QP) fault.QP {
	if qp == nil {
		return fault.QP{}
	}
	attr := qp.Attributes()
	return fault.QP{Number: qp.QPN, Owner: qp.Owner, Port: qp.Port, SendPSN: attr.SendPSN, ReceivePSN: attr.ReceivePSN}
}

func (s faultSystem) QP(qpn roce.QPN) fault.QP { return faultTarget(s.engine.Lookup(qpn)) }

func (s faultSystem) FailQP(qpn roce.QPN, reason ib.Reason) {
	s.engine.Lookup(qpn).Fail(reason)
	s.engine.Settle()
}

func (s faultSystem) deviceAt(port *link.Port) *device.Device {
	return s.devices[slices.Index(s.fabric.Ports, port)]
}

func (s faultSystem) FailDevice(port *link.Port, reason ib.Reason) {
	s.host.FailDevice(s.deviceAt(port), reason)
}

func (s faultSystem) DropDoorbells(port *link.Port) (resume func() uint64) {
	if dropper, ok := s.deviceAt(port).Model.(device.DoorbellDropper); ok {
		return dropper.DropDoorbells()
	}
	return nil
}

func (s faultSystem) Hook(needs fault.Needs) {
	s.host.Intercept, s.engine.Intercept, s.engine.TimeScale = nil, nil, nil
	if needs.Verbs {
		s.host.Intercept = s.interceptVerb
	}
	if needs.Requests {
		s.engine.Intercept = func(qp *transport.QP, request *ib.SendRequest) ib.Status {
			return s.faults.Request(faultTarget(qp), request.Opcode)
		}
	}
	if needs.TimeScale {
		s.engine.TimeScale = s.faults.TimeScale
	}
}

func (s faultSystem) interceptVerb(owner *ib.Owner, name, verb string) error {
	d, err := s.device(name)
	if err != nil {
		return err
	}
	if refusal := s.faults.Verb(owner, d.Port, verb); refusal != nil {
		return refusal
	}
	return nil
}
