package objects

import (
	"cmp"
	"math/bits"
	"slices"
)

// pinIndex finds the pins that overlap a range. Those of similar length are
// kept together, in cells of addresses as long as the longest of them.
type pinIndex struct {
	classes [65]map[uint64]map[*pin]struct{}
}

func (p *pin) cell() (class int, cell uint64) {
	class = bits.Len64(p.end - p.start)
	return class, p.start >> class
}

func (x *pinIndex) add(p *pin) {
	class, cell := p.cell()
	if x.classes[class] == nil {
		x.classes[class] = map[uint64]map[*pin]struct{}{}
	}
	if x.classes[class][cell] == nil {
		x.classes[class][cell] = map[*pin]struct{}{}
	}
	x.classes[class][cell][p] = struct{}{}
}

func (x *pinIndex) remove(p *pin) {
	class, cell := p.cell()
	delete(x.classes[class][cell], p)
	if len(x.classes[class][cell]) == 0 {
		delete(x.classes[class], cell)
	}
}

// overlapping returns the pins that share an address with a range, oldest first.
func (x *pinIndex) overlapping(start, end uint64) (found []*pin) {
	collect := func(pins map[*pin]struct{}) {
		for p := range pins {
			if max(p.start, start) < min(p.end, end) {
				found = append(found, p)
			}
		}
	}
	for class, cells := range &x.classes {
		// A pin may reach into the cell after its own.
		first, last := max(start>>class, 1)-1, end>>class
		if last-first >= uint64(len(cells)) {
			for _, pins := range cells {
				collect(pins)
			}
			continue
		}
		for i := range last - first + 1 {
			collect(cells[first+i])
		}
	}
	slices.SortFunc(found, func(a, b *pin) int { return cmp.Compare(a.serial, b.serial) })
	return found
}
