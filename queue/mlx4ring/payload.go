package mlx4ring

import (
	"fmt"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/wire/roce"
)

// inlineHeader is the size of the length that precedes each piece of inline data.
const inlineHeader = 4

type sge = struct {
	Addr   uint64
	Length uint32
	Key    roce.Key
}

// SGE is any type for a range of registered memory, so that lists need no conversion.
type SGE interface{ ~sge }

func putData(segment []byte, s sge) {
	data := abi.At[abi.Mlx4Data](segment, 0)
	be.PutUint32(data.ByteCount[:], s.Length)
	be.PutUint32(data.LKey[:], uint32(s.Key))
	be.PutUint64(data.Addr[:], s.Addr)
}

func dataOf(segment []byte) sge {
	data := abi.At[abi.Mlx4Data](segment, 0)
	return sge{be.Uint64(data.Addr[:]), be.Uint32(data.ByteCount[:]), roce.Key(be.Uint32(data.LKey[:]))}
}

func wholeUnits(n int) int { return (n + unit - 1) &^ (unit - 1) }

// putPayload writes a send's payload at an offset of its WQE, and returns where it ends.
func putPayload[S SGE](wqe []byte, at int, sges []S, inline []byte) int {
	for _, s := range sges {
		putData(wqe[at:], sge(s))
		at += unit
	}
	for len(inline) > 0 {
		boundary := at - at%abi.Mlx4InlineAlign + abi.Mlx4InlineAlign
		n := copy(wqe[at+inlineHeader:boundary], inline)
		be.PutUint32(wqe[at:], abi.Mlx4Inline|uint32(n))
		at, inline = at+wholeUnits(inlineHeader+n), inline[n:]
	}
	return at
}

// AppendPayload adds the segments that [Send.Decode] returned to a gather list and to inline data.
func AppendPayload[S SGE](sges []S, inline, segments []byte) ([]S, []byte, error) {
	for len(segments) >= unit {
		length := be.Uint32(segments)
		if length&abi.Mlx4Inline == 0 {
			sges, segments = append(sges, S(dataOf(segments))), segments[unit:]
			continue
		}
		// An SGE of no length has this form too.
		length &^= abi.Mlx4Inline
		if length > uint32(len(segments)-inlineHeader) {
			return sges, inline, fmt.Errorf("an inline segment of %d bytes runs past the end of the WQE", length)
		}
		end := inlineHeader + int(length)
		inline, segments = append(inline, segments[inlineHeader:end]...), segments[wholeUnits(end):]
	}
	return sges, inline, nil
}

// PutScatter writes a receive's scatter list, and ends it if it does not fill the room.
func PutScatter[S SGE](list []byte, sges []S) {
	if end := putPayload(list, 0, sges, nil); end < len(list) {
		putData(list[end:], sge{Key: abi.Mlx4EndKey})
	}
}

// AppendScatter adds the ranges of a receive's scatter list, except empty ones, to sges.
func AppendScatter[S SGE](sges []S, list []byte) []S {
	for ; len(list) >= unit; list = list[unit:] {
		s := dataOf(list)
		if s.Key == abi.Mlx4EndKey {
			break
		}
		if s.Length > 0 {
			sges = append(sges, S(s))
		}
	}
	return sges
}

// SharedScatter returns the scatter list of a shared receive queue's WQE.
func SharedScatter(wqe []byte) []byte { return wqe[abi.Size[abi.Mlx4Link]():] }

// Link returns the slot that follows a WQE of a shared receive queue.
func (s Shape) Link(wqe []byte) uint32 {
	return uint32(be.Uint16(abi.At[abi.Mlx4Link](wqe, 0).NextWQEIndex[:])) & (s.Count - 1)
}

// PutLink names the slot that follows a WQE of a shared receive queue.
func (s Shape) PutLink(wqe []byte, next uint32) {
	be.PutUint16(abi.At[abi.Mlx4Link](wqe, 0).NextWQEIndex[:], uint16(next&(s.Count-1)))
}
