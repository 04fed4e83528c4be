package procmem

import (
	"bufio"
	"bytes"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/memory"

	"github.com/rxed-project/rxed/internal/abi"
)

var page = os.Getpagesize()

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func reach(t *testing.T, pid int, method Method) *Process {
	dir := "/proc/" + strconv.Itoa(pid)
	p := must(NewProcess(pid, must(unix.Open(dir+"/mem", unix.O_RDWR, 0)), must(unix.Open(dir+"/maps", unix.O_RDONLY, 0)), method))
	t.Cleanup(p.Close)
	return p
}

func mapPages(t *testing.T, fd, pages int) []byte {
	flags := unix.MAP_SHARED
	if fd < 0 {
		flags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	}
	b := must(unix.Mmap(fd, 0, pages*page, unix.PROT_READ|unix.PROT_WRITE, flags))
	t.Cleanup(func() { _ = unix.Munmap(b) })
	return b
}

func memfd(t *testing.T, pages, seals int) int {
	fd := must(unix.MemfdCreate("test", unix.MFD_ALLOW_SEALING))
	t.Cleanup(func() { unix.Close(fd) })
	must(0, unix.Ftruncate(fd, int64(pages*page)))
	must(unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals))
	return fd
}

func TestEachMethodMovesSpansInOrder(t *testing.T) {
	for _, method := range []Method{CrossMemory, Descriptor} {
		p, private, fd := reach(t, os.Getpid(), method), mapPages(t, -1, 1), memfd(t, 1, unix.F_SEAL_SHRINK)
		shared := mapPages(t, fd, 1)
		must(0, p.Share(fd, abi.Address(shared), uint64(page)))
		// More spans than one call takes, of which some merge, with a shared one in their midst.
		data := bytes.Repeat([]byte("abc"), 1000)
		var spans []memory.Span
		for i := range 1500 {
			spans = append(spans, memory.Span{Addr: abi.Address(private[2*i:]), Data: data[2*i : 2*i+2], Last: i%4 == 3})
		}
		spans[700].Addr = abi.Address(shared[5:])
		if n, err := p.Write(spans); n != len(spans) || err != nil {
			t.Fatalf("%s: wrote %d spans: %v", method, n, err)
		}
		want := bytes.Clone(data)
		if !bytes.Equal(private[:1400], want[:1400]) || !bytes.Equal(private[1402:3000], want[1402:]) || !bytes.Equal(shared[5:7], want[1400:1402]) {
			t.Errorf("%s: the wrong bytes were written", method)
		}
		clear(data)
		if _, err := p.Read(spans); err != nil || !bytes.Equal(data, want) {
			t.Errorf("%s: the wrong bytes were read: %v", method, err)
		}
		const unmapped = 8
		spans[3].Addr = unmapped
		if n, err := p.Write(spans); n != 3 || err == nil || !strings.Contains(err.Error(), "0x8 ") {
			t.Errorf("%s: with span 3 unmapped, %d were written: %v", method, n, err)
		}
	}
}

func TestAnEndedProcessIsGone(t *testing.T) {
	child := exec.Command("cat")
	input := must(child.StdinPipe())
	must(0, child.Start())
	processes := []*Process{reach(t, child.Process.Pid, Best), reach(t, child.Process.Pid, Descriptor)}
	input.Close()
	must(0, child.Wait())
	for _, p := range processes {
		if _, err := p.Read([]memory.Span{{Addr: 0x10000, Data: make([]byte, 8)}}); !errors.Is(err, memory.ErrGone) {
			t.Errorf("got %v", err)
		}
	}
}

func TestCheckRange(t *testing.T) {
	p, b := reach(t, os.Getpid(), Best), mapPages(t, -1, 3)
	must(0, unix.Mprotect(b[page:2*page], unix.PROT_READ))
	must(0, unix.Mprotect(b[2*page:], unix.PROT_NONE))
	for _, c := range []struct {
		addr      uint64
		length    int
		write, ok bool
	}{
		{abi.Address(b), page, true, true}, {abi.Address(b), 2 * page, false, true},
		{abi.Address(b), page + 1, true, false}, {abi.Address(b), 2*page + 1, false, false}, {8, 8, false, false},
	} {
		if err := p.CheckRange(c.addr, uint64(c.length), c.write); (err == nil) != c.ok || err != nil && !errors.Is(err, unix.EFAULT) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

// Kernels before 6.11 have only the text.
func TestScanMappings(t *testing.T) {
	lines := bufio.NewScanner(strings.NewReader("1000-2000 r--p 0 0:0 0 /a-b c\n2000-3000 rw-p 0 0:0 0\n5000-6000 rw-p 0 0:0 0\n"))
	if m, found := scanMappings(lines, 0x2000); !found || m != (mapping{0x2000, 0x3000, true, true}) {
		t.Errorf("found %+v", m)
	}
	if m, found := scanMappings(lines, 0x3000); found {
		t.Errorf("found %+v in a gap", m)
	}
}

func TestOnlySafeFilesAreTaken(t *testing.T) {
	p, sealed := reach(t, os.Getpid(), Best), memfd(t, 2, unix.F_SEAL_SHRINK)
	must(0, p.Share(sealed, 0x100000, uint64(page)))
	for name, err := range map[string]error{
		"unsealed":    p.Share(memfd(t, 1, 0), 0x200000, uint64(page)),
		"too short":   p.Share(sealed, 0x200000, uint64(3*page)),
		"overlapping": p.Share(sealed, 0x100000-1, 2),
	} {
		if err == nil {
			t.Errorf("a buffer that is %s was shared", name)
		}
	}
	if _, err := NewProcess(os.Getpid(), must(unix.Dup(sealed)), -1, Best); err == nil {
		t.Error("a memfd was taken for a process's memory")
	}
}

func TestArenaGivesZeroedBlocksWithinItsQuota(t *testing.T) {
	arena := must(NewArena("test", &Quota{Limit: 4 * page}))
	defer arena.Close()
	block := must(arena.Alloc(3 * page))
	block.Bytes[page] = 1
	if _, err := arena.Alloc(page + 1); !errors.Is(err, unix.ENOMEM) {
		t.Errorf("beyond the quota: %v", err)
	}
	if err := unix.Ftruncate(arena.FD(), 0); err == nil {
		t.Error("the arena could be shrunk")
	}
	arena.Free(block)
	if again := must(arena.Alloc(3 * page)); again.Offset != block.Offset || again.Bytes[page] != 0 {
		t.Errorf("the block came back at %d holding %d", again.Offset, again.Bytes[page])
	}
}
