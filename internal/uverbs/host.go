// Package uverbs serves the kernel's uverbs write() commands for every device
// model: handles, validation, lifetimes and events. It runs on the event loop.
package uverbs

import (
	"slices"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/host/linux/server"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/transport"
)

// Host holds the open contexts of all devices of a daemon.
type Host struct {
	// Intercept, if set, may refuse a command before it is carried out. verb is one of [Verbs].
	Intercept func(owner *ib.Owner, device, verb string) error

	engine   *transport.Engine
	clock    *clock.Clock
	report   ib.Reporter
	contexts []*Context
	domains  map[domainKey]*sharedDomain
	targets  map[*transport.QP]*sharedQP
	polling  polling
}

// NewHost returns a host without devices.
func NewHost(engine *transport.Engine, c *clock.Clock, report ib.Reporter) *Host {
	h := &Host{engine: engine, clock: c, report: report, domains: map[domainKey]*sharedDomain{}, targets: map[*transport.QP]*sharedQP{}}
	h.polling.timer = c.NewTimer(h.pollOnTimer)
	return h
}

// Node returns the device's node, and passes the changes of its port on to its contexts.
func (h *Host) Node(d *device.Device) server.Node {
	d.Port.Watch(func(change link.Change) {
		event := ib.EventGIDChange
		switch {
		case change == link.MTUChanged:
			return
		case change == link.StateChanged && d.Port.Up():
			event = ib.EventPortActive
		case change == link.StateChanged:
			event = ib.EventPortError
		}
		for _, c := range h.contexts {
			if c.Device == d {
				c.raise(portNumber, event)
			}
		}
	})
	return func(p *server.Process) (server.File, int, error) { return h.open(p, d) }
}

// Contexts returns the open contexts, oldest first.
func (h *Host) Contexts() []*Context { return slices.Clone(h.contexts) }

// FailDevice fails every open context of a device. Contexts opened later work, as after a reset.
func (h *Host) FailDevice(d *device.Device, reason ib.Reason) {
	for _, c := range h.contexts {
		if c.Device == d {
			c.Fail(reason)
		}
	}
}
