package roce

import (
	"fmt"
	"time"
)

// Syndrome is the first byte of an acknowledgement header.
type Syndrome uint8

// The syndromes of an ACK without a credit count, and of the NAKs.
const (
	Ack                Syndrome = 0x1f
	NakSequence        Syndrome = 0x60
	NakInvalidRequest  Syndrome = 0x61
	NakRemoteAccess    Syndrome = 0x62
	NakRemoteOperation Syndrome = 0x63
)

// NakRNR returns the receiver-not-ready syndrome for a 5-bit timer code.
func NakRNR(timer uint8) Syndrome { return 0x20 | Syndrome(timer&0x1f) }

// IsAck reports whether s is a positive acknowledgement.
func (s Syndrome) IsAck() bool { return s&0x60 == 0 }

// IsRNR reports whether s says that the receiver was not ready.
func (s Syndrome) IsRNR() bool { return s&0x60 == 0x20 }

// RNRDelay returns how long a receiver-not-ready syndrome asks the sender to wait.
func (s Syndrome) RNRDelay() time.Duration {
	const unit = 10 * time.Microsecond
	switch code := s & 0x1f; {
	case code == 0:
		return unit << 16
	case code == 1:
		return unit
	case code%2 == 0:
		return unit << (code / 2)
	default:
		return 3 * unit << (code/2 - 1)
	}
}

func (s Syndrome) String() string {
	switch {
	case s.IsAck():
		return "ACK"
	case s.IsRNR():
		return "RNR NAK"
	case s == NakSequence:
		return "NAK (sequence error)"
	case s == NakInvalidRequest:
		return "NAK (invalid request)"
	case s == NakRemoteAccess:
		return "NAK (remote access error)"
	case s == NakRemoteOperation:
		return "NAK (remote operation error)"
	}
	return fmt.Sprintf("NAK (syndrome %#x)", uint8(s))
}
