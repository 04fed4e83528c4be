package mlx4entry

import (
	"strings"
	"testing"

	"github.com/rxed-project/rxed/internal/ib"
)

// Package mlx4ring's tests decode all that a provider writes. These are the sizes that none would.
func TestASizeMustFitTheSlotAndTheOperands(t *testing.T) {
	const sizeAt, fence = 7, 0x40
	for _, c := range []struct {
		stride, payload int
		size            byte
		refusal         string
	}{
		{stride: 64, size: 3, payload: 16},
		{stride: 1024, size: fence, payload: 992},
		{stride: 64, size: fence, refusal: "size field is 0"},
		{stride: 64, size: 5, refusal: "80 bytes exceeds the queue's stride of 64"},
		{stride: 64, size: 1, refusal: "no room for the operands"},
	} {
		wqe := make([]byte, c.stride)
		wqe[OpcodeOffset], wqe[sizeAt] = SendCode(ib.Write), c.size
		payload, err := SendFormat{Type: ib.RC}.Decode(new(ib.SendRequest), wqe)
		if len(payload) != c.payload || (err == nil) != (c.refusal == "") ||
			err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v: got %d bytes and %v", c, len(payload), err)
		}
	}
}
