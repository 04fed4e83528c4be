package procmem

import "github.com/rxed-project/rxed/internal/memory"

const (
	// smallestPage is a size that every page is a multiple of.
	smallestPage = 4096
	// pagewiseBytes bounds what one read takes beyond its spans.
	pagewiseBytes = 16 * smallestPage
)

// pagewise reads consecutive spans that lie in one page as a single range. The kernel pins a page anew for each
// range, which costs more than copying all of it. The bytes between them cannot fault unless they do too.
type pagewise struct {
	ranges []memory.Span
	// counts says how many spans each range stands for.
	counts  []int
	scratch []byte
}

func within(page uint64, s *memory.Span) bool {
	return len(s.Data) > 0 && s.Addr/smallestPage == page && (s.Addr+uint64(len(s.Data))-1)/smallestPage == page
}

// join returns the ranges to read for the spans.
func (p *pagewise) join(spans []memory.Span) []memory.Span {
	p.ranges, p.counts = p.ranges[:0], p.counts[:0]
	for used := 0; len(spans) > 0; {
		joined, n := spans[0], 1
		page, start, end := joined.Addr/smallestPage, joined.Addr, joined.Addr+uint64(len(joined.Data))
		mayJoin := within(page, &joined) && used+smallestPage <= pagewiseBytes
		for ; mayJoin && n < len(spans) && !spans[n].Last && within(page, &spans[n]); n++ {
			start, end = min(start, spans[n].Addr), max(end, spans[n].Addr+uint64(len(spans[n].Data)))
		}
		if n > 1 {
			if p.scratch == nil {
				p.scratch = make([]byte, pagewiseBytes)
			}
			joined.Addr, joined.Data = start, p.scratch[used:][:end-start]
			used += len(joined.Data)
		}
		p.ranges, p.counts, spans = append(p.ranges, joined), append(p.counts, n), spans[n:]
	}
	return p.ranges
}

// split fills the spans from the first read bytes of the ranges, and returns how many bytes of theirs that makes.
func (p *pagewise) split(spans []memory.Span, read int) (filled int) {
	for i, r := range p.ranges {
		n := p.counts[i]
		switch {
		case read < len(r.Data) && n == 1:
			return filled + read
		case read < len(r.Data):
			return filled
		case n == 1:
			filled += len(r.Data)
		default:
			for _, s := range spans[:n] {
				filled += copy(s.Data, r.Data[s.Addr-r.Addr:])
			}
		}
		spans, read = spans[n:], read-len(r.Data)
	}
	return filled
}
