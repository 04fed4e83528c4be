package roce

import (
	"encoding/binary"
	"errors"
)

// The reasons for which a packet or frame does not decode.
var (
	ErrNotRoCE = errors.New("roce: not an unfragmented UDP datagram for port 4791")
	ErrLength  = errors.New("roce: length does not fit the headers")
	ErrOpcode  = errors.New("roce: unknown opcode or header version")
	ErrICRC    = errors.New("roce: wrong ICRC")
)

const (
	bthLen = 12
	mask24 = 1<<24 - 1
	// cnpReservedLen is what follows the base transport header of a CNP.
	cnpReservedLen = 16

	// Bits of the base transport header's second byte.
	solicitedBit = 0x80
	migReqBit    = 0x40
	padShift     = 4
	versionMask  = 0x0f

	// Bits above the destination QP and above the PSN.
	fecnBit   = 1 << 31
	becnBit   = 1 << 30
	ackReqBit = 1 << 31
)

var be = binary.BigEndian

var headerLens = func() (table [256]uint8) {
	sizes := map[Headers]uint8{
		DETH: 8, XRCETH: 4, FETH: 4, RETH: 16, AtomicETH: 28, AETH: 4, AtomicAckETH: 8, ImmDt: 4, IETH: 4, DCETH: 4,
	}
	for op := range table {
		table[op] = bthLen
		for header, size := range sizes {
			if opcodes[op].headers&header != 0 {
				table[op] += size
			}
		}
	}
	table[CNP] += cnpReservedLen
	return table
}()

func bitIf[T uint8 | uint32](set bool, bit T) T {
	if set {
		return bit
	}
	return 0
}

func (p *Packet) payload() []byte {
	if p.Opcode.Headers()&Payload == 0 {
		return nil
	}
	return p.Payload
}

// Len returns how many bytes [Packet.Append] appends.
func (p *Packet) Len() int { return int(headerLens[p.Opcode]) + (len(p.payload())+3)&^3 }

// Append appends the packet's headers, payload and padding, but no ICRC, to b.
func (p *Packet) Append(b []byte) []byte {
	payload := p.payload()
	pad := -len(payload) & 3
	flags := bitIf[uint8](p.Solicited, solicitedBit) | bitIf[uint8](p.MigReq, migReqBit) | uint8(pad)<<padShift
	b = append(b, uint8(p.Opcode), flags)
	b = be.AppendUint16(b, uint16(p.PKey))
	b = be.AppendUint32(b, bitIf[uint32](p.FECN, fecnBit)|bitIf[uint32](p.BECN, becnBit)|uint32(p.DestQP&mask24))
	b = be.AppendUint32(b, bitIf[uint32](p.AckReq, ackReqBit)|uint32(p.PSN&MaxPSN))
	if headers := p.Opcode.Headers(); headers != Payload {
		b = p.appendExtensions(b, headers)
	}
	var zeros [3]byte
	return append(append(b, payload...), zeros[:pad]...)
}

func (p *Packet) appendExtensions(b []byte, headers Headers) []byte {
	if headers&DCETH != 0 {
		b = be.AppendUint32(b, uint32(p.Connection))
	}
	if headers&DETH != 0 {
		b = be.AppendUint32(b, uint32(p.QKey))
		b = be.AppendUint32(b, uint32(p.SrcQP&mask24))
	}
	if headers&XRCETH != 0 {
		b = be.AppendUint32(b, uint32(p.SRQ&mask24))
	}
	if headers&FETH != 0 {
		b = append(b, 0, 0, 0, p.Selectivity&3<<4|p.Placement&0xf)
	}
	if headers&(RETH|AtomicETH) != 0 {
		b = be.AppendUint64(b, p.VA)
		b = be.AppendUint32(b, uint32(p.RKey))
	}
	if headers&RETH != 0 {
		b = be.AppendUint32(b, p.Length)
	}
	if headers&AtomicETH != 0 {
		b = be.AppendUint64(b, p.SwapAdd)
		b = be.AppendUint64(b, p.Compare)
	}
	if headers&AETH != 0 {
		b = be.AppendUint32(b, uint32(p.Syndrome)<<24|p.MSN&mask24)
	}
	if headers&AtomicAckETH != 0 {
		b = be.AppendUint64(b, p.Original)
	}
	if headers&ImmDt != 0 {
		b = be.AppendUint32(b, p.Immediate)
	}
	if headers&IETH != 0 {
		b = be.AppendUint32(b, uint32(p.Invalidate))
	}
	if p.Opcode == CNP {
		var reserved [cnpReservedLen]byte
		b = append(b, reserved[:]...)
	}
	return b
}

// Decode sets p from b, which holds headers, payload and padding, but no ICRC.
// The payload refers to b. Reserved bits are ignored. The error is [ErrLength]
// or [ErrOpcode], and leaves p unchanged.
func (p *Packet) Decode(b []byte) error {
	if len(b) < bthLen {
		return ErrLength
	}
	op := Opcode(b[0])
	if !op.Valid() || b[1]&versionMask != 0 {
		return ErrOpcode
	}
	headers := op.Headers()
	start, end := int(headerLens[op]), len(b)-int(b[1]>>padShift&3)
	if len(b)%4 != 0 || end < start || headers&Payload == 0 && len(b) != start {
		return ErrLength
	}
	qp, psn := be.Uint32(b[4:]), be.Uint32(b[8:])
	*p = Packet{
		Opcode:    op,
		Solicited: b[1]&solicitedBit != 0,
		MigReq:    b[1]&migReqBit != 0,
		PKey:      PKey(be.Uint16(b[2:])),
		FECN:      qp&fecnBit != 0,
		BECN:      qp&becnBit != 0,
		DestQP:    QPN(qp & mask24),
		AckReq:    psn&ackReqBit != 0,
		PSN:       PSN(psn) & MaxPSN,
	}
	if end > start {
		p.Payload = b[start:end]
	}
	if start > bthLen {
		p.decodeExtensions(b[bthLen:start], headers)
	}
	return nil
}

// words yields big-endian numbers from bytes whose length has been checked.
type words []byte

func (w *words) next32() uint32 {
	v := be.Uint32(*w)
	*w = (*w)[4:]
	return v
}

func (w *words) next64() uint64 { return uint64(w.next32())<<32 | uint64(w.next32()) }

func (p *Packet) decodeExtensions(w words, headers Headers) {
	if headers&DCETH != 0 {
		p.Connection = DCConnection(w.next32())
	}
	if headers&DETH != 0 {
		p.QKey, p.SrcQP = QKey(w.next32()), QPN(w.next32()&mask24)
	}
	if headers&XRCETH != 0 {
		p.SRQ = SRQN(w.next32() & mask24)
	}
	if headers&FETH != 0 {
		v := uint8(w.next32())
		p.Selectivity, p.Placement = v>>4&3, v&0xf
	}
	if headers&(RETH|AtomicETH) != 0 {
		p.VA, p.RKey = w.next64(), Key(w.next32())
	}
	if headers&RETH != 0 {
		p.Length = w.next32()
	}
	if headers&AtomicETH != 0 {
		p.SwapAdd, p.Compare = w.next64(), w.next64()
	}
	if headers&AETH != 0 {
		v := w.next32()
		p.Syndrome, p.MSN = Syndrome(v>>24), v&mask24
	}
	if headers&AtomicAckETH != 0 {
		p.Original = w.next64()
	}
	if headers&ImmDt != 0 {
		p.Immediate = w.next32()
	}
	if headers&IETH != 0 {
		p.Invalidate = Key(w.next32())
	}
}
