// Package erdma is Alibaba's Elastic RDMA Adapter as its stock provider sees it.
//
// The provider keeps the rings in its own memory. It writes each producer index to a
// record there, and then to a doorbell page of the device. The record is the truth; a
// doorbell says when to look, and usually spares the system call that reads the record.
package erdma

import (
	"cmp"
	"fmt"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/queue/erdmaring"
)

const (
	vendorID = 0x1ded
	partID   = 0x107f
)

// Kind returns the family of erdma devices.
func Kind() *device.Kind {
	return &device.Kind{
		Name: "erdma", Prefix: "erdma_", Driver: abi.DriverErdma,
		Keys: []string{"mode", "doorbell"}, Configure: newModel,
	}
}

type model struct {
	profile   device.Profile
	sendType  erdmaring.SendType
	contexts  []*context
	sendPages sendPages

	// outages counts the periods of dropped doorbells that are under way, and lost the doorbells of all.
	outages int
	lost    uint64
}

func newModel(options map[string]string) (device.Model, error) {
	mode := cmp.Or(options["mode"], "iwarp")
	if mode != "iwarp" && mode != "roce" {
		return nil, fmt.Errorf("mode is %q; it can be iwarp or roce", mode)
	}
	sendTypes := map[string]erdmaring.SendType{
		"page": erdmaring.SendPage, "entry": erdmaring.SendEntry, "shared": erdmaring.SendShared,
	}
	sendType, ok := sendTypes[cmp.Or(options["doorbell"], "page")]
	if !ok {
		return nil, fmt.Errorf("doorbell is %q; it can be page, entry or shared", options["doorbell"])
	}
	return &model{
		profile: profile(mode == "iwarp"), sendType: sendType,
		sendPages: sendPages{pages: map[pageID]*sharedPage{}},
	}, nil
}

func profile(rnic bool) device.Profile {
	const width4X, speedEDR, otherNetworkController = 2, 32, 0x028000
	return device.Profile{
		ABIVersion: abi.ErdmaVersion, Description: "Elastic RDMA Adapter stack", Firmware: 2 << 16,
		VendorID: vendorID, PartID: partID,
		PCI: &device.PCI{
			Vendor: vendorID, Device: partID, SubsystemVendor: vendorID, SubsystemDevice: partID,
			Class: otherNetworkController, Driver: "erdma",
		},
		RNIC: rnic, PortCaps: abi.PortCapCM | abi.PortCapIPBasedGIDs,
		Width: width4X, Speed: speedEDR, Rate: "100 Gb/sec (4X EDR)",

		Caps: abi.CapMemoryManagement | abi.CapPortActiveEvent, QPTypes: []ib.QPType{ib.RC},
		Quirks: transport.Quirks{IndexedWork: true, AtomicsImplied: rnic, OnlyFatalEvents: true},
		// Indices have 16 bits, so a ring has at most 32768 blocks.
		MaxSendDepth: 1 << 15 / erdmaring.MaxBlocks, MaxReceiveDepth: 1 << 15,
		MaxSendSGEs: erdmaring.MaxSGEs, MaxReceiveSGEs: 1, MaxReadSGEs: 1, MaxInline: erdmaring.MaxInline,
		MaxCQDepth: 1 << 20, MaxInitiatorReads: 128, MaxResponderReads: 128, MaxMessage: 1 << 31,
		// One of the adapter's 32 interrupts is for its commands.
		CompletionVectors: 31, RefusesEmptyRegions: true,
	}
}

func (m *model) Profile() *device.Profile { return &m.profile }

func (m *model) Counters(c *link.Counters) []device.Counter {
	var requests uint64
	for _, n := range c.Sends {
		requests += n
	}
	return []device.Counter{
		{Path: "hw_counters/tx_reqs_cnt", Value: requests},
		{Path: "hw_counters/tx_packets_cnt", Value: c.Sent.Packets},
		{Path: "hw_counters/tx_bytes_cnt", Value: c.Sent.Bytes},
		{Path: "hw_counters/tx_disable_drop_cnt", Value: c.Drops[link.DropPortDown] - c.ArrivedWhileDown},
		{Path: "hw_counters/rx_packets_cnt", Value: c.Received.Packets},
		{Path: "hw_counters/rx_bytes_cnt", Value: c.Received.Bytes},
		{Path: "hw_counters/rx_disable_drop_cnt", Value: c.ArrivedWhileDown},
		// The cloud's rate limits are not modelled.
		{Path: "hw_counters/tx_bps_limit_drop_cnt"},
		{Path: "hw_counters/tx_pps_limit_drop_cnt"},
		{Path: "hw_counters/rx_bps_limit_drop_cnt"},
		{Path: "hw_counters/rx_pps_limit_drop_cnt"},
	}
}

// DropDoorbells implements [device.DoorbellDropper]. Only sends wait: a message that arrives
// meanwhile finds its receive, and a completion its CQ's arming, in the records.
func (m *model) DropDoorbells() func() uint64 {
	m.pollAll()
	m.outages++
	before := m.lost
	return func() uint64 {
		m.pollAll()
		m.outages--
		if m.outages == 0 {
			for _, c := range m.contexts {
				c.recoverSends()
			}
		}
		return m.lost - before
	}
}

func (m *model) dropping() bool { return m.outages > 0 }

func (m *model) pollAll() {
	for _, c := range m.contexts {
		c.Poll()
	}
}
