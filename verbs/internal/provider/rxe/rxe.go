// Package rxe is the provider for Soft-RoCE, whether the daemon's or the kernel's.
// The device makes the rings, and the provider maps them.
package rxe

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/rxering"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
)

const maxInline = 512

type context struct{ env provider.Env }

// Open is a [provider.Open].
func Open(env provider.Env) (provider.Context, error) {
	return &context{env}, env.GetContext(channel.DriverData{})
}

func (c *context) Traits() provider.Traits {
	return provider.Traits{
		QPTypes: []ib.QPType{ib.RC, ib.UC, ib.UD},
		Opcodes: []ib.Opcode{
			ib.Send, ib.SendImmediate, ib.SendInvalidate, ib.Write, ib.WriteImmediate, ib.Read, ib.CompareSwap,
			ib.FetchAdd, ib.AtomicWrite, ib.Flush, ib.BindWindow, ib.LocalInvalidate,
		},
		MaxInline:  maxInline,
		ResizeCQ:   true,
		Timestamps: c.env.Emulated,
	}
}

func (c *context) Close() {}

// ring is one end of a mapped ring.
type ring struct {
	rxering.Ring
	file   channel.File
	memory *channel.Memory
	open   func([]byte) (rxering.Ring, error)
}

// remap moves to the ring that a response describes. If it fails, the old one stays mapped.
func (r *ring) remap(at abi.RxeMapping) error {
	memory, err := r.file.Map(at.Offset, int(at.Size))
	if err != nil {
		return err
	}
	opened, err := r.open(memory.Bytes)
	if err != nil {
		memory.Free()
		return err
	}
	r.memory.Free()
	r.Ring, r.memory = opened, memory
	return nil
}

func (c *context) producer() ring { return ring{file: c.env.File, open: rxering.OpenProducer} }

func (r *ring) Commit() error {
	r.Publish()
	return nil
}

func (r *ring) Close() { r.memory.Free() }
