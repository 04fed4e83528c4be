// Package mlx5 is the provider for the emulated ConnectX-5 and its successors.
package mlx5

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/entries/mlx5entry"
	"github.com/rxed-project/rxed/queue/mlx4ring"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
	"github.com/rxed-project/rxed/verbs/internal/provider/connectx"
)

var be = binary.BigEndian

const (
	low24 = 1<<24 - 1
	// cqeVersion 1 gives each CQE an index that the provider has chosen. That is 0 here, but for XRC SRQs.
	cqeVersion = 1
	cqeSize    = 64
)

type generation struct {
	connectx.Adapter
	maxBlocks uint32
	// xrcQueues counts those that have been made, and so names them.
	xrcQueues uint32
}

// Open is a [provider.Open].
func Open(env provider.Env) (provider.Context, error) {
	var opened abi.Mlx5ContextResp
	opening := channel.DriverData{
		Request:  abi.Bytes(&abi.Mlx5Context{TotalNumBFRegs: 1, MaxCQEVersion: cqeVersion}),
		Response: abi.Bytes(&opened),
	}
	return connectx.Open(env, opening, func(a connectx.Adapter) connectx.Generation {
		return &generation{Adapter: a, maxBlocks: opened.MaxSendWQEBB}
	})
}

func (*generation) Traits(traits provider.Traits) provider.Traits {
	traits.MaxInline = maxInline
	return traits
}

func (*generation) Completions(depth uint32, _ bool) connectx.Completions {
	return &completions{mlx4ring.CompletionShape(depth, cqeSize)}
}

func (*generation) CreateCQ(at connectx.Placement) []byte {
	return abi.Bytes(&abi.Mlx5CreateCQ{BufAddr: at.Buffer, DBAddr: at.Record, CQESize: cqeSize})
}

func (*generation) ResizeCQ(buffer uint64) []byte {
	return abi.Bytes(&abi.Mlx5ResizeCQ{BufAddr: buffer, CQESize: cqeSize})
}

func (g *generation) Arm(record []byte, number uint32, solicitedOnly bool, events uint8, consumer uint32) {
	const sequences = 4
	request := uint32(events%sequences)<<mlx5entry.ArmSequenceShift | consumer&low24
	if solicitedOnly {
		request |= abi.Mlx5ArmSolicited
	}
	var doorbell [8]byte
	be.PutUint32(doorbell[:], request)
	be.PutUint32(doorbell[4:], number)
	abi.At[atomic.Uint32](record, mlx5entry.ArmOffset).Store(binary.NativeEndian.Uint32(doorbell[:]))
	ring(g.UAR[abi.Mlx5CQDoorbell:], doorbell)
}

// ring writes a doorbell register in one store.
func ring(register []byte, doorbell [8]byte) {
	abi.At[atomic.Uint64](register, 0).Store(binary.NativeEndian.Uint64(doorbell[:]))
}

func (g *generation) CreateSRQ(at connectx.Placement, xrc bool) (request []byte, name uint32) {
	if xrc {
		g.xrcQueues++
		name = g.xrcQueues
	}
	return abi.Bytes(&abi.Mlx5CreateSRQ{BufAddr: at.Buffer, DBAddr: at.Record, UIdx: name}), name
}
