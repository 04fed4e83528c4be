// Package modeltest is the client in the tests of the PCI models, whose provider and transport the tests play.
package modeltest

import (
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic/nictest"
	"github.com/rxed-project/rxed/internal/doorbell"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/wire/roce"
)

// Client is a process with one context.
type Client struct {
	testing.TB
	Memory  nictest.Memory
	Clock   clock.Clock
	Process *doorbell.Process
	// Response is the driver's answer to opening the context.
	Response []byte
	// Reports holds the texts of the model's findings.
	Reports []string
	// Used is how much of Memory has been allocated.
	Used uint64
	// AfterRead, if set, runs after each read of Memory.
	AfterRead func()
}

type space struct {
	*nictest.Memory
	client *Client
}

func (s space) Read(spans []memory.Span) (int, error) {
	n, err := s.Memory.Read(spans)
	if s.client.AfterRead != nil {
		s.client.AfterRead()
	}
	return n, err
}

// Open opens a device for a new client that has size bytes of memory.
func Open(tb testing.TB, m device.Model, owner *ib.Owner, size int) (*Client, device.Context) {
	c := &Client{TB: tb, Memory: nictest.Memory{Bytes: make([]byte, size)}}
	c.Process = doorbell.NewWatcher(&c.Clock, doorbell.Polled).Attach(new(proto.Bell))
	reach := space{&c.Memory, c}
	var data device.DriverData
	context, err := m.Open(device.Env{
		Memory: reach, File: &nictest.Arena{}, Clock: &c.Clock, Doorbells: c.Process.NewContext(reach), Owner: owner,
		Report: func(_ ib.Severity, _ roce.QPN, reason ib.Reason) { c.Reports = append(c.Reports, reason.Text) },
	}, &data)
	c.Check(err)
	c.Response = data.Response
	return c, context
}

// Check ends the test after an error.
func (c *Client) Check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

// Alloc returns the next part of Memory, aligned to 64 bytes, and its address.
func (c *Client) Alloc(size int) (uint64, []byte) {
	addr := nictest.Base + c.Used
	c.Used += uint64(size+63) &^ 63
	return addr, c.Memory.At(addr, size)
}

// Request returns the driver's part of a command.
func Request[T any](v T) *device.DriverData { return &device.DriverData{Request: abi.Bytes(&v)} }
