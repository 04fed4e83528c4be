// Package mlx4 is the provider for the emulated ConnectX-3 Pro. It makes the
// rings and their records, and tells the device where they are.
package mlx4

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

// maxInline is what every type of QP can take.
var maxInline = mlx4ring.Shape{Stride: mlx4ring.MaxSendStride}.SendCapacities(ib.UD).Inline

type context struct {
	file       channel.File
	page       *channel.Memory
	uar        mlx4ring.UAR
	cqeSize    uint32
	clockKHz   uint64
	infiniBand bool
	// steers is false for a daemon from before raw packet QPs.
	steers bool

	mu          sync.Mutex
	blocks      []*channel.Memory
	freeRecords [][]byte
}

// Open is a [provider.Open].
func Open(env provider.Env) (provider.Context, error) {
	if !env.Emulated {
		return nil, fmt.Errorf("mlx4 hardware: %w", errors.ErrUnsupported)
	}
	var opened abi.Mlx4ContextResp
	if err := env.GetContext(channel.DriverData{Response: abi.Bytes(&opened)}); err != nil {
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
	return &context{
		file: env.File, page: page, uar: page.Bytes, cqeSize: opened.CQESize,
		clockKHz: queried.HCACoreClock, infiniBand: port.LinkLayer == abi.LinkInfiniBand,
		steers: abi.DeviceCaps(queried.Base.DeviceCapFlags)&abi.CapFlowSteering != 0,
	}, nil
}

func (c *context) Traits() provider.Traits {
	types := []ib.QPType{ib.RC, ib.UC, ib.UD, ib.XRCInitiator, ib.XRCTarget}
	if c.steers && !c.infiniBand {
		types = append(types, ib.RawPacket)
	}
	return provider.Traits{
		QPTypes: types,
		Opcodes: []ib.Opcode{
			ib.Send, ib.SendImmediate, ib.SendInvalidate, ib.Write, ib.WriteImmediate, ib.Read,
			ib.CompareSwap, ib.FetchAdd, ib.BindWindow, ib.LocalInvalidate,
		},
		MaxInline: maxInline,
		ResizeCQ:  true, Reregister: true, Timestamps: true,
	}
}

func (c *context) Close() {
	c.page.Free()
	for _, block := range c.blocks {
		block.Free()
	}
}

// storage is the buffer and the doorbell record of a queue.
type storage struct {
	context *context
	buffer  *channel.Memory
	record  []byte
}

func (c *context) newStorage(size int) (storage, error) {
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

// request tells the device where a CQ or an SRQ lies.
func (s *storage) request() []byte {
	return abi.Bytes(&abi.Mlx4CreateQueue{BufAddr: abi.Address(s.buffer.Bytes), DBAddr: abi.Address(s.record)})
}

func (s *storage) free() {
	s.buffer.Free()
	s.context.mu.Lock()
	defer s.context.mu.Unlock()
	s.context.freeRecords = append(s.context.freeRecords, s.record)
}

// directory finds the queue that a CQE names. Queues are added without their CQ's lock,
// so it has its own; last is under the CQ's.
type directory[Number comparable, Queue any] struct {
	mu         sync.Mutex
	queues     map[Number]*Queue
	last       *Queue
	lastNumber Number
}

func (d *directory[Number, Queue]) add(number Number, q *Queue) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.queues == nil {
		d.queues = map[Number]*Queue{}
	}
	d.queues[number] = q
}

func (d *directory[Number, Queue]) remove(number Number) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.queues, number)
	d.last = nil
}

func (d *directory[Number, Queue]) find(number Number) *Queue {
	if d.last == nil || d.lastNumber != number {
		d.mu.Lock()
		d.last, d.lastNumber = d.queues[number], number
		d.mu.Unlock()
	}
	return d.last
}
