package roce

import (
	"fmt"
	"time"
)

const (
	attributeREQ     = 0x10
	attributeMRA     = 0x11
	attributeREJ     = 0x12
	attributeREP     = 0x13
	attributeRTU     = 0x14
	attributeDREQ    = 0x15
	attributeDREP    = 0x16
	attributeSIDRREQ = 0x17
	attributeSIDRREP = 0x18
)

// CommID is one end's name for a connection.
type CommID uint32

// CommIDs are the two names of a connection, as a message's sender sees them.
type CommIDs struct {
	Local, Remote CommID
}

func (ids *CommIDs) pair(c *bitCursor) {
	number(c, &ids.Local, 32)
	number(c, &ids.Remote, 32)
}

// ServiceID names what a request asks for. For services with IP addresses, the
// low 16 bits are the port and the rest is the port space.
type ServiceID uint64

// Timeout is a 5-bit exponent that stands for 4.096 µs times its power of two.
type Timeout uint8

// Duration returns the time that t stands for.
func (t Timeout) Duration() time.Duration { return 4096 << (t & 31) }

// CMTransport is the service of a requested connection: the transport service
// type in the low two bits, and the extended type above them.
type CMTransport uint8

// The services that can be connected.
const (
	CMTransportRC  CMTransport = 0
	CMTransportUC  CMTransport = 1
	CMTransportXRC CMTransport = 3 | 1<<2
)

// CMSubject says which message a [CMReceipt] or a [CMReject] is about.
type CMSubject uint8

// The subjects.
const (
	AboutRequest CMSubject = iota
	AboutReply
	AboutOther
)

// CMPath is a path in a [CMRequest]. Local is the requester's end.
type CMPath struct {
	LocalLID, RemoteLID uint16
	LocalGID, RemoteGID [16]byte
	FlowLabel           uint32
	Rate                uint8
	TrafficClass        uint8
	HopLimit            uint8
	SL                  uint8
	SubnetLocal         bool
	AckTimeout          Timeout
}

func (p *CMPath) fields(c *bitCursor) {
	number(c, &p.LocalLID, 16)
	number(c, &p.RemoteLID, 16)
	c.bytes(p.LocalGID[:])
	c.bytes(p.RemoteGID[:])
	number(c, &p.FlowLabel, 20)
	c.skip(6)
	number(c, &p.Rate, 6)
	number(c, &p.TrafficClass, 8)
	number(c, &p.HopLimit, 8)
	number(c, &p.SL, 4)
	c.flag(&p.SubnetLocal)
	c.skip(3)
	number(c, &p.AckTimeout, 5)
	c.skip(3)
}

// CMRequest asks for a connection.
type CMRequest struct {
	Local    CommID
	VendorID uint32
	Service  ServiceID
	GUID     [8]byte
	QKey     QKey
	QPN      QPN
	// ResponderResources and InitiatorDepth bound the reads and atomics that the requester serves and issues.
	ResponderResources, InitiatorDepth uint8
	// RemoteTimeout is how long the requester waits for an answer, and LocalTimeout how long it may take to give one.
	RemoteTimeout, LocalTimeout Timeout
	MaxRetries                  uint8
	Transport                   CMTransport
	FlowControl                 bool
	// StartingPSN is the first that the requester expects to receive.
	StartingPSN PSN
	// RetryCount and RNRRetry are for the other end's queue pair.
	RetryCount, RNRRetry uint8
	PKey                 PKey
	// MTU is 1 for 256 bytes, up to 5 for 4096.
	MTU                uint8
	SRQ                bool
	Primary, Alternate CMPath
	PrivateData        [92]byte
}

// Name returns "REQ".
func (*CMRequest) Name() string      { return "REQ" }
func (*CMRequest) attribute() uint16 { return attributeREQ }

func (m *CMRequest) fields(c *bitCursor) {
	number(c, &m.Local, 32)
	c.skip(8)
	number(c, &m.VendorID, 24)
	number(c, &m.Service, 64)
	c.bytes(m.GUID[:])
	c.skip(32)
	number(c, &m.QKey, 32)
	number(c, &m.QPN, 24)
	number(c, &m.ResponderResources, 8)
	c.skip(24) // end-to-end contexts belong to the reliable datagram service
	number(c, &m.InitiatorDepth, 8)
	c.skip(24)
	number(c, &m.RemoteTimeout, 5)
	numberPart(c, &m.Transport, 0, 2)
	c.flag(&m.FlowControl)
	number(c, &m.StartingPSN, 24)
	number(c, &m.LocalTimeout, 5)
	number(c, &m.RetryCount, 3)
	number(c, &m.PKey, 16)
	number(c, &m.MTU, 4)
	c.skip(1)
	number(c, &m.RNRRetry, 3)
	number(c, &m.MaxRetries, 4)
	c.flag(&m.SRQ)
	numberPart(c, &m.Transport, 2, 3)
	m.Primary.fields(c)
	m.Alternate.fields(c)
	c.bytes(m.PrivateData[:])
}

// CMReceipt says that a message has arrived, and that its answer will take longer.
type CMReceipt struct {
	CommIDs
	Subject        CMSubject
	ServiceTimeout Timeout
	PrivateData    [222]byte
}

// Name returns "MRA".
func (*CMReceipt) Name() string      { return "MRA" }
func (*CMReceipt) attribute() uint16 { return attributeMRA }

func (m *CMReceipt) fields(c *bitCursor) {
	m.pair(c)
	number(c, &m.Subject, 2)
	c.skip(6)
	number(c, &m.ServiceTimeout, 5)
	c.skip(3)
	c.bytes(m.PrivateData[:])
}

// RejectReason is why a connection was rejected.
type RejectReason uint16

// The reasons that programs commonly meet.
const (
	RejectNoResources  RejectReason = 3
	RejectTimeout      RejectReason = 4
	RejectNoListener   RejectReason = 8
	RejectTransport    RejectReason = 9
	RejectStale        RejectReason = 10
	RejectGID          RejectReason = 12
	RejectMTU          RejectReason = 26
	RejectConsumer     RejectReason = 28
	RejectVendorOption RejectReason = 35
)

var rejectReasons = map[RejectReason]string{
	1:                  "the peer has no queue pair to spare",
	RejectNoResources:  "the peer is out of resources",
	RejectTimeout:      "the peer gave up waiting",
	5:                  "the peer does not support the request",
	6:                  "the peer does not know the connection",
	RejectNoListener:   "nothing listens on that port",
	RejectTransport:    "the listener has another type of queue pair",
	RejectStale:        "the queue pair belongs to an earlier connection",
	RejectGID:          "the peer does not have that GID",
	13:                 "the peer does not have that LID",
	RejectMTU:          "the peer cannot use that path MTU",
	27:                 "the peer serves too few reads and atomics",
	RejectConsumer:     "the peer's program refused",
	RejectVendorOption: "the peer does not support the vendor's options",
}

func (r RejectReason) String() string {
	if text, ok := rejectReasons[r]; ok {
		return fmt.Sprintf("%s (reason %d)", text, uint16(r))
	}
	return fmt.Sprintf("reason %d", uint16(r))
}

// CMReject ends a connection that is being made.
type CMReject struct {
	CommIDs
	Subject CMSubject
	Reason  RejectReason
	// InfoLen bytes of Info add to the reason. A decoded InfoLen may exceed the array.
	InfoLen     uint8
	Info        [72]byte
	PrivateData [148]byte
}

// Name returns "REJ".
func (*CMReject) Name() string      { return "REJ" }
func (*CMReject) attribute() uint16 { return attributeREJ }

func (m *CMReject) fields(c *bitCursor) {
	m.pair(c)
	number(c, &m.Subject, 2)
	c.skip(6)
	number(c, &m.InfoLen, 7)
	c.skip(1)
	number(c, &m.Reason, 16)
	c.bytes(m.Info[:])
	c.bytes(m.PrivateData[:])
}

// CMReply accepts a [CMRequest]. Fields of the same name mean the same for its sender.
type CMReply struct {
	CommIDs
	VendorID uint32
	QKey     QKey
	// XRCQPN takes the place of QPN for an XRC target.
	QPN, XRCQPN                        QPN
	StartingPSN                        PSN
	ResponderResources, InitiatorDepth uint8
	AckDelay                           Timeout
	// Failover is 0 if the alternate path is accepted, and 1 if there is no support for one.
	Failover    uint8
	FlowControl bool
	RNRRetry    uint8
	SRQ         bool
	GUID        [8]byte
	PrivateData [196]byte
}

// Name returns "REP".
func (*CMReply) Name() string      { return "REP" }
func (*CMReply) attribute() uint16 { return attributeREP }

func (m *CMReply) fields(c *bitCursor) {
	m.pair(c)
	number(c, &m.QKey, 32)
	number(c, &m.QPN, 24)
	numberPart(c, &m.VendorID, 16, 8)
	number(c, &m.XRCQPN, 24)
	numberPart(c, &m.VendorID, 8, 8)
	number(c, &m.StartingPSN, 24)
	numberPart(c, &m.VendorID, 0, 8)
	number(c, &m.ResponderResources, 8)
	number(c, &m.InitiatorDepth, 8)
	number(c, &m.AckDelay, 5)
	number(c, &m.Failover, 2)
	c.flag(&m.FlowControl)
	number(c, &m.RNRRetry, 3)
	c.flag(&m.SRQ)
	c.skip(4)
	c.bytes(m.GUID[:])
	c.bytes(m.PrivateData[:])
}

// CMReady answers a [CMReply], and establishes the connection.
type CMReady struct {
	CommIDs
	PrivateData [224]byte
}

// Name returns "RTU".
func (*CMReady) Name() string      { return "RTU" }
func (*CMReady) attribute() uint16 { return attributeRTU }

func (m *CMReady) fields(c *bitCursor) {
	m.pair(c)
	c.bytes(m.PrivateData[:])
}

// CMDisconnect asks to end a connection.
type CMDisconnect struct {
	CommIDs
	RemoteQPN   QPN
	PrivateData [220]byte
}

// Name returns "DREQ".
func (*CMDisconnect) Name() string      { return "DREQ" }
func (*CMDisconnect) attribute() uint16 { return attributeDREQ }

func (m *CMDisconnect) fields(c *bitCursor) {
	m.pair(c)
	number(c, &m.RemoteQPN, 24)
	c.skip(8)
	c.bytes(m.PrivateData[:])
}

// CMDisconnectReply answers a [CMDisconnect].
type CMDisconnectReply struct {
	CommIDs
	PrivateData [224]byte
}

// Name returns "DREP".
func (*CMDisconnectReply) Name() string      { return "DREP" }
func (*CMDisconnectReply) attribute() uint16 { return attributeDREP }

func (m *CMDisconnectReply) fields(c *bitCursor) {
	m.pair(c)
	c.bytes(m.PrivateData[:])
}

// CMLookup asks for the queue pair of a datagram service.
type CMLookup struct {
	Request     CommID
	PKey        PKey
	Service     ServiceID
	PrivateData [216]byte
}

// Name returns "SIDR_REQ".
func (*CMLookup) Name() string      { return "SIDR_REQ" }
func (*CMLookup) attribute() uint16 { return attributeSIDRREQ }

func (m *CMLookup) fields(c *bitCursor) {
	number(c, &m.Request, 32)
	number(c, &m.PKey, 16)
	c.skip(16)
	number(c, &m.Service, 64)
	c.bytes(m.PrivateData[:])
}

// LookupStatus is the outcome of a [CMLookup].
type LookupStatus uint8

// The outcomes that Linux gives.
const (
	LookupFound LookupStatus = iota
	LookupNoListener
	LookupRefused
)

// CMLookupReply answers a [CMLookup].
type CMLookupReply struct {
	Request  CommID
	Status   LookupStatus
	VendorID uint32
	QPN      QPN
	Service  ServiceID
	QKey     QKey
	// InfoLen bytes of Info add to the status. A decoded InfoLen may exceed the array.
	InfoLen     uint8
	Info        [72]byte
	PrivateData [136]byte
}

// Name returns "SIDR_REP".
func (*CMLookupReply) Name() string      { return "SIDR_REP" }
func (*CMLookupReply) attribute() uint16 { return attributeSIDRREP }

func (m *CMLookupReply) fields(c *bitCursor) {
	number(c, &m.Request, 32)
	number(c, &m.Status, 8)
	number(c, &m.InfoLen, 8)
	numberPart(c, &m.VendorID, 8, 16)
	number(c, &m.QPN, 24)
	numberPart(c, &m.VendorID, 0, 8)
	number(c, &m.Service, 64)
	number(c, &m.QKey, 32)
	c.bytes(m.Info[:])
	c.bytes(m.PrivateData[:])
}
