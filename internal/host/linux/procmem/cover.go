package procmem

// cover counts the ranges that cover each address. It is a binary tree over the addresses,
// so its costs do not depend on how many ranges it has. The zero value has none.
type cover struct {
	// count is the ranges that cover all of this node's addresses, and not all of its parent's.
	count  int
	halves [2]*cover
}

// interval is the addresses from start up to end.
type interval struct{ start, end uint64 }

func (i interval) length() uint64 { return i.end - i.start }

func (i interval) empty() bool { return i.start >= i.end }

func (i interval) within(other interval) interval {
	return interval{max(i.start, other.start), min(i.end, other.end)}
}

func (i interval) halves() [2]interval {
	middle := i.start + i.length()/2
	return [2]interval{{i.start, middle}, {middle, i.end}}
}

// extend appends an interval to ascending ones, or joins it to the last.
func extend(list []interval, next interval) []interval {
	switch last := len(list) - 1; {
	case next.empty():
	case last >= 0 && list[last].end == next.start:
		list[last].end = next.end
	default:
		list = append(list, next)
	}
	return list
}

// userAddresses is where Linux maps memory, unless a program asks for more.
func userAddresses() interval { return interval{0, 1 << 48} }

// add counts a range once more, or with a delta of -1 once less.
func (c *cover) add(r interval, delta int) { c.addBelow(userAddresses(), r, delta) }

func (c *cover) addBelow(node, r interval, delta int) {
	if r.within(node) == node {
		c.count += delta
		return
	}
	for i, half := range node.halves() {
		if r.within(half).empty() {
			continue
		}
		if c.halves[i] == nil {
			c.halves[i] = new(cover)
		}
		c.halves[i].addBelow(half, r, delta)
		if *c.halves[i] == (cover{}) {
			c.halves[i] = nil
		}
	}
}

// uncovered returns the parts of a range that nothing covers, in ascending order.
func (c *cover) uncovered(r interval) []interval { return c.uncoveredBelow(userAddresses(), r, nil) }

func (c *cover) uncoveredBelow(node, r interval, found []interval) []interval {
	if c == nil || r.within(node).empty() {
		return extend(found, r.within(node))
	}
	if c.count == 0 {
		for i, half := range node.halves() {
			found = c.halves[i].uncoveredBelow(half, r, found)
		}
	}
	return found
}
