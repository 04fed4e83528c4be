package cm

import (
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// An RNIC sends up to 255 bytes of private data, and says how many. The length goes in a reserved field of the
// MAD's header, and what the MAD has no room for follows it. So any peer understands a message whose data fits.
const (
	lengthStatedAt = 18
	lengthAt       = 19
)

// message is a connection message with what an RNIC adds.
type message struct {
	roce.CMMessage
	extent
}

// extent describes private data beyond what a MAD says.
type extent struct {
	// stated says that an RNIC sent the data, and that length is set.
	stated   bool
	length   uint8
	overflow []byte
}

func (m *message) encode() []byte {
	b := m.Append(nil)
	b[lengthStatedAt], b[lengthAt] = bit(m.stated), m.length
	return append(b, m.overflow...)
}

func (m *message) decode(b []byte) error {
	n := min(len(b), roce.CMLen)
	if err := m.Decode(b[:n]); err != nil {
		return err
	}
	m.stated, m.length = b[lengthStatedAt] == 1, b[lengthAt]
	if overflow := b[n:]; len(overflow) > 0 && (!m.stated || len(overflow) > int(m.length)) {
		return roce.ErrLength
	}
	m.overflow = slices.Clone(b[n:])
	return nil
}

func privateData(param *abi.CMConnParam) []byte { return param.PrivateData[:param.PrivateDataLen] }

// fillPrivateData copies a program's private data into the room that a message has for it.
func fillPrivateData(room, data []byte) error {
	if len(data) > len(room) {
		return ib.Refuse(syscall.EINVAL, "%d bytes of private data are more than the %d that the message can carry",
			len(data), len(room))
	}
	copy(room, data)
	return nil
}

// pack is fillPrivateData for a connection, where the device decides how much there may be.
func (d *devicePort) pack(room, data []byte) (extent, error) {
	if !d.Model.Profile().RNIC {
		return extent{}, fillPrivateData(room, data)
	}
	return extent{stated: true, length: uint8(len(data)), overflow: slices.Clone(data[copy(room, data):])}, nil
}

// unpack returns the private data that starts in room, as the connection's program is to see it.
func (c *connection) unpack(room []byte, e extent) []byte {
	data := slices.Concat(room, e.overflow)
	if c.iWARP && e.stated || len(e.overflow) > 0 {
		return data[:min(len(data), int(e.length))]
	}
	return data
}
