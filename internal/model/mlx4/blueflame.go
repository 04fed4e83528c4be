package mlx4

import (
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/model/connectx"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	blueFlamePage = 1
	// blueFlameSize is that of a register, whose halves the provider uses in turn.
	blueFlameSize = 512
	// blueFlameQPN is the offset of the word of a WQE in which the provider puts the QPN, above the size.
	blueFlameQPN = 4
)

// blueFlame is half a register. The provider copies a lone short WQE there instead of ringing the doorbell.
// The next copy may overwrite it, and the ring has the WQE too, so it serves only to name the QP.
type blueFlame struct{ word *atomic.Uint32 }

func blueFlameHalves(page []byte) [2]blueFlame {
	return [2]blueFlame{
		{abi.At[atomic.Uint32](page, blueFlameQPN)}, {abi.At[atomic.Uint32](page, blueFlameSize/2+blueFlameQPN)},
	}
}

// take empties the half, and returns the QP that wrote to it last, if any did.
func (b blueFlame) take() (qpn roce.QPN, written bool) {
	qpnAndSize := connectx.TakeDoorbell(b.word)
	return roce.QPN(qpnAndSize >> 8), qpnAndSize != 0
}
