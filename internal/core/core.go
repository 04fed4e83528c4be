// Package core assembles the emulator below its hosts: objects, device models,
// the connection manager, the transport and links. It takes its time,
// randomness, memory and network links as arguments, and makes no system call,
// so one seed and one order of inputs give one history.
//
// Nothing here is safe for concurrent use: a host serialises all calls, and
// those of its clock's timers.
package core

import (
	"encoding/binary"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/cm"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/doorbell"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/capture"
	"github.com/rxed-project/rxed/internal/link/fault"
	"github.com/rxed-project/rxed/internal/node"
	"github.com/rxed-project/rxed/internal/objects"
	"github.com/rxed-project/rxed/internal/observe/diagnosis"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

// Config is what a host gives the core.
type Config struct {
	Clock *clock.Clock
	Log   *slog.Logger
	// Seed decides keys, QP numbers and all else that is random.
	Seed uint64
	// Devices holds device specifications. With none, there is one device of each model.
	Devices []string
	// Links holds the drivers of the network links, by the name that link= gives.
	Links   link.Drivers
	Machine Machine
	// Cluster, if it has hosts, gives each of them the devices, in place of Machine.
	Cluster Cluster
	// Doorbells says whether all clients announce their posts, which spares the timer that polls for them.
	Doorbells doorbell.Mode
	// CMSpacing, if set, is the time that each connection message takes to leave.
	CMSpacing time.Duration
}

// Machine is what the devices take from the machine that they seem to be in.
type Machine struct {
	// Name goes into the devices' GUIDs.
	Name string
	// Addresses go to the devices on the local link that have none of their own. Those of loopback come first.
	Addresses []link.GID
	// InterfaceIndex returns the index of a network interface, or 0. It is nil on a machine without any.
	InterfaceIndex func(name string) uint32
	// IPv6Only is the setting net.ipv6.bindv6only.
	IPv6Only bool

	// host is empty outside a cluster.
	host string
}

// Core is one emulator.
type Core struct {
	clock       *clock.Clock
	log         *slog.Logger
	devices     []*device.Device
	fabric      *link.Fabric
	engine      *transport.Engine
	faults      *fault.Injector
	doorbells   *doorbell.Watcher
	objects     *objects.Registry
	cm          *cm.Manager
	nodes       *node.Table
	machineName string
	cluster     Cluster
	// outage is what fault rules do to the cluster now.
	outage fault.Outage
	// nextIndex is the index of the next device.
	nextIndex uint32
	// clients is in the order of arrival.
	clients []*Client
	runs    map[string]*Run

	findingLog diagnosis.Log
	findings   *diagnosis.Report
}

// New returns a core with its devices on their links. Close takes them off again.
func New(config Config) (*Core, error) {
	c := &Core{
		clock: config.Clock, log: config.Log, machineName: config.Machine.Name, runs: map[string]*Run{},
		findingLog: diagnosis.Log{Logger: config.Log, Clock: config.Clock}, findings: diagnosis.NewReport(),
		cluster: config.Cluster,
	}
	c.fabric = link.NewFabric(c.log, packetPath{c}, packetPath{c}.filter)
	c.faults = fault.NewInjector(c.fabric, c.clock, faultSystem{c})
	c.engine = transport.NewEngine(transport.Config{
		Clock: c.clock, Fabric: c.fabric, Backpressure: c.faults, TimeScale: c.faults.TimeScale,
		Observer: transport.Observers(
			transport.NewStrict(c.clock, c.report), transport.NewUnlucky(c.clock, c.faults),
			// The fault rules come last, to take the blame for what the explainer cannot explain.
			transport.NewExplainer(c.report), faultObserver{faults: c.faults},
		),
		Management: packetPath{c}.manage, Seed: deriveSeed(config.Seed, "transport"),
		Accommodations: ib.AllAccommodations(),
	})
	if err := c.addDevices(config); err != nil {
		c.detachLinks()
		return nil, err
	}
	c.doorbells = doorbell.NewWatcher(c.clock, config.Doorbells)
	c.nodes = node.NewTable(c.report)
	c.objects = objects.NewRegistry(objects.Config{
		Clock: c.clock, Engine: c.engine, Devices: c.devices, Report: c.report, Fault: c.faults.Verb,
	})
	c.cm = cm.New(cm.Config{
		Clock: c.clock, Fabric: c.fabric, Devices: c.devices, Report: c.report, Scale: c.engine.Scale,
		CloseQP: c.closeQP, Random: rand.New(rand.NewChaCha8(deriveSeed(config.Seed, "cm"))),
		ConnectQP: c.objects.ConnectQP, MachineAddresses: config.Machine.Addresses, IPv6Only: config.Machine.IPv6Only,
		Spacing: config.CMSpacing, HostAddresses: config.Cluster.addresses(),
		InterfaceIndex: config.Machine.InterfaceIndex, Accommodations: ib.AllAccommodations(),
	})
	return c, nil
}

// deriveSeed gives each part a random stream of its own, so that one's draws do not shift another's.
func deriveSeed(seed uint64, part string) (derived [32]byte) {
	copy(binary.LittleEndian.AppendUint64(derived[:0], seed)[8:32], part)
	return derived
}

// closeQP waits for the next round, because it is called while the transport is receiving.
func (c *Core) closeQP(owner *ib.Owner, qpn roce.QPN) {
	c.fabric.Defer(func() {
		if qp := c.engine.Lookup(qpn); qp != nil && qp.Owner == owner {
			qp.Modify(ib.Attributes{State: ib.Error}, nil)
		}
	})
}

// Work does a bounded amount of the data path's work, and reports whether it found any.
func (c *Core) Work() bool {
	rung := c.doorbells.Work()
	return c.engine.Work() || rung
}

// Park comes before the host sleeps until the clock's next deadline or a [Client.Wake].
// It returns false if work has arrived meanwhile.
func (c *Core) Park() bool { return c.doorbells.Park() }

// Devices returns the devices, oldest first.
func (c *Core) Devices() []*device.Device { return c.devices }

// Capture starts to capture the packets that have an end in a run, or all if that is nil.
func (c *Core) Capture(run *Run) *capture.Capture {
	return capture.Start(c.fabric, c.clock, run.identity())
}

// FailDevices flushes every queue and raises the fatal event on every context. It comes before the clients are closed.
func (c *Core) FailDevices() {
	for _, d := range c.devices {
		c.objects.FailDevice(d, ib.Because("the daemon is shutting down"))
	}
}

// Close sends the last connection messages of the clients, which are all closed, and takes the devices off their links.
func (c *Core) Close() {
	c.cm.Flush()
	c.detachLinks()
}

func (c *Core) detachLinks() {
	for _, d := range c.devices {
		c.removePorts(d)
	}
}
