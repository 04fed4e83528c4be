package objects

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/doorbell"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/node"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

// Context is one open of a device.
type Context struct {
	Owner   *ib.Owner
	Device  *device.Device
	Profile *device.Profile
	// Serial is the context's place among those of the daemon.
	Serial uint32

	client *Client
	engine *transport.Engine
	file   node.DeviceFile
	counts Counts
	// model, doorbells and events are nil until Start.
	model     device.Context
	doorbells *doorbell.Context
	events    node.EventQueue
	// failure is why the device has failed under the context, if it has.
	failure *ib.Reason
	// inherited is nil unless the context replaces one of the process's parent.
	inherited *inheritance
	// undrained is nil but under --strict.
	undrained map[*transport.SRQ]lostReceives
}

// Start makes the context usable, and returns the descriptor of its asynchronous events.
func (c *Context) Start(driver *device.DriverData) (node.Descriptor, error) {
	if c.model != nil {
		return nil, ib.Refuse(syscall.EINVAL, "the descriptor has a context already")
	}
	process := c.client.process
	events, descriptor, err := process.NewEventQueue(abi.Size[abi.AsyncEvent](), nil)
	if err != nil {
		return nil, err
	}
	doorbells := c.client.doorbells.NewContext(process.Memory())
	model, err := c.Device.Model.Open(device.Env{
		Doorbells: doorbells, Owner: c.Owner,
		Memory: process.Memory(), File: c.file, Clock: c.client.registry.config.Clock, Address: c.addressFor,
		Report: c.report,
	}, driver)
	if err != nil {
		events.Close()
		descriptor.Close()
		return nil, err
	}
	c.model, c.events, c.doorbells = model, events, doorbells
	return descriptor, nil
}

// Admit refuses a verb that the context cannot take now.
func (c *Context) Admit(verb Verb) error {
	switch {
	case c.model == nil && verb != VerbOpenDevice:
		return ib.Refuse(syscall.EINVAL, "the descriptor has no context yet")
	case c.failure != nil && !verb.survivesFailure():
		return ib.Refuse(syscall.EIO, "the device has failed: %s", c.failure.Text).Blamed(ib.Normal)
	}
	return nil
}

// Fault returns the failure that a fault rule has in store for a verb, if any. Ask once for each call.
func (c *Context) Fault(verb Verb) error {
	if !verb.takesFaults() {
		return nil
	}
	if refusal := c.client.registry.config.Fault(c.Owner, c.Device.Ports[0], verb.String()); refusal != nil {
		return refusal.WithID(ib.IDInjected)
	}
	return nil
}

// Settle follows each request, and makes what it caused visible before the answer.
func (c *Context) Settle() {
	c.engine.Settle()
}

// DescribeDevice adds the driver's part of the answer to a device query.
func (c *Context) DescribeDevice(driver *device.DriverData) {
	c.model.Annotate(abi.CmdExtended|abi.CmdQueryDevice, 0, driver)
}

// SyncClock comes just before the provider reads the device's clock.
func (c *Context) SyncClock() {
	if page, ok := c.model.(device.ClockPage); ok {
		page.SyncClock()
	}
}

// HasDatagrams reports whether the device has UD, and with it address handles and multicast.
func (c *Context) HasDatagrams() bool { return slices.Contains(c.Profile.QPTypes, ib.UD) }

// PortActive reports whether the context sees one of its ports as active.
func (c *Context) PortActive(port *link.Port) bool { return port.Up() && c.failure == nil }

// Port returns the device's port with a number.
func (c *Context) Port(number uint8) (*link.Port, error) {
	if port := c.Device.Port(number); port != nil {
		return port, nil
	}
	remedy := "Its only port is number 1."
	if n := len(c.Device.Ports); n > 1 {
		remedy = fmt.Sprintf("Its ports are numbered from 1 to %d.", n)
	}
	return nil, ib.Refuse(syscall.EINVAL, "%s has no port %d", c.Device.Name, number).
		Hint(remedy).WithID(ib.IDBadAddress)
}

// Unsupported refuses a feature that the device lacks.
func (c *Context) Unsupported(feature string) error {
	return ib.Refuse(syscall.EOPNOTSUPP, "%s has no %s", c.Device.Name, feature)
}

// checkLimit refuses a size above the device's limit, which libraries search for.
func (c *Context) checkLimit(name string, value, limit uint32) error {
	if value <= limit {
		return nil
	}
	remedy := "Take the limits from ibv_query_device."
	if name == inlineField {
		remedy = "No query reports this limit: ask for less until ibv_create_qp succeeds."
	}
	// Programs pass most sizes as an int.
	return ib.Refuse(syscall.EINVAL, "%s is %d, %s the limit of %d on %s", name, int32(value), beyond(value), limit,
		c.Device.Name).
		Hint(remedy).WithID(ib.IDOverLimit).Blamed(ib.MaybeProbe)
}

func beyond(value uint32) string {
	if int32(value) < 0 {
		return "and must be from 0 to"
	}
	return "above"
}

func (c *Context) report(severity ib.Severity, qpn roce.QPN, reason ib.Reason) {
	reason.Sites.Call = cmp.Or(reason.Sites.Call, c.Owner.Call)
	c.client.registry.config.Report(ib.Finding{
		Severity: c.Owner.Severity(severity), Owner: c.Owner, Device: c.Device.Name, QPN: qpn, Reason: reason,
	})
}

// Counts returns how many objects of each kind the context has.
func (c *Context) Counts() Counts { return c.counts }

// fail flushes the context's queues and raises the fatal event. Afterwards it can only be queried and taken down.
func (c *Context) fail(reason ib.Reason) {
	if c.failure != nil {
		return
	}
	c.failure = &reason
	for qp := range c.client.qps.all(c) {
		qp.transport.Abort(reason)
	}
	c.engine.Quiesce(c.Owner)
	c.raiseOnDevice(0, ib.EventDeviceFatal)
}

// Abandoned reports whether the process has let go of the device.
func (c *Context) Abandoned() bool { return c.file.Abandoned() }

// Close destroys the context with all its objects.
func (c *Context) Close() {
	if c.counts != (Counts{}) && c.Owner.Strict() {
		c.report(ib.SeverityNote, 0, ib.Because("left at exit: %v", c.counts).WithID(ib.IDLeftAtExit))
	}
	// Nobody is left to read events, so none need be withdrawn.
	if c.events != nil {
		c.events.Close()
	}
	c.file.Retire()
	client := c.client
	destroyAll(c, &client.flows)
	destroyAll(c, &client.qps)
	destroyAll(c, &client.srqs)
	destroyAll(c, &client.cqs)
	destroyAll(c, &client.mws)
	destroyAll(c, &client.mrs)
	destroyAll(c, &client.ahs)
	destroyAll(c, &client.xrcds)
	destroyAll(c, &client.pds)
	if c.model != nil {
		c.doorbells.Close()
		c.model.Close()
	}
	c.file.Close()
	isThis := func(other *Context) bool { return other == c }
	client.contexts = slices.DeleteFunc(client.contexts, isThis)
	client.registry.contexts = slices.DeleteFunc(client.registry.contexts, isThis)
}

func destroyAll[T interface {
	comparable
	base() *object
	destroy()
}](c *Context, t *table[T]) {
	for v := range t.all(c) {
		v.destroy()
	}
}
