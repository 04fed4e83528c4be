package roce

// DCVersion1 is the version of the [DC] service that [DCMessage] describes.
const DCVersion1 = 1

// DCConnection names the connection of one DC initiator to one target. The target chooses it when it accepts.
// Until then, packets bear a number that the initiator chose for its attempt.
type DCConnection uint32

// DCCause is why a target sends a [DCReject].
type DCCause uint8

// The causes.
const (
	// DCNoTarget says that the QP number is not that of a DC target in RTR.
	DCNoTarget DCCause = iota + 1
	DCWrongKey
	// DCBusy says that the target has all the connections that it can hold, for now.
	DCBusy
	DCWrongVersion
	// DCExpired says that the target has dropped a connection whose lease ran out.
	DCExpired
)

// dcMessageLen is the length of a message of this version.
const dcMessageLen = 24

// DCMessage is the payload of the packets from [DCConnect] to [DCDisconnect].
// All versions are to have at least its length, and Version, Cause and Source in the same places.
type DCMessage struct {
	Version uint8
	// Source is the QP that sends it.
	Source QPN
	// Cause is that of a DCReject.
	Cause DCCause

	// Key, Reads and Lease are those of a DCConnect, whose PSN is that of the first request.
	Key DCKey
	// Reads is how many reads and atomics the initiator may have outstanding.
	Reads uint8
	// Lease is for how many seconds of silence the target is asked to keep the connection.
	Lease uint16

	// Connection is what a DCAccept grants.
	Connection DCConnection
}

// Append appends the message's 24 bytes to b.
func (m *DCMessage) Append(b []byte) []byte {
	b = append(b, m.Version, uint8(m.Cause), m.Reads, 0)
	b = be.AppendUint32(b, uint32(m.Source&mask24))
	b = be.AppendUint64(b, uint64(m.Key))
	b = be.AppendUint32(b, uint32(m.Lease))
	return be.AppendUint32(b, uint32(m.Connection))
}

// Decode sets m from a payload of any version. The error is [ErrLength], and leaves m unchanged.
func (m *DCMessage) Decode(b []byte) error {
	if len(b) < dcMessageLen {
		return ErrLength
	}
	*m = DCMessage{
		Version: b[0], Cause: DCCause(b[1]), Reads: b[2], Source: QPN(be.Uint32(b[4:]) & mask24),
		Key: DCKey(be.Uint64(b[8:])), Lease: be.Uint16(b[18:]), Connection: DCConnection(be.Uint32(b[20:])),
	}
	return nil
}
