package procmem

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/memory/memorytest"
)

var page = os.Getpagesize()

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// newGuard returns a page that holds its own address. These tests do not depend on where it is.
func newGuard(t *testing.T) []byte {
	guard := mapPages(t, -1, 1)
	binary.NativeEndian.PutUint64(guard, abi.Address(guard))
	return guard
}

func filesOf(pid int) []int {
	dir := "/proc/" + strconv.Itoa(pid)
	return []int{must(unix.Open(dir+"/mem", unix.O_RDWR, 0)), must(unix.Open(dir+"/maps", unix.O_RDONLY, 0))}
}

func attach(t *testing.T, config Config) *Process {
	p := must(NewProcess(config))
	t.Cleanup(p.Close)
	return p
}

func reachSelf(t *testing.T, method Method) *Process {
	pid := os.Getpid()
	return attach(t, Config{PID: pid, Guard: abi.Address(newGuard(t)), Files: filesOf(pid), Method: method})
}

// mapBeforeHole returns memory after which no access succeeds: an empty file has no pages, even for /proc/self/mem.
func mapBeforeHole(t *testing.T, fd int) []byte {
	b := mapPages(t, memfd(t, 0, 0), memorytest.Size/page+1)
	flags := unix.MAP_SHARED
	if fd < 0 {
		flags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	}
	must(unix.MmapPtr(fd, 0, unsafe.Pointer(&b[0]), memorytest.Size,
		unix.PROT_READ|unix.PROT_WRITE, flags|unix.MAP_FIXED))
	return b[:memorytest.Size]
}

func TestContract(t *testing.T) {
	for _, method := range []Method{CrossMemory, Descriptor} {
		for _, shared := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s,shared=%v", method, shared), func(t *testing.T) {
				memorytest.TestSpace(t, func(t *testing.T) memorytest.Client {
					p, fd := reachSelf(t, method), -1
					if shared {
						fd = memfd(t, memorytest.Size/page, unix.F_SEAL_SHRINK)
					}
					b := mapBeforeHole(t, fd)
					if shared {
						must(0, p.Share(fd, abi.Address(b), memorytest.Size))
					}
					return memorytest.Client{Space: p, Addr: abi.Address(b), Bytes: b, End: p.Forget}
				})
			})
		}
	}
}

// An exec leaves the pid as it is, and takes the guard page away.
func TestNothingMovesWithoutTheGuard(t *testing.T) {
	for _, d := range []direction{reading, writing} {
		guard, b, told := newGuard(t), mapPages(t, -1, 1), false
		p := attach(t, Config{PID: os.Getpid(), Guard: abi.Address(guard), OnGone: func() { told = true }})
		b[0] = 1
		span := []memory.Span{{Addr: abi.Address(b), Data: []byte{2}}}
		must(0, unix.Mprotect(guard, unix.PROT_NONE))
		_, err := p.move(span, d)
		if !errors.Is(err, memory.ErrGone) || !told || b[0] != 1 || span[0].Data[0] != 2 {
			t.Errorf("writing=%v: %v; the client has %d and the daemon %d", d, err, b[0], span[0].Data[0])
		}
	}
}

func TestAPidIsUsedOnlyIfItLeadsToTheGuard(t *testing.T) {
	guard := abi.Address(newGuard(t))
	for name, config := range map[string]Config{
		"no guard":              {PID: os.Getpid(), Method: CrossMemory},
		"no pid":                {Guard: guard},
		"another process's pid": {PID: startCat(t).Process.Pid, Guard: guard},
	} {
		config.Files = filesOf(os.Getpid())
		p, b := attach(t, config), mapPages(t, -1, 1)
		_, err := p.Write([]memory.Span{{Addr: abi.Address(b), Data: []byte{7}}})
		if err != nil || b[0] != 7 || p.method != Descriptor {
			t.Errorf("%s: wrote %d by method %q: %v", name, b[0], p.method, err)
		}
	}
}

func TestMapsAloneAllowRegistration(t *testing.T) {
	maps, b := must(unix.Open("/proc/self/maps", unix.O_RDONLY, 0)), mapPages(t, -1, 1)
	p := attach(t, Config{PID: os.Getpid(), Guard: abi.Address(newGuard(t)), Files: []int{maps}})
	must(0, p.CheckRange(abi.Address(b), 1, true))
	if _, err := p.Write([]memory.Span{{Addr: abi.Address(b), Data: []byte{7}}}); err != nil || b[0] != 7 {
		t.Errorf("wrote %d: %v", b[0], err)
	}
}

func TestAGuardThatTheFileLacksIsRefused(t *testing.T) {
	_, err := NewProcess(Config{Guard: abi.Address(mapPages(t, -1, 1)), Files: filesOf(os.Getpid())})
	if err == nil || !strings.Contains(err.Error(), "qemu-user") {
		t.Errorf("got %v", err)
	}
}

func startCat(t *testing.T) *exec.Cmd {
	child := exec.Command("cat")
	must(child.StdinPipe())
	must(0, child.Start())
	t.Cleanup(func() { _, _ = child.Process.Kill(), child.Wait() })
	return child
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
		p, private, fd := reachSelf(t, method), mapPages(t, -1, 1), memfd(t, 1, unix.F_SEAL_SHRINK)
		shared := mapPages(t, fd, 1)
		must(0, p.Share(fd, abi.Address(shared), uint64(page)))
		// More spans than one call takes, of which some merge, with a shared one in their midst.
		data := bytes.Repeat([]byte("abc"), 1000)
		var spans []memory.Span
		for i := range 1500 {
			at := abi.Address(private[2*i:])
			spans = append(spans, memory.Span{Addr: at, Data: data[2*i : 2*i+2], Last: i%4 == 3})
		}
		spans[700].Addr = abi.Address(shared[5:])
		if n, err := p.Write(spans); n != len(spans) || err != nil {
			t.Fatalf("%s: wrote %d spans: %v", method, n, err)
		}
		want := bytes.Clone(data)
		if !bytes.Equal(private[:1400], want[:1400]) || !bytes.Equal(private[1402:3000], want[1402:]) ||
			!bytes.Equal(shared[5:7], want[1400:1402]) {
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
	child := startCat(t)
	p := attach(t, Config{PID: child.Process.Pid, Files: filesOf(child.Process.Pid)})
	_, _ = child.Process.Kill(), child.Wait()
	if _, err := p.Read([]memory.Span{{Addr: 0x10000, Data: make([]byte, 8)}}); !errors.Is(err, memory.ErrGone) {
		t.Errorf("got %v", err)
	}
}

func TestCheckRange(t *testing.T) {
	p, b := reachSelf(t, Best), mapPages(t, -1, 3)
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
		err := p.CheckRange(c.addr, uint64(c.length), c.write)
		if (err == nil) != c.ok || err != nil && !errors.Is(err, unix.EFAULT) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

// Kernels before 6.11 have only the text.
func TestMappingsAsText(t *testing.T) {
	finder := func(text string) *mappingFinder {
		return &mappingFinder{lines: bufio.NewScanner(strings.NewReader(text))}
	}
	f := finder("1000-2000 r--p 0 0:0 0 /a-b c\n2000-3000 rw-s 1000 fe:01 42\n5000-6000 rw-p 0 0:0 0\n")
	want := memory.Mapping{
		Start: 0x2000, End: 0x3000, Readable: true, Writable: true, Shared: true,
		File: memory.File{Major: 0xfe, Minor: 1, Inode: 42}, Offset: 0x1000,
	}
	if m, result := f.find(0x2000); result != found || m != want {
		t.Errorf("found %+v", m)
	}
	if m, result := f.find(0x3000); result != unmapped {
		t.Errorf("found %+v in a gap", m)
	}
	if _, result := finder(strings.Repeat("1000-2000 r--p\n", maxLookups+1)).find(0x3000); result != unknown {
		t.Error("a huge file was read to its end")
	}
}

func TestWithoutReadableMapsTheEndsAreChecked(t *testing.T) {
	p, b := reachSelf(t, Best), mapBeforeHole(t, -1)
	must(0, unix.Dup3(must(unix.Open("/", unix.O_RDONLY, 0)), p.maps, 0))
	if err := p.CheckRange(abi.Address(b), memorytest.Size, true); err != nil {
		t.Error(err)
	}
	if err := p.CheckRange(abi.Address(b), memorytest.Size+1, true); !errors.Is(err, unix.EFAULT) {
		t.Errorf("past the end: %v", err)
	}
}

func TestOnlySafeFilesAreTaken(t *testing.T) {
	p, sealed := reachSelf(t, Best), memfd(t, 2, unix.F_SEAL_SHRINK)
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
	if _, err := NewProcess(Config{Files: []int{sealed}}); err == nil {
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

func TestALargeBlockComesBackOnlyOnceCleared(t *testing.T) {
	arena := must(NewArena("test", &Quota{Limit: largeBytes}))
	defer arena.Close()
	for range 20 {
		block := must(arena.Alloc(largeBytes))
		if block.Bytes[0] != 0 {
			t.Fatal("a block came back before it was cleared")
		}
		block.Bytes[0] = 1
		arena.Free(block)
	}
	arena.clearing.Wait()
	size := arena.size
	must(arena.Alloc(largeBytes))
	if arena.size != size {
		t.Error("no cleared block was used again")
	}
}

func BenchmarkSmallWrite(b *testing.B) {
	guard, target := new(uint64), make([]byte, 8)
	*guard = abi.Address(abi.Bytes(guard))
	for _, method := range []Method{CrossMemory, Descriptor} {
		p := must(NewProcess(Config{
			PID: os.Getpid(), Guard: *guard, Files: filesOf(os.Getpid()), Method: method, KeepProcessor: true,
		}))
		spans := []memory.Span{{Addr: abi.Address(target), Data: make([]byte, 8)}}
		b.Run(string(method), func(b *testing.B) {
			for b.Loop() {
				must(p.Write(spans))
			}
		})
		p.Close()
	}
	runtime.KeepAlive(target)
	runtime.KeepAlive(guard)
}
