package admin

import "github.com/rxed-project/rxed/emulator/report"

// The types of package report.
type (
	Status        = report.Status
	Device        = report.Device
	GID           = report.GID
	Client        = report.Client
	QP            = report.QP
	Peer          = report.Peer
	Queue         = report.Queue
	Listener      = report.Listener
	Fault         = report.Fault
	Scope         = report.Scope
	CaptureTotals = report.CaptureTotals
	Finding       = report.Finding
)

// The constants of package report.
const (
	Dropped              = report.Dropped
	NaksSent             = report.NaksSent
	NaksReceived         = report.NaksReceived
	SendsFinished        = report.SendsFinished
	ReceivesFinished     = report.ReceivesFinished
	FaultHits            = report.FaultHits
	PacketsSent          = report.PacketsSent
	PacketsReceived      = report.PacketsReceived
	BytesSent            = report.BytesSent
	BytesReceived        = report.BytesReceived
	PacketsRetransmitted = report.PacketsRetransmitted
	AckTimeouts          = report.AckTimeouts
	DuplicateRequests    = report.DuplicateRequests
	UnorderedRequests    = report.UnorderedRequests
	CQOverruns           = report.CQOverruns
	LinkDowns            = report.LinkDowns
	DaemonScope          = report.DaemonScope
	RunScope             = report.RunScope
)
