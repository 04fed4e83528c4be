package abi

import "structs"

// From <rdma/rdma_user_cm.h> and <rdma/ib_user_sa.h>: the connection manager.
// Byte arrays that stand for numbers are big-endian.

// CMVersion is the ABI version of the connection manager.
const CMVersion = 4

// CMCommand is the number of a write() command on the connection manager's node.
type CMCommand uint32

// The connection manager's commands.
const (
	CMCmdCreateID CMCommand = iota
	CMCmdDestroyID
	CMCmdBindIP
	CMCmdResolveIP
	CMCmdResolveRoute
	CMCmdQueryRoute
	CMCmdConnect
	CMCmdListen
	CMCmdAccept
	CMCmdReject
	CMCmdDisconnect
	CMCmdInitQPAttr
	CMCmdGetEvent
	CMCmdGetOption
	CMCmdSetOption
	CMCmdNotify
	CMCmdJoinIP
	CMCmdLeave
	CMCmdMigrateID
	CMCmdQuery
	CMCmdBind
	CMCmdResolveAddr
	CMCmdJoin
	CMCmdResolveService
	CMCmdWriteEvent
)

// CMEventType is the kind of a connection manager event.
type CMEventType uint32

// The connection manager's events.
const (
	CMAddrResolved    CMEventType = 0
	CMAddrError       CMEventType = 1
	CMRouteResolved   CMEventType = 2
	CMRouteError      CMEventType = 3
	CMConnectRequest  CMEventType = 4
	CMConnectResponse CMEventType = 5
	CMUnreachable     CMEventType = 7
	CMRejected        CMEventType = 8
	CMEstablished     CMEventType = 9
	CMDisconnected    CMEventType = 10
	CMDeviceRemoval   CMEventType = 11
	CMMulticastJoin   CMEventType = 12
	CMAddrChange      CMEventType = 14
	CMTimeWaitExit    CMEventType = 15
	CMUserEvent       CMEventType = 18
	CMInternalEvent   CMEventType = 19
)

// PortSpace is a set of rdma_cm port numbers.
type PortSpace uint16

// The port spaces.
const (
	PortSpaceIPoIB PortSpace = 0x0002
	PortSpaceTCP   PortSpace = 0x0106
	PortSpaceUDP   PortSpace = 0x0111
	PortSpaceIB    PortSpace = 0x013f
)

// Values of single commands.
const (
	CMQueryAddr = 0
	CMQueryPath = 1
	CMQueryGID  = 2

	CMLevelID = 0
	CMLevelIB = 1

	CMOptionTOS        = 0
	CMOptionReuseAddr  = 1
	CMOptionAFOnly     = 2
	CMOptionAckTimeout = 3
	CMOptionPath       = 1

	CMJoinSendOnly = 1

	// CMDatagramQKey is the Q_Key of every datagram service.
	CMDatagramQKey = 0x01234567
	// PathPrimary is the flags of a primary path that serves both directions and the CM's own messages.
	PathPrimary = 0x2b
)

type (
	// SockaddrIP is room for a struct sockaddr_in6.
	SockaddrIP [28]byte
	// Sockaddr is room for any socket address.
	Sockaddr [128]byte
)

// CMHeader is struct rdma_ucm_cmd_hdr. In and Out count bytes.
type CMHeader struct {
	_       structs.HostLayout
	Cmd     CMCommand
	In, Out uint16
}

// CMCreateID is struct rdma_ucm_create_id. Its response is a [Handle].
type CMCreateID struct {
	_        structs.HostLayout
	UID      uint64
	Response uint64
	PS       PortSpace
	QPType   uint8
	_        [5]byte
}

// CMRequest is struct rdma_ucm_query, and every command of a response address, an id and one argument.
type CMRequest struct {
	_        structs.HostLayout
	Response uint64
	ID       Handle
	Arg      uint32
}

// CMOrder is struct rdma_ucm_listen, and every command of an id and at most one argument.
type CMOrder struct {
	_   structs.HostLayout
	ID  Handle
	Arg uint32
}

// CMBindIP is struct rdma_ucm_bind_ip.
type CMBindIP struct {
	_        structs.HostLayout
	Response uint64
	Addr     SockaddrIP
	ID       Handle
}

// CMBind is struct rdma_ucm_bind.
type CMBind struct {
	_        structs.HostLayout
	ID       Handle
	AddrSize uint16
	Reserved uint16
	Addr     Sockaddr
}

// CMResolveIP is struct rdma_ucm_resolve_ip.
type CMResolveIP struct {
	_                structs.HostLayout
	SrcAddr, DstAddr SockaddrIP
	ID               Handle
	TimeoutMS        uint32
}

// CMResolveAddr is struct rdma_ucm_resolve_addr.
type CMResolveAddr struct {
	_                structs.HostLayout
	ID               Handle
	TimeoutMS        uint32
	SrcSize, DstSize uint16
	Reserved         uint32
	SrcAddr, DstAddr Sockaddr
}

// UserPath is struct ib_user_path_rec.
type UserPath struct {
	_                      structs.HostLayout
	DGID, SGID             [16]byte
	DLID, SLID             [2]byte
	RawTraffic             uint32
	FlowLabel              [4]byte
	Reversible             uint32
	MTU                    uint32
	PKey                   [2]byte
	HopLimit               uint8
	TrafficClass           uint8
	NumbPath               uint8
	SL                     uint8
	MTUSelector            uint8
	RateSelector           uint8
	Rate                   uint8
	PacketLifeTimeSelector uint8
	PacketLifeTime         uint8
	Preference             uint8
}

// PathData is struct ibv_path_data. The top two bits of MTU, Rate and PacketLifeTime are selectors.
type PathData struct {
	_                 structs.HostLayout
	Flags             uint32
	_                 uint32
	ServiceID         [8]byte
	DGID, SGID        [16]byte
	DLID, SLID        [2]byte
	FlowLabelHopLimit [4]byte
	TClass            uint8
	ReversibleNumPath uint8
	PKey              [2]byte
	QoSClassSL        [2]byte
	MTU               uint8
	Rate              uint8
	PacketLifeTime    uint8
	Preference        uint8
	_                 [6]byte
}

// CMQueryPathResp is struct rdma_ucm_query_path_resp. [PathData] follows.
type CMQueryPathResp struct {
	_        structs.HostLayout
	NumPaths uint32
	_        uint32
}

// CMQueryRouteResp is struct rdma_ucm_query_route_resp, without the device index: librdmacm then goes by the GUID.
type CMQueryRouteResp struct {
	_                structs.HostLayout
	NodeGUID         [8]byte
	IBRoute          [2]UserPath
	SrcAddr, DstAddr SockaddrIP
	NumPaths         uint32
	PortNum          uint8
	_                [3]byte
}

// CMQueryAddrResp is struct rdma_ucm_query_addr_resp, likewise.
type CMQueryAddrResp struct {
	_                structs.HostLayout
	NodeGUID         [8]byte
	PortNum          uint8
	_                uint8
	PKey             uint16
	SrcSize, DstSize uint16
	SrcAddr, DstAddr Sockaddr
}

// CMConnParam is struct rdma_ucm_conn_param.
type CMConnParam struct {
	_                  structs.HostLayout
	QPNum              uint32
	QKey               uint32
	PrivateData        [256]byte
	PrivateDataLen     uint8
	SRQ                uint8
	ResponderResources uint8
	InitiatorDepth     uint8
	FlowControl        uint8
	RetryCount         uint8
	RNRRetryCount      uint8
	Valid              uint8
}

// CMUDParam is struct rdma_ucm_ud_param.
type CMUDParam struct {
	_              structs.HostLayout
	QPNum          uint32
	QKey           uint32
	AHAttr         AHAttr
	PrivateData    [256]byte
	PrivateDataLen uint8
	_              [7]byte
}

// ECE is struct rdma_ucm_ece: a vendor's options for enhanced connection establishment.
type ECE struct {
	_        structs.HostLayout
	VendorID uint32
	AttrMod  uint32
}

// CMConnect is struct rdma_ucm_connect. Older libraries omit ECE.
type CMConnect struct {
	_         structs.HostLayout
	ConnParam CMConnParam
	ID        Handle
	_         uint32
	ECE       ECE
}

// CMAccept is struct rdma_ucm_accept.
type CMAccept struct {
	_   structs.HostLayout
	UID uint64
	CMConnect
}

// CMReject is struct rdma_ucm_reject.
type CMReject struct {
	_              structs.HostLayout
	ID             Handle
	PrivateDataLen uint8
	Reason         uint8
	_              [2]byte
	PrivateData    [256]byte
}

// CMQPAttr is struct ib_uverbs_qp_attr.
type CMQPAttr struct {
	_               structs.HostLayout
	QPAttrMask      uint32
	QPState         uint32
	CurQPState      uint32
	PathMTU         uint32
	PathMigState    uint32
	QKey            uint32
	RQPSN           uint32
	SQPSN           uint32
	DestQPNum       uint32
	QPAccessFlags   uint32
	AHAttr          AHAttr
	AltAHAttr       AHAttr
	_               [5]uint32
	PKeyIndex       uint16
	_               [4]byte
	MaxRdAtomic     uint8
	MaxDestRdAtomic uint8
	MinRNRTimer     uint8
	PortNum         uint8
	Timeout         uint8
	RetryCnt        uint8
	RNRRetry        uint8
	_               [7]byte
}

// CMJoinIP is struct rdma_ucm_join_ip_mcast. Its response is a [Handle].
type CMJoinIP struct {
	_        structs.HostLayout
	Response uint64
	UID      uint64
	Addr     SockaddrIP
	ID       Handle
}

// CMJoin is struct rdma_ucm_join_mcast. Its response is a [Handle].
type CMJoin struct {
	_         structs.HostLayout
	Response  uint64
	UID       uint64
	ID        Handle
	AddrSize  uint16
	JoinFlags uint16
	Addr      Sockaddr
}

// CMEvent is struct rdma_ucm_event_resp. Param holds a [CMUDParam] for a
// datagram id, and a [CMConnParam] for any other.
type CMEvent struct {
	_      structs.HostLayout
	UID    uint64
	ID     Handle
	Event  CMEventType
	Status int32
	Param  [304]byte
	_      uint32
	ECE    ECE
}

// CMSetOption is struct rdma_ucm_set_option.
type CMSetOption struct {
	_       structs.HostLayout
	OptVal  uint64
	ID      Handle
	Level   uint32
	OptName uint32
	OptLen  uint32
}

// CMWriteEvent is the start of struct rdma_ucm_write_cm_event.
type CMWriteEvent struct {
	_      structs.HostLayout
	ID     Handle
	_      uint32
	Event  CMEventType
	Status int32
	Arg    uint64
}
