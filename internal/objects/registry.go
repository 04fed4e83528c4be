// Package objects is the verbs objects of every device model: their limits,
// lifetimes and events. Requests are typed, so that any kernel interface can be
// a codec over them. Errors are [ib.Refusal]s, which say why.
package objects

import (
	"slices"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/transport"
)

// Config is what the objects use of the rest of the core. Every field is required.
type Config struct {
	Clock   *clock.Clock
	Engine  *transport.Engine
	Devices []*device.Device
	Report  ib.Reporter
	// Fault may fail a verb before it is carried out.
	Fault func(owner *ib.Owner, port *link.Port, verb string) *ib.Refusal
}

// Registry holds the open contexts of all devices, and the objects that processes share.
type Registry struct {
	config   Config
	contexts []*Context
	domains  map[domainKey]*sharedDomain
	targets  map[*transport.QP]*sharedQP
	// opened and made count the contexts and the objects that there have been.
	opened uint32
	made   [numKinds]uint32
	// awaitingCM holds the QPs of RNICs that only the connection manager can connect, each with the cause.
	awaitingCM map[*transport.QP]*ib.Refusal
}

// NewRegistry returns a registry with no contexts.
func NewRegistry(config Config) *Registry {
	r := &Registry{
		config: config, domains: map[domainKey]*sharedDomain{}, targets: map[*transport.QP]*sharedQP{},
		awaitingCM: map[*transport.QP]*ib.Refusal{},
	}
	for _, d := range config.Devices {
		r.AddDevice(d)
	}
	return r
}

// AddDevice has the changes of a device's ports passed on to its contexts.
func (r *Registry) AddDevice(d *device.Device) {
	for _, port := range d.Ports {
		port.Watch(func(change link.Change) { r.announce(d, port, change) })
	}
}

// announce passes a change of a port on to its device's contexts.
func (r *Registry) announce(d *device.Device, port *link.Port, change link.Change) {
	event := ib.EventGIDChange
	switch {
	case change == link.MTUChanged:
		return
	case change == link.StateChanged && port.Up():
		event = ib.EventPortActive
	case change == link.StateChanged:
		event = ib.EventPortError
	}
	for _, c := range r.contexts {
		if c.Device == d {
			c.raiseOnDevice(uint64(port.Number), event)
		}
	}
}

// Contexts returns the open contexts, oldest first.
func (r *Registry) Contexts() []*Context { return slices.Clone(r.contexts) }

// FailDevice fails every open context of a device. Contexts opened later work, as after a reset.
func (r *Registry) FailDevice(d *device.Device, reason ib.Reason) {
	for _, c := range r.contexts {
		if c.Device == d {
			c.fail(reason)
		}
	}
}
