package roce

// The connection management messages by their names in the specification, which Wireshark also shows.
type (
	// REQ is a request for a connection.
	REQ = CMRequest
	// MRA is a message receipt acknowledgement.
	MRA = CMReceipt
	// REJ is a rejection.
	REJ = CMReject
	// REP is the reply to a [REQ].
	REP = CMReply
	// RTU says that a connection is ready to use.
	RTU = CMReady
	// DREQ is a request to disconnect.
	DREQ = CMDisconnect
	// DREP is the reply to a [DREQ].
	DREP = CMDisconnectReply
	// SIDRREQ is a request for service ID resolution.
	SIDRREQ = CMLookup
	// SIDRREP is the reply to a [SIDRREQ].
	SIDRREP = CMLookupReply
	// SIDRStatus is the status in a [SIDRREP].
	SIDRStatus = LookupStatus
)

// The values of [SIDRStatus] by their names in Linux.
const (
	SIDRSuccess     = LookupFound
	SIDRUnsupported = LookupNoListener
	SIDRReject      = LookupRefused
)
