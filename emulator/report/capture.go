package report

// CaptureTotals count a capture's packets.
type CaptureTotals struct {
	Captured uint64 `json:"captured"`
	// Dropped counts those left out because the reader was too slow.
	Dropped uint64 `json:"dropped"`
}
