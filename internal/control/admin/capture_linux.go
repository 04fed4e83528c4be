package admin

// The methods that capture packets.
const (
	// Capture, given a run's token or "" for everything, returns the capture's
	// number and turns the connection into a pcapng stream.
	Capture Method[string, int] = "capture.begin"
	// EndCapture stops a capture. Its stream ends after the packets that it holds.
	EndCapture Method[int, CaptureTotals] = "capture.end"
)

// CaptureTotals count a capture's packets.
type CaptureTotals struct {
	Captured uint64 `json:"captured"`
	// Dropped counts those left out because the reader was too slow.
	Dropped uint64 `json:"dropped"`
}
