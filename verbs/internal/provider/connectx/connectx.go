// Package connectx is what the providers of the emulated ConnectX adapters have in common. They make the rings and
// their records, and tell the device where those are. Receive queues are alike in all; a [Generation] adds the rest.
package connectx

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/mlx4ring"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
)

const (
	// recordStride gives each doorbell record a cache line.
	recordStride = 64
	recordBlock  = 64 << 10
)

// Generation is the commands and the formats of one generation of adapters.
type Generation interface {
	// Traits adds to those that all have.
	Traits(common provider.Traits) provider.Traits

	// Completions returns the format of a CQ that holds at least depth entries.
	Completions(depth uint32, timestamps bool) Completions
	// CreateCQ and ResizeCQ return the driver's part of their commands.
	CreateCQ(Placement) []byte
	ResizeCQ(buffer uint64) []byte
	// Arm rings for a CQ's next event, after so many have been read.
	Arm(record []byte, number uint32, solicitedOnly bool, events uint8, consumer uint32)

	// CreateSRQ returns the driver's part of the command.
	// It also returns the name by which CQEs will refer to an XRC SRQ, or 0 if that is the SRQ's number.
	CreateSRQ(at Placement, xrc bool) (request []byte, name uint32)

	// NewSends plans the send queue of a QP, and returns what it holds.
	NewSends(spec *provider.QPSpec) (Sends, ib.Capacities, error)
}

// Adapter is what a generation needs to know of its device.
type Adapter struct {
	// UAR is the first doorbell page.
	UAR        []byte
	InfiniBand bool
	Caps       abi.DeviceCaps
}

// Context is a [provider.Context].
type Context struct {
	generation Generation
	file       channel.File
	page       *channel.Memory
	clockKHz   uint64

	mu          sync.Mutex
	blocks      []*channel.Memory
	freeRecords [][]byte
}

// Open starts a context. generation is called once opening has its response.
func Open(env provider.Env, opening channel.DriverData, generation func(Adapter) Generation) (provider.Context, error) {
	if !env.Emulated {
		return nil, fmt.Errorf("ConnectX hardware: %w", errors.ErrUnsupported)
	}
	if err := env.GetContext(opening); err != nil {
		return nil, err
	}
	queried, err := env.QueryDevice(channel.DriverData{})
	if err != nil {
		return nil, err
	}
	var port abi.QueryPortResp
	query := abi.QueryPort{PortNum: 1}
	err = channel.Run(env.File, abi.CmdQueryPort, abi.Bytes(&query), abi.Bytes(&port), channel.DriverData{})
	if err != nil {
		return nil, err
	}
	page, err := env.File.Map(0, os.Getpagesize())
	if err != nil {
		return nil, err
	}
	adapter := Adapter{
		UAR: page.Bytes, InfiniBand: port.LinkLayer == abi.LinkInfiniBand,
		Caps: abi.DeviceCaps(queried.Base.DeviceCapFlags),
	}
	return &Context{generation: generation(adapter), file: env.File, page: page, clockKHz: queried.HCACoreClock}, nil
}

// Traits implements [provider.Context].
func (c *Context) Traits() provider.Traits {
	return c.generation.Traits(provider.Traits{
		QPTypes: []ib.QPType{ib.RC, ib.UC, ib.UD, ib.XRCInitiator, ib.XRCTarget},
		Opcodes: []ib.Opcode{
			ib.Send, ib.SendImmediate, ib.SendInvalidate, ib.Write, ib.WriteImmediate, ib.Read,
			ib.CompareSwap, ib.FetchAdd, ib.BindWindow, ib.LocalInvalidate,
		},
		ResizeCQ: true, Reregister: true, Timestamps: true,
	})
}

// Close implements [provider.Context].
func (c *Context) Close() {
	c.page.Free()
	for _, block := range c.blocks {
		block.Free()
	}
}

// storage is the buffer and the doorbell record of a queue.
type storage struct {
	context *Context
	buffer  *channel.Memory
	record  []byte
}

func (c *Context) newStorage(size int) (storage, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.freeRecords) == 0 {
		block, err := c.file.Alloc(recordBlock)
		if err != nil {
			return storage{}, err
		}
		c.blocks = append(c.blocks, block)
		for at := 0; at < recordBlock; at += recordStride {
			c.freeRecords = append(c.freeRecords, block.Bytes[at:][:mlx4ring.CompletionRecordSize])
		}
	}
	buffer, err := c.file.Alloc(size)
	if err != nil {
		return storage{}, err
	}
	last := len(c.freeRecords) - 1
	record := c.freeRecords[last]
	c.freeRecords = c.freeRecords[:last]
	clear(record)
	return storage{c, buffer, record}, nil
}

// Placement is where a queue's buffer and doorbell record lie.
type Placement struct{ Buffer, Record uint64 }

func (s *storage) placement() Placement {
	return Placement{abi.Address(s.buffer.Bytes), abi.Address(s.record)}
}

func (s *storage) free() {
	s.buffer.Free()
	s.context.mu.Lock()
	defer s.context.mu.Unlock()
	s.context.freeRecords = append(s.context.freeRecords, s.record)
}
