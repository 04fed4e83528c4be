package rdmanet

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"syscall"

	"github.com/rxed-project/rxed/verbs"
)

// The wire format, as docs/streams.md describes it.
const (
	magic   = "RDNT"
	version = 1

	preambleSize = 8
	greetingSize = 24
	messageSize  = 24

	// credits is the number of receives that each end keeps posted.
	credits = 32

	minBufferSize = 4 << 10
	maxBufferSize = 1 << 30
)

var be = binary.BigEndian

func violation(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), syscall.EPROTO)
}

// rejection says why a listener has refused a connection.
type rejection uint8

const (
	notRejected rejection = iota
	badGreeting
	noBuffers
)

// preamble starts a greeting, and is the whole of a rejection. It is the same in every version.
func preamble(why rejection) []byte { return append([]byte(magic), version, byte(why), 0, 0) }

func hasPreamble(b []byte) bool { return len(b) >= preambleSize && bytes.HasPrefix(b, []byte(magic)) }

func checkVersion(theirs byte) error {
	if theirs != version {
		return violation("the peer speaks version %d of rdmanet's protocol, and this end version %d", theirs, version)
	}
	return nil
}

// parseRejection returns nil if the private data of a rejection gives no reason.
func parseRejection(b []byte) error {
	if !hasPreamble(b) {
		return nil
	}
	if err := checkVersion(b[4]); err != nil || rejection(b[5]) != noBuffers {
		return err
	}
	return fmt.Errorf("the listener could not register a connection's buffers: %w", syscall.ECONNREFUSED)
}

// greeting returns the private data that offers a ring to the peer.
func greeting(ring verbs.RemoteBuffer) []byte {
	b := be.AppendUint64(preamble(notRejected), ring.Addr)
	return be.AppendUint32(be.AppendUint32(b, uint32(ring.Length)), uint32(ring.Key))
}

func parseGreeting(b []byte) (ring verbs.RemoteBuffer, err error) {
	if !hasPreamble(b) {
		return ring, violation("the peer does not speak rdmanet's protocol")
	}
	if err := checkVersion(b[4]); err != nil {
		return ring, err
	}
	if len(b) < greetingSize {
		return ring, violation("the peer's greeting has only %d bytes", len(b))
	}
	ring.Addr, ring.Length, ring.Key = be.Uint64(b[8:]), uint64(be.Uint32(b[16:])), verbs.Key(be.Uint32(b[20:]))
	if ring.Length < minBufferSize || ring.Length > maxBufferSize || ring.Addr > math.MaxUint64-ring.Length {
		return ring, violation("the peer offers a ring of %d bytes at %#x", ring.Length, ring.Addr)
	}
	return ring, nil
}

type flags uint32

const (
	// flagFinished says that the sender will write no more.
	flagFinished flags = 1 << iota
	// flagClosed says that it will read no more either.
	flagClosed
	// flagProbe asks for a message in return.
	flagProbe

	// lastingFlags are in every message after the first that has them.
	lastingFlags = flagFinished | flagClosed
	knownFlags   = lastingFlags | flagProbe
)

// message is the state of its sender. Each count runs from the start of the connection.
type message struct {
	flags flags
	// received counts the messages whose receives have been posted again. It wraps.
	received uint32
	// written counts the bytes put into the other end's ring, and read those taken out of the sender's own.
	written, read uint64
}

func (m message) put(b *[messageSize]byte) {
	be.PutUint32(b[0:], uint32(m.flags))
	be.PutUint32(b[4:], m.received)
	be.PutUint64(b[8:], m.written)
	be.PutUint64(b[16:], m.read)
}

func parseMessage(b []byte) (message, error) {
	if len(b) != messageSize {
		return message{}, violation("the peer sent a message of %d bytes", len(b))
	}
	m := message{flags(be.Uint32(b)), be.Uint32(b[4:]), be.Uint64(b[8:]), be.Uint64(b[16:])}
	if m.flags&^knownFlags != 0 || m.flags&lastingFlags == flagClosed {
		return m, violation("the peer sent the flags %#x", uint32(m.flags))
	}
	return m, nil
}
