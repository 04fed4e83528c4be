package roce

// PSN is a packet sequence number. It has 24 bits and wraps.
type PSN uint32

// MaxPSN is the largest sequence number, and the mask of its bits.
const MaxPSN PSN = 1<<24 - 1

// Add returns the sequence number n packets later; n may be negative.
func (p PSN) Add(n int) PSN { return (p + PSN(n)) & MaxPSN }

// Sub returns how many packets p lies after q, between -2^23 and 2^23-1.
func (p PSN) Sub(q PSN) int { return int(int32(p-q) << 8 >> 8) }
