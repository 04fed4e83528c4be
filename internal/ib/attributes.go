package ib

import (
	"net/netip"

	"github.com/rxed-project/rxed/wire/roce"
)

// AttrMask selects the attributes of a modify-QP command.
type AttrMask uint32

// The QP attributes.
const (
	AttrState AttrMask = 1 << iota
	AttrCurrentState
	AttrNotifyDrained
	AttrAccess
	AttrPKeyIndex
	AttrPort
	AttrQKey
	AttrAddress
	AttrPathMTU
	AttrTimeout
	AttrRetryCount
	AttrRNRRetry
	AttrReceivePSN
	AttrMaxReads
	AttrAltPath
	AttrMinRNRTimer
	AttrSendPSN
	AttrMaxDestReads
	AttrMigrationState
	AttrCapacity
	AttrDestQPN
)

func (m AttrMask) String() string {
	return FlagNames(m, ", ", []string{
		"state (IBV_QP_STATE)", "current state (IBV_QP_CUR_STATE)", "drain notification (IBV_QP_EN_SQD_ASYNC_NOTIFY)",
		"access flags (IBV_QP_ACCESS_FLAGS)", "P_Key index (IBV_QP_PKEY_INDEX)", "port (IBV_QP_PORT)",
		"Q_Key (IBV_QP_QKEY)", "address vector (IBV_QP_AV)", "path MTU (IBV_QP_PATH_MTU)",
		"time-out (IBV_QP_TIMEOUT)", "retry count (IBV_QP_RETRY_CNT)", "RNR retry count (IBV_QP_RNR_RETRY)",
		"receive PSN (IBV_QP_RQ_PSN)", "initiator depth (IBV_QP_MAX_QP_RD_ATOMIC)",
		"alternate path (IBV_QP_ALT_PATH)", "RNR timer (IBV_QP_MIN_RNR_TIMER)", "send PSN (IBV_QP_SQ_PSN)",
		"responder resources (IBV_QP_MAX_DEST_RD_ATOMIC)", "migration state (IBV_QP_PATH_MIG_STATE)",
		"capacities (IBV_QP_CAP)", "destination QPN (IBV_QP_DEST_QPN)",
	})
}

// Address is an address vector, as a program gives it.
type Address struct {
	// Global says that the GRH fields are valid.
	Global bool
	// GID is the destination; IPv4-mapped GIDs are held as IPv4 addresses.
	GID          netip.Addr
	GIDIndex     uint8
	FlowLabel    uint32
	HopLimit     uint8
	TrafficClass uint8
	LID          uint16
	SL           uint8
	PathBits     uint8
	Rate         uint8
	Port         uint8
	// VLAN, if set, takes the place of the source GID's. Only a provider that resolves addresses itself gives one.
	VLAN roce.VLAN
}

// GID returns the address that the 16 bytes of a GID stand for.
func GID(raw [16]byte) netip.Addr { return netip.AddrFrom16(raw).Unmap() }

// Attributes are the modifiable attributes of a queue pair.
type Attributes struct {
	State         QPState
	NotifyDrained bool
	Access        Access
	QKey          roce.QKey
	Address       Address
	PathMTU       MTU
	DestQPN       roce.QPN
	ReceivePSN    roce.PSN
	SendPSN       roce.PSN
	Timeout       uint8
	RetryCount    uint8
	RNRRetry      uint8
	MinRNRTimer   uint8
	MaxReads      uint8
	MaxDestReads  uint8
}

// Capacities are the sizes of a queue pair's queues.
type Capacities struct {
	SendDepth, ReceiveDepth uint32
	SendSGEs, ReceiveSGEs   uint32
	Inline                  uint32
}
