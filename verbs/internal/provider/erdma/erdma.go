// Package erdma is the provider for Alibaba's Elastic RDMA Adapter. It makes the
// rings, and keeps the IDs of work requests, for which they have no room.
package erdma

import (
	"errors"
	"fmt"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/erdmaring"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
)

type context struct {
	file                           channel.File
	sendType                       erdmaring.SendType
	entry                          uint32
	sendPage, receivePage, armPage *channel.Memory
}

// Open is a [provider.Open].
func Open(env provider.Env) (provider.Context, error) {
	var made abi.ErdmaContextResp
	err := env.GetContext(channel.DriverData{Response: abi.Bytes(&made)})
	mapPage := func(offset uint64) (page *channel.Memory) {
		if err == nil {
			page, err = env.File.Map(offset, erdmaring.PageSize)
		}
		return page
	}
	c := &context{
		file: env.File, sendType: erdmaring.SendType(made.SDBType), entry: made.SDBOffset,
		sendPage: mapPage(made.SDB), receivePage: mapPage(made.RDB), armPage: mapPage(made.CDB),
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *context) Traits() provider.Traits {
	return provider.Traits{
		QPTypes: []ib.QPType{ib.RC},
		Opcodes: []ib.Opcode{
			ib.Send, ib.SendImmediate, ib.SendInvalidate, ib.Write, ib.WriteImmediate, ib.Read, ib.CompareSwap,
			ib.FetchAdd,
		},
		MaxInline: erdmaring.MaxInline,
	}
}

func (c *context) CreateSRQ(
	provider.SRQSpec, func(uint32, uint32, channel.DriverData) (abi.CreateSRQResp, error),
) (provider.SRQ, error) {
	return nil, fmt.Errorf("erdma has no SRQs: %w", errors.ErrUnsupported)
}

func (c *context) Close() {
	c.sendPage.Free()
	c.receivePage.Free()
	c.armPage.Free()
}

// allocQueue returns a buffer of the given size with a doorbell record after it, and the request that names both.
func (c *context) allocQueue(size uint32) (*channel.Memory, []byte, error) {
	memory, err := c.file.Alloc(int(size) + erdmaring.RecordSize)
	if err != nil {
		return nil, nil, err
	}
	addr := abi.Address(memory.Bytes)
	request := abi.ErdmaCreateQueue{BufferAddr: addr, BufferSize: size, RecordAddr: addr + uint64(size)}
	return memory, abi.Bytes(&request), nil
}

// doorbell is a word of the device with its record.
type doorbell struct{ record, word erdmaring.Word }

// ring writes the record first, so that a device that misses the doorbell still finds the value.
func (d doorbell) ring(value uint64) {
	d.record.Store(value)
	d.word.Store(value)
}
