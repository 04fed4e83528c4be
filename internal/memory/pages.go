package memory

// Range is a range of a client's addresses.
type Range struct{ Addr, Length uint64 }

// Use is what the device wants a range for, which says how a host may pin it.
type Use uint8

// The uses.
const (
	// Region is registered memory. Only the pages that lie wholly inside it may move.
	Region Use = iota
	// Ring is a provider's ring or doorbell record, whose pages hold nothing of the program's.
	// The client's [Space] finds them by address.
	Ring
	// InPlace is memory that must stay where it is, and be followed by address.
	InPlace
)

// Run is pinned pages that had consecutive addresses.
type Run struct {
	Addr  uint64
	Bytes []byte
}

// End is the address after the run's last byte.
func (r *Run) End() uint64 { return r.Addr + uint64(len(r.Bytes)) }

// Pages is those pages of a range that are pinned: they stay the same whatever the client later maps at
// their addresses. The rest of the range is followed by address. A nil Pages has none.
type Pages struct {
	// Runs is in ascending order. The host may add to it between two requests of the client.
	Runs []Run
	// Release ends the use of the range.
	Release func()
}

// From returns the first run that ends after addr, or nil.
func (p *Pages) From(addr uint64) *Run {
	if p == nil {
		return nil
	}
	// Written out, since the data path comes here for each span.
	low, high := 0, len(p.Runs)
	for low < high {
		if middle := (low + high) / 2; p.Runs[middle].End() <= addr {
			low = middle + 1
		} else {
			high = middle
		}
	}
	if low == len(p.Runs) {
		return nil
	}
	return &p.Runs[low]
}

// View returns the bytes at addr if one run has them all, else nil. They are valid until the client's next request.
func (p *Pages) View(addr uint64, length int) []byte {
	run := p.From(addr)
	if run == nil || run.Addr > addr || uint64(length) > run.End()-addr {
		return nil
	}
	return run.Bytes[addr-run.Addr:][:length]
}

// Place is an address in a client, with the pages of the region that leads to it.
type Place struct {
	Addr  uint64
	Pages *Pages
}

// Span pairs data with the bytes from an offset on.
func (p Place) Span(offset uint64, data []byte) Span {
	return Span{Addr: p.Addr + offset, Data: data, Pages: p.Pages}
}

// AppendSpan appends what Span returns. It sets the fields in place: the
// processor stalls on a wide copy of what it has just stored in narrow parts.
func (p Place) AppendSpan(spans []Span, offset uint64, data []byte) []Span {
	spans = append(spans, Span{})
	s := &spans[len(spans)-1]
	s.Addr, s.Data, s.Pages = p.Addr+offset, data, p.Pages
	return spans
}
