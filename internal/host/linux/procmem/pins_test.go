package procmem

import (
	"bytes"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/memory"
)

// pinner is this process as a client that pins, with a few pages.
type pinner struct {
	*Process
	list  proto.Moves
	file  int
	bytes []byte
	addr  uint64
	told  []error
}

func newPinner(t *testing.T, pages int) *pinner {
	p := &pinner{Process: reachSelf(t, Best), bytes: mapPages(t, -1, pages)}
	p.addr = abi.Address(p.bytes)
	p.file = must(p.StartPinning(&p.list, func(err error) { p.told = append(p.told, err) }))
	return p
}

// pageMove is a move, in pages from the pinner's first.
type pageMove struct {
	kind         proto.MoveKind
	first, count int
}

// move does as the shim does after a reply, but leaves in place what should move back.
func (p *pinner) move() (moves []pageMove) {
	p.ListMoves()
	for i := range p.list.Count.Load() {
		m := &p.list.List[i]
		moves = append(moves, pageMove{m.Kind, int(m.Addr-p.addr) / page, int(m.Length) / page})
		if m.Kind == proto.MoveIn {
			b := p.bytes[m.Addr-p.addr:][:m.Length]
			must(unix.Pwrite(p.file, b, int64(m.Offset)))
			must(unix.MmapPtr(p.file, int64(m.Offset), unsafe.Pointer(&b[0]), uintptr(len(b)),
				unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED))
			m.Moved.Store(m.Length)
		}
	}
	p.list.Done.Store(true)
	p.TakeMoves()
	return moves
}

func (p *pinner) pin(offset, length int, use memory.Use) *memory.Pages {
	return p.Pin(memory.Range{Addr: p.addr + uint64(offset), Length: uint64(length)}, use)
}

func (p *pinner) expect(t *testing.T, want ...pageMove) {
	t.Helper()
	if got := p.move(); !slices.Equal(got, want) {
		t.Fatalf("the moves are %v, and should be %v", got, want)
	}
}

func TestOnlyPagesThatNothingFollowsMove(t *testing.T) {
	p := newPinner(t, 8)
	small := p.pin(3*page+8, 8, memory.Region)
	p.expect(t)
	large := p.pin(8, 7*page, memory.Region)
	p.expect(t, pageMove{proto.MoveIn, 1, 2}, pageMove{proto.MoveIn, 4, 3})
	inner := p.pin(5*page+8, 8, memory.Region)
	p.expect(t)
	if inner.View(p.addr+uint64(5*page+8), 8) == nil || len(small.Runs) != 0 {
		t.Error("a region should share the pages that are pinned already, and only those")
	}
	p.pin(page, page, memory.InPlace)
	p.expect(t)
	large.Release()
	p.expect(t, pageMove{proto.MoveBackInUse, 1, 2}, pageMove{proto.MoveBack, 4, 1}, pageMove{proto.MoveBack, 6, 1})
	inner.Release()
	p.expect(t, pageMove{proto.MoveBack, 5, 1})
	if file := p.pins.file; len(file.pieces) != 0 || file.bytes != 0 {
		t.Errorf("%d mappings of %d bytes are left", len(file.pieces), file.bytes)
	}
}

func TestASpanCrossesPinnedAndFollowedPages(t *testing.T) {
	p := newPinner(t, 4)
	place := memory.Place{Addr: p.addr + 8, Pages: p.pin(8, 3*page, memory.Region)}
	p.move()
	data, back := bytes.Repeat([]byte("pinned!"), page)[:3*page], make([]byte, 3*page)
	writes, reads := []memory.Span{place.Span(0, data)}, []memory.Span{place.Span(0, back)}
	allocations := testing.AllocsPerRun(2, func() {
		must(p.Write(writes))
		must(p.Read(reads))
	})
	if !bytes.Equal(p.bytes[8:][:3*page], data) || !bytes.Equal(back, data) || allocations != 0 {
		t.Errorf("the bytes differ, or moving them made %v allocations", allocations)
	}
}

func TestARecordsPageIsFoundByAddressWhileItIsUsed(t *testing.T) {
	p := newPinner(t, 1)
	first := p.pin(0, 4, memory.Ring)
	p.expect(t, pageMove{proto.MoveIn, 0, 1})
	second := p.pin(64, 4, memory.Ring)
	p.expect(t)
	first.Release()
	p.bytes[64] = 7
	if view := p.View(p.addr+64, 4); view == nil || view[0] != 7 || p.View(p.addr+64, page) != nil {
		t.Errorf("the second record is seen as %v", view)
	}
	second.Release()
	if p.View(p.addr+64, 4) != nil {
		t.Error("the page is still found")
	}
}

func TestMovesBackAreListedUntilTheyAreDone(t *testing.T) {
	p := newPinner(t, 2)
	pages := p.pin(0, page, memory.Region)
	p.move()
	pages.Release()
	unmoved := p.pin(page, page, memory.Region)
	p.ListMoves()
	p.TakeMoves()
	p.expect(t, pageMove{proto.MoveBack, 0, 1})
	if len(unmoved.Runs) != 0 || len(p.pins.file.pieces) != 0 {
		t.Error("a move in that was not done should be void")
	}
}

func TestPinnedBytesAreBounded(t *testing.T) {
	p := newPinner(t, 3)
	p.pins.file.maxBytes = 2 * uint64(page)
	p.pin(0, 3*page, memory.Region)
	p.expect(t)
	if len(p.told) != 1 {
		t.Errorf("the process was told %v", p.told)
	}
}

// FuzzMoves has a client claim anything about its moves. All that the daemon then believes to be pinned must be mapped.
func FuzzMoves(f *testing.F) {
	f.Add([]byte{0, 0, 4, 255, 1, 2, 3, 1, 3, 0, 0, 0, 2, 1, 1, 7, 4, 5, 9, 16})
	f.Fuzz(func(t *testing.T, steps []byte) {
		const pages = 8
		p := newPinner(t, pages)
		var held []*memory.Pages
		for step := range slices.Chunk(steps[:len(steps)&^3], 4) {
			if step[0]%4 == 3 && len(held) > 0 {
				held[0].Release()
				held = held[1:]
			} else {
				first := int(step[1]) % pages
				held = append(held, p.pin(first*page, (1+int(step[2])%(pages-first))*page, memory.Use(step[0]%3)))
			}
			if step[0]&4 != 0 {
				p.move()
				continue
			}
			p.ListMoves()
			p.list.Done.Store(step[3] != 0)
			p.list.List[0].Moved.Store(uint64(step[3]) << (step[3] % 57))
			p.list.List[0].Obstacle.Store(uint32(step[3]))
			p.TakeMoves()
		}
		for _, pages := range held {
			for _, run := range pages.Runs {
				clear(run.Bytes)
			}
			clear(p.View(p.addr, page))
			pages.Release()
		}
		if s := p.pins; len(s.file.pieces)+len(s.ringPages)+s.parts != 0 || s.followed != (cover{}) {
			t.Errorf("something is left: %+v", s)
		}
	})
}
