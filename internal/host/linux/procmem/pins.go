package procmem

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/memory"
)

// maxParts bounds the separate parts of a process's regions and rings, and so the holds on a page.
const maxParts = 1 << 20

// pins is the pinned memory of a process that has asked for it. The daemon decides which pages move, and the
// process moves them; see [proto.Moves]. A page is known by its place in the pin file, never by its address.
type pins struct {
	file *pinFile
	list *proto.Moves
	// tell hears why memory is followed by address after all.
	tell func(error)

	// followed counts the holds that reach an address without a pin. Such a page
	// must not move, since the daemon's writes to it could be lost.
	followed cover
	// ringPages finds the pinned pages of rings by their addresses.
	ringPages map[uint64]*ringPage

	// parts counts those of all holds.
	parts int

	// fresh is the holds of the last request, and offers their moves in, which start the list.
	fresh  []*hold
	offers []offer
	// freed is what the process has yet to move back. The first listed of them are in the list.
	freed  []freedPart
	listed int
}

// hold is one use of a range of whole pages.
type hold struct {
	memory.Pages
	interval
	use   memory.Use
	parts []part
	// gaps is what the hold has added to followed.
	gaps     []interval
	released bool
}

// part is an interval of a piece, which was at addr.
type part struct {
	addr  uint64
	piece *piece
	interval
}

type offer struct {
	hold *hold
	part
}

type freedPart struct{ addr, offset, length uint64 }

type ringPage struct {
	piece *piece
	// bytes reaches from the page to the end of its ring.
	bytes []byte
	holds int
}

// StartPinning makes [Process.Pin] work, and returns the pin file's descriptor, which the Process still owns.
// From now on, [Process.TakeMoves] must come before each request, and [Process.ListMoves] before each reply.
func (p *Process) StartPinning(list *proto.Moves, tell func(error)) (fd int, err error) {
	if p.pins == nil {
		file, err := newPinFile()
		if err != nil {
			return -1, err
		}
		p.pins = &pins{file: file, list: list, tell: tell, ringPages: map[uint64]*ringPage{}}
	}
	return p.pins.file.fd, nil
}

// Pin implements [node.Memory]. Pages that are pinned already count at once, and others once they have moved.
func (p *Process) Pin(r memory.Range, use memory.Use) *memory.Pages {
	pins := p.pins
	if pins == nil || r.Length == 0 || r.Addr >= userAddresses().end {
		return nil
	}
	page, end := pins.file.page, r.Addr+min(r.Length, userAddresses().end-r.Addr)
	h := &hold{interval: interval{r.Addr &^ (page - 1), (end + page - 1) &^ (page - 1)}, use: use}
	h.Release = func() { pins.release(h) }
	pins.fresh = append(pins.fresh, h)
	if use == memory.InPlace {
		return &h.Pages
	}
	movable := h.interval
	if use == memory.Region {
		movable = interval{(r.Addr + page - 1) &^ (page - 1), end &^ (page - 1)}
	}
	for _, private := range pins.survey(h, mappingFinder{maps: p.maps}) {
		for _, free := range pins.followed.uncovered(private.within(movable)) {
			pins.offer(h, free)
		}
	}
	return &h.Pages
}

// survey takes the pinned pages in a hold's range, and returns the parts that the process may be able to move.
func (s *pins) survey(h *hold, finder mappingFinder) (private []interval) {
	// A process may map its pin file many times over. No honest range has more of it than there is.
	budget := s.file.bytes
	for at := h.start; at < h.end; {
		m, result := finder.find(at)
		if result == unknown {
			s.tell(fmt.Errorf("the daemon looks through %d of a process's mappings, and the range is not among them",
				maxLookups))
		}
		if result != found {
			break
		}
		here := interval{at, min(m.End, h.end)}
		switch {
		case m.Shared && m.File == s.file.id:
			offset := m.Offset + (at - m.Start)
			piece, held := s.file.heldParts(offset, min(here.length(), budget))
			budget -= min(here.length(), budget)
			if s.parts+len(held) > maxParts || uint64(len(s.ringPages)) > s.file.maxBytes/s.file.page {
				s.tell(fmt.Errorf("a process's regions may have %d pinned parts in all", maxParts))
				held = nil
			}
			for _, in := range held {
				s.take(h, part{at + (piece.offset + in.start - offset), piece, in})
			}
		case !m.Shared && (m.File == memory.File{} || s.file.mayBeKin(m.File)):
			private = extend(private, here)
		}
		at = here.end
	}
	return private
}

func (s *pins) offer(h *hold, r interval) {
	for ; !r.empty(); r.start += maxPieceBytes {
		if len(s.offers) == proto.MaxMoves {
			s.tell(fmt.Errorf("one registration may move %d separate ranges", proto.MaxMoves))
			return
		}
		if len(s.freed) >= proto.MaxPinnedMappings {
			s.tell(errTooManyMappings)
			return
		}
		length := min(r.length(), maxPieceBytes)
		piece, err := s.file.newPiece(length)
		if err != nil {
			s.tell(err)
			return
		}
		s.offers = append(s.offers, offer{h, part{r.start, piece, interval{0, length}}})
	}
}

func (s *pins) take(h *hold, p part) {
	s.file.hold(p.piece, p.interval)
	h.parts = append(h.parts, p)
	s.parts++
	run := memory.Run{Addr: p.addr, Bytes: p.piece.bytes[p.start:p.end]}
	i, _ := slices.BinarySearchFunc(h.Runs, run, func(a, b memory.Run) int { return cmp.Compare(a.Addr, b.Addr) })
	h.Runs = slices.Insert(h.Runs, i, run)
	for at := uint64(0); h.use == memory.Ring && at < p.length(); at += s.file.page {
		known := s.ringPages[p.addr+at]
		if known == nil || known.piece != p.piece {
			known = &ringPage{piece: p.piece, bytes: run.Bytes[at:]}
			s.ringPages[p.addr+at] = known
		}
		known.holds++
	}
}

func (s *pins) release(h *hold) {
	if s.file.pieces == nil { // The process has gone.
		return
	}
	for _, gap := range h.gaps {
		s.followed.add(gap, -1)
	}
	for _, p := range h.parts {
		if h.use == memory.Ring {
			s.forgetRing(p)
		}
		for _, in := range s.file.release(p.piece, p.interval) {
			s.freed = append(s.freed, freedPart{p.addr + (in.start - p.start), p.piece.offset + in.start, in.length()})
		}
	}
	s.parts -= len(h.parts)
	h.Runs, h.parts, h.gaps, h.released = nil, nil, nil, true
}

func (s *pins) forgetRing(p part) {
	for addr := p.addr; addr < p.addr+p.length(); addr += s.file.page {
		if known := s.ringPages[addr]; known != nil && known.piece == p.piece {
			known.holds--
			if known.holds == 0 {
				delete(s.ringPages, addr)
			}
		}
	}
}

func (s *pins) viewRing(addr uint64, length int) []byte {
	offset := addr & (s.file.page - 1)
	known := s.ringPages[addr-offset]
	if known == nil || length > len(known.bytes)-int(offset) {
		return nil
	}
	return known.bytes[offset:][:length]
}

// ListMoves tells the process what to move.
func (p *Process) ListMoves() {
	s := p.pins
	if s == nil || len(s.offers)+len(s.freed) == 0 {
		return
	}
	n := 0
	add := func(kind proto.MoveKind, addr, offset, length uint64) {
		s.list.List[n] = proto.Move{Range: proto.Range{Addr: addr, Length: length}, Offset: offset, Kind: kind}
		n++
	}
	for _, o := range s.offers {
		add(proto.MoveIn, o.addr, o.piece.offset, o.length())
	}
	s.listed = min(len(s.freed), proto.MaxMoves-n)
	for _, f := range s.freed[:s.listed] {
		kind, r := proto.MoveBack, interval{f.addr, f.addr + f.length}
		if !slices.Equal(s.followed.uncovered(r), []interval{r}) || len(s.fresh) > 0 {
			kind = proto.MoveBackInUse
		}
		add(kind, f.addr, f.offset, f.length)
	}
	s.list.Done.Store(false)
	s.list.More.Store(s.listed < len(s.freed))
	s.list.Count.Store(uint32(n))
}

// TakeMoves takes note of what the process has moved. A lie harms only the liar: the daemon would use other pages.
func (p *Process) TakeMoves() {
	s := p.pins
	if s == nil {
		return
	}
	done := s.list.Done.Swap(false)
	if done {
		s.freed = s.freed[s.listed:]
	}
	for i, o := range s.offers {
		if done {
			s.accept(o, &s.list.List[i])
		} else {
			s.file.dropIfUnheld(o.piece)
		}
	}
	for _, h := range s.fresh {
		if !h.released {
			s.followGaps(h)
		}
	}
	s.fresh, s.offers, s.listed = nil, nil, 0
	s.list.Count.Store(0)
	s.list.More.Store(false)
}

func (s *pins) accept(o offer, move *proto.Move) {
	if err := explainObstacle(proto.Obstacle(move.Obstacle.Load())); err != nil {
		s.tell(err)
	}
	o.end = min(move.Moved.Load(), o.end) &^ (s.file.page - 1)
	if o.empty() {
		s.file.dropIfUnheld(o.piece)
		return
	}
	s.take(o.hold, o.part)
	if o.hold.released {
		s.release(o.hold)
	}
}

func (s *pins) followGaps(h *hold) {
	at := h.start
	for _, run := range h.Runs {
		h.gaps, at = extend(h.gaps, interval{at, run.Addr}), run.End()
	}
	h.gaps = extend(h.gaps, interval{at, h.end})
	for _, gap := range h.gaps {
		s.followed.add(gap, +1)
	}
}

func explainObstacle(obstacle proto.Obstacle) error {
	switch obstacle {
	case proto.NoObstacle:
		return nil
	case proto.ObstacleMappings:
		return errTooManyMappings
	case proto.ObstacleUnsupported:
		return errors.New("pinning needs glibc, Linux 5.14 and /proc/self/pagemap, and does not work under valgrind")
	case proto.ObstacleFileLimit:
		return errors.New("pinned memory is a file, and the process has a ulimit -f")
	default:
		return errors.New("the process could not copy or map its pages; see ulimit -v and the sysctl vm.max_map_count")
	}
}
