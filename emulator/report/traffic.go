package report

// Traffic counts the packets and payload bytes of a run's QPs on a device, and the connection messages that it sent.
// It is the entry of "traffic" in the JSON report.
type Traffic struct {
	Device          string `json:"device"`
	PacketsSent     uint64 `json:"packets_sent"`
	PacketsReceived uint64 `json:"packets_received"`
	BytesSent       uint64 `json:"bytes_sent"`
	BytesReceived   uint64 `json:"bytes_received"`
	// Host is set in a cluster.
	Host string `json:"host,omitempty"`
}
