package roce

import (
	"errors"
	"net/netip"
)

// ManagementQKey admits a datagram to queue pair 1.
const ManagementQKey QKey = 0x80010000

// CMLen is the length of every connection management message.
const CMLen = 256

// ErrNotCM is the error for a datagram that is not one of the messages of [CMBody].
var ErrNotCM = errors.New("roce: not a known connection management message")

// cmPrefix is base version 1, the communication management class, its version 2, and the method "send".
const cmPrefix uint32 = 0x01070203

// CMMessage is a connection management message: the payload of a UD send to
// [ManagementQPN]. Chapter 12 of the InfiniBand specification defines them.
type CMMessage struct {
	// TID names a transaction. An answer repeats that of its request.
	TID uint64
	// Modifier carries the options of enhanced connection establishment.
	Modifier uint32
	Body     CMBody
}

// CMBody is a pointer to one of [CMRequest], [CMReceipt], [CMReject], [CMReply],
// [CMReady], [CMDisconnect], [CMDisconnectReply], [CMLookup] and [CMLookupReply].
type CMBody interface {
	// Name returns the specification's name for the message, such as REQ.
	Name() string
	attribute() uint16
	fields(c *bitCursor)
}

var cmBodies = map[uint16]func() CMBody{
	attributeREQ:     func() CMBody { return new(CMRequest) },
	attributeMRA:     func() CMBody { return new(CMReceipt) },
	attributeREJ:     func() CMBody { return new(CMReject) },
	attributeREP:     func() CMBody { return new(CMReply) },
	attributeRTU:     func() CMBody { return new(CMReady) },
	attributeDREQ:    func() CMBody { return new(CMDisconnect) },
	attributeDREP:    func() CMBody { return new(CMDisconnectReply) },
	attributeSIDRREQ: func() CMBody { return new(CMLookup) },
	attributeSIDRREP: func() CMBody { return new(CMLookupReply) },
}

func (m *CMMessage) header(c *bitCursor, prefix *uint32, attribute *uint16) {
	number(c, prefix, 32)
	c.skip(32)
	number(c, &m.TID, 64)
	number(c, attribute, 16)
	c.skip(16)
	number(c, &m.Modifier, 32)
}

// Append appends the message's [CMLen] bytes to b. Numbers are cut to the width of their fields.
func (m *CMMessage) Append(b []byte) []byte {
	b = append(b, make([]byte, CMLen)...)
	c := bitCursor{b: b[len(b)-CMLen:], encode: true}
	prefix, attribute := cmPrefix, m.Body.attribute()
	m.header(&c, &prefix, &attribute)
	m.Body.fields(&c)
	return b
}

// Decode sets m from a packet's payload, which it does not retain. Reserved bits
// are ignored. The error is [ErrLength] or [ErrNotCM], and leaves m unchanged.
func (m *CMMessage) Decode(b []byte) error {
	if len(b) != CMLen {
		return ErrLength
	}
	var (
		decoded   CMMessage
		prefix    uint32
		attribute uint16
	)
	c := bitCursor{b: b}
	decoded.header(&c, &prefix, &attribute)
	newBody := cmBodies[attribute]
	if prefix != cmPrefix || newBody == nil {
		return ErrNotCM
	}
	decoded.Body = newBody()
	decoded.Body.fields(&c)
	*m = decoded
	return nil
}

// CMAddressesLen is the length of encoded [CMAddresses].
const CMAddressesLen = 36

// CMAddresses starts the private data of a request that was made by IP address
// (annex A11). The destination port is in the request's [ServiceID].
type CMAddresses struct {
	// Src and Dst are both plain IPv4, or both IPv6.
	Src netip.AddrPort
	Dst netip.Addr
}

// Append appends the addresses to b.
func (a *CMAddresses) Append(b []byte) []byte {
	version, src, dst := byte(6), a.Src.Addr().As16(), a.Dst.As16()
	if a.Dst.Is4() {
		version = 4
		clear(src[:12])
		clear(dst[:12])
	}
	b = be.AppendUint16(append(b, 0, version<<4), a.Src.Port())
	return append(append(b, src[:]...), dst[:]...)
}

// Decode sets a from the start of a request's private data, and reports whether it holds addresses.
func (a *CMAddresses) Decode(b []byte) bool {
	if len(b) < CMAddressesLen || b[0] != 0 {
		return false
	}
	var src netip.Addr
	switch b[1] >> 4 {
	case 4:
		src, a.Dst = netip.AddrFrom4([4]byte(b[16:])), netip.AddrFrom4([4]byte(b[32:]))
	case 6:
		src, a.Dst = netip.AddrFrom16([16]byte(b[4:])), netip.AddrFrom16([16]byte(b[20:]))
	default:
		return false
	}
	a.Src = netip.AddrPortFrom(src, be.Uint16(b[2:]))
	return true
}

// bitCursor walks the fields of a message in either direction, so that each layout is written once.
type bitCursor struct {
	b      []byte
	bit    int
	encode bool
}

func (c *bitCursor) skip(width int) { c.bit += width }

type unsigned interface {
	~uint8 | ~uint16 | ~uint32 | ~uint64
}

func number[T unsigned](c *bitCursor, v *T, width int) { numberPart(c, v, 0, width) }

// numberPart moves width bits of v, of which the lowest is bit shift.
func numberPart[T unsigned](c *bitCursor, v *T, shift, width int) {
	for place := shift + width - 1; place >= shift; place-- {
		at, within := c.bit/8, 7-c.bit%8
		if c.encode {
			c.b[at] |= byte(*v>>place&1) << within
		} else {
			*v |= T(c.b[at]>>within&1) << place
		}
		c.bit++
	}
}

func (c *bitCursor) flag(v *bool) {
	bit := bitIf[uint8](*v, 1)
	number(c, &bit, 1)
	if !c.encode {
		*v = bit != 0
	}
}

func (c *bitCursor) bytes(v []byte) {
	if at := c.b[c.bit/8:]; c.encode {
		copy(at, v)
	} else {
		copy(v, at)
	}
	c.bit += 8 * len(v)
}
