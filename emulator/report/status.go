package report

import (
	"net/netip"

	"github.com/rxed-project/rxed/wire/roce"
)

// Status is a daemon at one instant, and the output of "rxed status --json".
type Status struct {
	PID           int        `json:"pid"`
	Socket        string     `json:"socket"`
	UptimeSeconds float64    `json:"uptime_seconds"`
	Devices       []Device   `json:"devices"`
	Clients       []Client   `json:"clients"`
	Listeners     []Listener `json:"listeners"`
	Faults        []Fault    `json:"faults"`
}

// Device is a device with its totals since the daemon started. Link, Up, MTU, LID and GIDs are those of port 1.
type Device struct {
	Name  string `json:"name"`
	Model string `json:"model"`
	Link  string `json:"link"`
	Up    bool   `json:"up"`
	MTU   int    `json:"mtu"`
	LID   uint16 `json:"lid,omitempty"`
	GIDs  []GID  `json:"gids"`
	// Objects counts what exists now, by kind.
	Objects map[string]int `json:"objects"`
	// Counters holds every counter, zero or not, by names such as [PacketsSent].
	Counters map[string]uint64 `json:"counters"`
	// Ports is set if the device has more than one. Counters is then the sum of theirs.
	Ports []Port `json:"ports,omitempty"`
	// Host is set in a cluster.
	Host string `json:"host,omitempty"`
}

// Port is one of the ports of a [Device].
type Port struct {
	Number   uint8             `json:"number"`
	Link     string            `json:"link"`
	Up       bool              `json:"up"`
	MTU      int               `json:"mtu"`
	LID      uint16            `json:"lid,omitempty"`
	GIDs     []GID             `json:"gids"`
	Counters map[string]uint64 `json:"counters"`
}

// The prefixes of the families of counters. None is a counter by itself: DroppedPrefix + "icrc" is one.
const (
	DroppedPrefix      = "dropped_"
	NaksSentPrefix     = "naks_sent_"
	NaksReceivedPrefix = "naks_received_"
	SendsPrefix        = "sends_"
	ReceivesPrefix     = "receives_"
	FaultsPrefix       = "faults_"
)

// The counters that belong to no family.
const (
	PacketsSent           = "packets_sent"
	PacketsReceived       = "packets_received"
	BytesSent             = "bytes_sent"
	BytesReceived         = "bytes_received"
	PacketsRetransmitted  = "packets_retransmitted"
	AckTimeouts           = "ack_timeouts"
	DuplicateRequests     = "duplicate_requests"
	OutOfSequenceRequests = "out_of_sequence_requests"
	CQOverruns            = "cq_overruns"
	LinkDowns             = "link_downs"
	DCConnects            = "dc_connects"
)

// The counters of congestion, under the names that Linux's drivers give them.
const (
	MarkedPackets = "np_ecn_marked_roce_packets"
	CNPsSent      = "np_cnp_sent"
	CNPsHandled   = "rp_cnp_handled"
	CNPsIgnored   = "rp_cnp_ignored"
)

// GID is a used slot of a GID table.
type GID struct {
	Index     int        `json:"index"`
	Address   netip.Addr `json:"address"`
	Interface string     `json:"interface"`
	RoCEv1    bool       `json:"roce_v1,omitempty"`
	VLAN      roce.VLAN  `json:"vlan,omitempty"`
}

// Client is a connected process.
type Client struct {
	PID     int            `json:"pid"`
	Command string         `json:"command"`
	Objects map[string]int `json:"objects"`
	QPs     []QP           `json:"qps"`
	// Host is set in a cluster.
	Host string `json:"host,omitempty"`
}

// QP is a queue pair.
type QP struct {
	QPN    roce.QPN `json:"qpn"`
	Device string   `json:"device"`
	Port   uint8    `json:"port"`
	Type   string   `json:"type"`
	State  string   `json:"state"`
	Peer   *Peer    `json:"peer,omitempty"`
	// A queue that the QP lacks is nil.
	SendQueue    *Queue `json:"send_queue,omitempty"`
	ReceiveQueue *Queue `json:"receive_queue,omitempty"`

	PacketsSent     uint64 `json:"packets_sent"`
	PacketsReceived uint64 `json:"packets_received"`
	BytesSent       uint64 `json:"bytes_sent"`
	BytesReceived   uint64 `json:"bytes_received"`
	LastError       string `json:"last_error,omitempty"`
}

// Peer is what a QP is connected to.
type Peer struct {
	QPN     roce.QPN   `json:"qpn"`
	Address netip.Addr `json:"address,omitzero"`
	LID     uint16     `json:"lid,omitempty"`
	// PID is set if the peer exists in this daemon.
	PID int `json:"pid,omitempty"`
	// Host is set with PID, in a cluster.
	Host string `json:"host,omitempty"`
}

// Queue says how many requests of a work queue are posted and unfinished.
type Queue struct {
	Used  uint32 `json:"used"`
	Depth uint32 `json:"depth"`
}

// Listener is an rdma_cm id that listens.
type Listener struct {
	PID     int        `json:"pid"`
	Address netip.Addr `json:"address"`
	Port    uint16     `json:"port"`
	Space   string     `json:"space"`
	Device  string     `json:"device,omitempty"`
	Waiting int        `json:"waiting"`
	Backlog int        `json:"backlog"`
	// Host is set in a cluster.
	Host string `json:"host,omitempty"`
}
