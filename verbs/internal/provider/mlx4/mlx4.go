// Package mlx4 is the provider for the emulated ConnectX-3 Pro.
package mlx4

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/mlx4ring"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
	"github.com/rxed-project/rxed/verbs/internal/provider/connectx"
)

// maxInline is what every type of QP can take.
var maxInline = mlx4ring.Shape{Stride: mlx4ring.MaxSendStride}.SendCapacities(ib.UD).Inline

type generation struct {
	connectx.Adapter
	cqeSize uint32
}

// Open is a [provider.Open].
func Open(env provider.Env) (provider.Context, error) {
	var opened abi.Mlx4ContextResp
	opening := channel.DriverData{Response: abi.Bytes(&opened)}
	return connectx.Open(env, opening, func(a connectx.Adapter) connectx.Generation {
		return &generation{a, opened.CQESize}
	})
}

func (g *generation) Traits(traits provider.Traits) provider.Traits {
	traits.MaxInline = maxInline
	// A daemon from before raw packet QPs steers nothing.
	if g.Caps&abi.CapFlowSteering != 0 && !g.InfiniBand {
		traits.QPTypes = append(traits.QPTypes, ib.RawPacket)
	}
	return traits
}

func (g *generation) Completions(depth uint32, timestamps bool) connectx.Completions {
	return &completions{mlx4ring.Completions{
		Shape: mlx4ring.CompletionShape(depth, g.cqeSize), InfiniBand: g.InfiniBand, Timestamps: timestamps,
	}}
}

func (*generation) CreateCQ(at connectx.Placement) []byte {
	return abi.Bytes(&abi.Mlx4CreateQueue{BufAddr: at.Buffer, DBAddr: at.Record})
}

func (*generation) ResizeCQ(buffer uint64) []byte {
	return abi.Bytes(&abi.Mlx4ResizeCQ{BufAddr: buffer})
}

func (g *generation) Arm(record []byte, number uint32, solicitedOnly bool, events uint8, consumer uint32) {
	mlx4ring.UAR(g.UAR).RingArm(record, number, mlx4ring.Arm{
		SolicitedOnly: solicitedOnly, Sequence: mlx4ring.FirstSequence + events, Consumer: consumer,
	})
}

func (g *generation) CreateSRQ(at connectx.Placement, _ bool) (request []byte, name uint32) {
	return g.CreateCQ(at), 0
}

type completions struct{ mlx4ring.Completions }

func (q *completions) Geometry() mlx4ring.Shape { return q.Shape }

// Prepare has nothing to do: the device fills the ring.
func (*completions) Prepare([]byte) {}

func (q *completions) Read(cqe *connectx.CQE, ring []byte, index uint32) bool {
	if !q.Ready(ring, index) {
		return false
	}
	cqe.Completion = q.Get(ring, index)
	cqe.XRC = cqe.QPN&mlx4ring.XRCTargetBit != 0
	return true
}
