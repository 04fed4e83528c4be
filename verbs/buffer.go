package verbs

import (
	"fmt"
	"runtime"
)

// SGE is a range of local registered memory: a scatter-gather element. One of no length is left out of a request.
type SGE struct {
	Addr   uint64
	Length uint32
	Key    Key
}

// RemoteBuffer is a range of a peer's memory. It suits encoding/binary, encoding/json and their like.
type RemoteBuffer struct {
	Addr uint64
	// Length, unless 0, makes [QP.PostSend] refuse to go past the end.
	Length uint64
	Key    Key
}

// Slice returns n bytes of the buffer from offset on. It panics if they are out of range.
// With an n of 0 the result has no Length, and so no bound: a post may go past it, and an [OpFlush] covers the
// whole region.
func (b RemoteBuffer) Slice(offset, n int) RemoteBuffer {
	checkRange(offset, n, b.Length)
	return RemoteBuffer{Addr: b.Addr + uint64(offset), Length: uint64(n), Key: b.Key}
}

func checkRange(offset, n int, size uint64) {
	if offset < 0 || n < 0 || uint64(offset)+uint64(n) > size {
		panic(fmt.Sprintf("verbs: %d bytes at offset %d are outside a buffer of %d", n, offset, size))
	}
}

// wordSize is the alignment that a buffer's address keeps on every host, since atomics depend on it.
const wordSize = 8

// pins is buffers that stay in place, within a device's reach.
type pins struct {
	pinner    runtime.Pinner
	withdraws []func()
}

// pin returns the address at which the device reaches buf, which is not empty.
func (p *pins) pin(d *Device, buf []byte, alignment uint64) uint64 {
	p.pinner.Pin(&buf[0])
	if alignment == wordSize && len(buf) < wordSize {
		// It has no room for an atomic, and Go puts it at any address, which would keep a seed from repeating packets.
		alignment = 1
	}
	addr, withdraw := d.file.Expose(buf, alignment)
	p.withdraws = append(p.withdraws, withdraw)
	return addr
}

func (p *pins) release() {
	for _, withdraw := range p.withdraws {
		withdraw()
	}
	p.withdraws = nil
	p.pinner.Unpin()
}
