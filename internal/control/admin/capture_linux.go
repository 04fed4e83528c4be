package admin

import "github.com/rxed-project/rxed/emulator/report"

// The methods that capture packets.
const (
	// Capture, given a run's token or "" for everything, returns the capture's
	// number and turns the connection into a pcapng stream.
	Capture Method[string, int] = "capture.begin"
	// EndCapture stops a capture. Its stream ends after the packets that it holds.
	EndCapture Method[int, report.CaptureTotals] = "capture.end"
)
