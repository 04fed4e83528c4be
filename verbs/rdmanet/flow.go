package rdmanet

// role is an end's part in the handshake.
type role bool

const dialled, accepted role = true, false

// flow is the protocol's state at one end. It decides what may be written, read and sent, and does none of it.
type flow struct {
	// size is that of this end's ring and of its send buffer, and peerSize that of the peer's ring.
	size, peerSize uint64
	// now is what this end has to tell, told is what it last sent, and heard is the peer's last message.
	now, told, heard message
	// delivered counts the bytes whose sends have completed, which frees their part of the send buffer.
	delivered uint64
	// sent counts messages, and wraps. Those that are incomplete still hold places in the send queue.
	sent       uint32
	incomplete int
	// mute holds until the dialler's first message has come: on iWARP, the other end must not send before that.
	mute bool
	// owed says that a message is due even if it has no news.
	owed bool
}

func newFlow(size, peerSize uint64, r role) flow {
	return flow{size: size, peerSize: peerSize, mute: r == accepted, owed: r == dialled}
}

// readable counts the bytes that wait in this end's ring.
func (f *flow) readable() uint64 { return f.heard.written - f.now.read }

// writable counts the bytes that fit both the send buffer and the peer's ring. So whatever Write has taken can be
// delivered without the help of the peer's program.
func (f *flow) writable() uint64 {
	return min(f.delivered+f.size, f.heard.read+f.peerSize) - f.now.written
}

// hear takes the peer's next message, unless it breaks the protocol.
func (f *flow) hear(m message) error {
	last := f.heard
	switch {
	case m.received-last.received > f.sent-last.received:
		return violation("the peer counts %d messages, of %d that were sent", m.received, f.sent)
	case m.read < last.read || m.read > f.told.written:
		return violation("the peer claims to have read %d bytes, after %d, of %d", m.read, last.read, f.told.written)
	case m.written < last.written || m.written > f.told.read+f.size:
		return violation("the peer claims to have written %d bytes, after %d, with room for %d",
			m.written, last.written, f.told.read+f.size)
	case last.flags&lastingFlags&^m.flags != 0, last.flags&flagFinished != 0 && m.written != last.written:
		return violation("the peer went on after the end of its stream")
	}
	f.heard, f.mute = m, false
	f.now.received++
	f.owed = f.owed || m.flags&flagProbe != 0
	if m.flags&flagClosed != 0 {
		f.now.flags |= lastingFlags
	}
	return nil
}

// due reports whether there is a message to send, and credit for it.
func (f *flow) due() bool {
	// The last credit is kept for a message that returns some. Otherwise both ends could run out at once.
	left := credits - (f.sent - f.heard.received)
	returned := f.now.received - f.told.received
	if f.mute || f.incomplete == credits || left == 0 || left == 1 && returned == 0 {
		return false
	}
	if f.told.flags&flagClosed != 0 { // the peer may need credits for its answer
		return f.heard.flags&flagClosed == 0 && returned >= credits/2
	}
	return f.owed || f.behind() || returned >= credits/2 || f.now.read-f.told.read >= f.size/4
}

// behind reports whether bytes or flags wait for a message.
func (f *flow) behind() bool { return f.now.written != f.told.written || f.now.flags != f.told.flags }

// tell returns the message that is due, and the position from which the stream must be written before it.
func (f *flow) tell() (m message, from uint64) {
	m, from = f.now, f.told.written
	f.now.flags &= lastingFlags
	f.told, f.owed = f.now, false
	f.sent++
	f.incomplete++
	return m, from
}

// complete notes that the send of the oldest incomplete message, which counted so many bytes, has completed.
func (f *flow) complete(written uint64) {
	f.delivered = written
	f.incomplete--
}

// ended reports whether both ends have closed, and nothing is left on its way.
func (f *flow) ended() bool { return f.heard.flags&f.told.flags&flagClosed != 0 && f.incomplete == 0 }
