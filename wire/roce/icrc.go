package roce

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
)

// ICRCLen is the length of the invariant CRC that ends every datagram.
const ICRCLen = 4

// register is the state of a CRC-32 computation. The masked headers are fed to
// it word by word: a buffer passed to hash/crc32 would escape to the heap.
type register uint32

var wordTables = func() (t [4][256]uint32) {
	t[0] = *crc32.IEEETable
	for k := 1; k < len(t); k++ {
		for i, v := range t[k-1] {
			t[k][i] = t[0][uint8(v)] ^ v>>8
		}
	}
	return t
}()

// word feeds four bytes, given as a big-endian number.
func (r register) word(w uint32) register {
	v := uint32(r) ^ bits.ReverseBytes32(w)
	return register(wordTables[3][uint8(v)] ^ wordTables[2][uint8(v>>8)] ^
		wordTables[1][uint8(v>>16)] ^ wordTables[0][v>>24])
}

func (r register) words(b []byte) register {
	for ; len(b) >= 4; b = b[4:] {
		r = r.word(be.Uint32(b))
	}
	return r
}

// afterLRH is the state after the ones that stand for InfiniBand's local route header.
var afterLRH = register(0xffffffff).word(0xffffffff).word(0xffffffff)

// ICRC returns the invariant CRC of an encoded packet in this envelope. It goes
// on the wire in little-endian order. It covers everything from the IP header
// on, with ones in place of the fields that a router may change.
func (e *Envelope) ICRC(packet []byte) uint32 {
	src, dst := e.Src.As16(), e.Dst.As16()
	n := uint32(uint16(udpLen + len(packet) + ICRCLen))
	r := afterLRH
	if e.isIPv4() {
		r = r.word(0x45ff<<16 | (ipv4Len+n)&0xffff).word(uint32(e.ID)<<16 | uint32(e.ipv4Flags()))
		r = r.word(0xff00ffff | protocolUDP<<16).words(src[12:]).words(dst[12:])
	} else {
		r = r.word(0x6fffffff).word(n<<16 | protocolUDP<<8 | 0xff).words(src[:]).words(dst[:])
	}
	r = r.word(uint32(e.SrcPort)<<16 | Port).word(n<<16 | 0xffff)
	if len(packet) >= 8 {
		r = r.word(be.Uint32(packet)).word(be.Uint32(packet[4:]) | 0xff<<24)
		packet = packet[8:]
	}
	return crc32.Update(^uint32(r), crc32.IEEETable, packet)
}

// residue returns the difference between a datagram's ICRC and the right one.
func (e *Envelope) residue(datagram []byte) (uint32, error) {
	n := len(datagram) - ICRCLen
	if n < bthLen || n%4 != 0 || len(datagram) > 0xffff-udpLen {
		return 0, ErrLength
	}
	return e.ICRC(datagram[:n]) ^ binary.LittleEndian.Uint32(datagram[n:]), nil
}

// Verify checks the ICRC of a UDP payload that arrived in this envelope. The
// error is [ErrLength] or [ErrICRC].
func (e *Envelope) Verify(datagram []byte) error {
	residue, err := e.residue(datagram)
	if residue != 0 {
		return ErrICRC
	}
	return err
}

// RecoverID is [Envelope.Verify] for a receiver that cannot see the IPv4 ID,
// such as a UDP socket. It sets e.ID to the one value for which the ICRC is
// right, and is fastest if e.ID already holds it. That spends half of the ICRC:
// one random datagram in 65,536 passes. Over IPv6 it is the same as Verify.
func (e *Envelope) RecoverID(datagram []byte) error {
	residue, err := e.residue(datagram)
	if residue == 0 {
		return err
	}
	if !e.isIPv4() {
		return ErrICRC
	}
	// A CRC is linear, so the residue is the error in the ID, multiplied by x
	// once for each bit from the ID to the ICRC. Divide that out again.
	const idOffset = 4
	for n := uint(ipv4Len-idOffset+udpLen+len(datagram)-ICRCLen) / 4; n != 0; n &= n - 1 {
		residue = multiply(residue, rewind[bits.TrailingZeros(n)])
	}
	if residue>>16 != 0 {
		return ErrICRC
	}
	e.ID ^= bits.ReverseBytes16(uint16(residue))
	return nil
}

// rewind[k] undoes 2^k words of input: it is x^(-32·2^k) modulo the polynomial.
var rewind = func() (powers [15]uint32) {
	const inverseOfX = (crc32.IEEE&0x7fffffff)<<1 | 1
	v := uint32(inverseOfX)
	for range 5 {
		v = multiply(v, v)
	}
	for k := range powers {
		powers[k], v = v, multiply(v, v)
	}
	return powers
}()

// multiply returns a·b modulo the CRC-32 polynomial. The top bit stands for x^0.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ crc32.IEEE&-(b&1)
	}
	return product
}
