package symbols

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/emulator/report"
)

// program prints the address of a call that is inlined in a function with a C++ name.
const program = `#include <stdio.h>
__attribute__((noinline)) void say(void) { printf("%lu", (unsigned long)__builtin_return_address(0) - 1); }
static inline __attribute__((always_inline)) void inner(void) { say(); }
__attribute__((noinline)) int outer(void) __asm__("_ZN5Queue4sendEv");
int outer(void) { inner(); return 0; }
int main(void) { return outer(); }
`

const (
	buildID  = "abcdef0123456789"
	resolved = "[inner (p.c:3) Queue::send (p.c:5)]"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func compile(t *testing.T, flags ...string) report.Frame {
	t.Helper()
	path := filepath.Join(t.TempDir(), "p")
	must(t, os.WriteFile(path+".c", []byte(program), 0o600))
	flags = append(flags, "-O2", "-no-pie", "-Wl,--build-id=0x"+buildID, "-o", path, path+".c")
	if out, err := exec.Command("cc", flags...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	out, err := exec.Command(path).Output()
	address, parseErr := strconv.ParseUint(string(out), 10, 64)
	must(t, errors.Join(err, parseErr))
	return report.Frame{Module: path, Offset: address, BuildID: buildID}
}

func resolve(r *Resolver, frame report.Frame) []report.Frame {
	f := report.Finding{Sites: []report.Site{{Frames: []report.Frame{frame}}}}
	r.Resolve(&f)
	return f.Sites[0].Frames
}

func TestInlinedCallsHaveFramesOfTheirOwn(t *testing.T) {
	for _, flags := range [][]string{{"-gdwarf-4"}, {"-gdwarf-5", "-gz"}, {"-g", "-flto"}} {
		if got := fmt.Sprint(resolve(NewResolver(t.TempDir()), compile(t, flags...))); got != resolved {
			t.Errorf("%v: got %s", flags, got)
		}
	}
}

func TestASeparateDebugFileIsFoundByBuildID(t *testing.T) {
	frame, folder := compile(t, "-g"), t.TempDir()
	debug := filepath.Join(folder, ".build-id", buildID[:2], buildID[2:]+".debug")
	must(t, os.MkdirAll(filepath.Dir(debug), 0o700))
	must(t, exec.Command("objcopy", "--only-keep-debug", frame.Module, debug).Run())
	must(t, exec.Command("strip", frame.Module).Run())
	if got := fmt.Sprint(resolve(NewResolver(folder), frame)); got != resolved {
		t.Errorf("got %s", got)
	}
}

func TestFilesThatCannotTellLeaveTheFrameAlone(t *testing.T) {
	good, folder := compile(t, "-g"), t.TempDir()
	pipe := filepath.Join(folder, "pipe")
	must(t, syscall.Mkfifo(pipe, 0o600))
	for _, f := range []report.Frame{{BuildID: "00"}, {Module: pipe}, {Module: folder}, {Module: pipe + "-not"}} {
		f.Module, f.Offset = cmp.Or(f.Module, good.Module), good.Offset
		if got := resolve(NewResolver(folder), f); !slices.Equal(got, []report.Frame{f}) {
			t.Errorf("%+v became %v", f, got)
		}
	}
	weary := NewResolver(folder)
	weary.left = 0
	if got := resolve(weary, good); got[0] != good {
		t.Errorf("a resolver whose time is up gave %v", got)
	}
}

func TestSectionsThatDecompressToTooMuchAreNotRead(t *testing.T) {
	frame := compile(t, "-g", "-gz")
	content, err := os.ReadFile(frame.Module)
	must(t, err)
	file, err := elf.NewFile(bytes.NewReader(content))
	must(t, err)
	const sizeInHeader = 8
	file.ByteOrder.PutUint64(content[file.Section(".debug_info").Offset+sizeInHeader:], 1<<40)
	file, err = elf.NewFile(bytes.NewReader(content))
	must(t, err)
	if fits(file, isDWARF) || !fits(file, isSymbolTable) {
		t.Error("the DWARF should be too large, and the symbols not")
	}
}

func TestDamagedFilesKeepTheModuleAndOffset(t *testing.T) {
	frame, random := compile(t, "-g"), rand.New(rand.NewPCG(1, 2))
	content, err := os.ReadFile(frame.Module)
	must(t, err)
	for range 300 {
		damaged := slices.Clone(content)
		for range 10 { // The tables are at the end.
			damaged[len(damaged)-1-random.IntN(min(len(damaged), 6000))] = byte(random.Uint32())
		}
		must(t, os.WriteFile(frame.Module, damaged, 0o600))
		if got := resolve(NewResolver("/nowhere"), frame); got[0].Module != frame.Module || got[0].Offset != frame.Offset {
			t.Fatalf("got %+v", got)
		}
	}
}

func TestNamesAreReadable(t *testing.T) {
	for symbol, want := range map[string]string{
		"send.constprop.0": "send", "main.(*T).Send": "main.(*T).Send", "_ZN1Q4sendEi.cold": "Q::send",
		"_ZN3app4send17h0123456789abcdefE": "app::send", "_RNvCs1234_3app4send": "app::send",
	} {
		if got := readable(symbol); got != want {
			t.Errorf("%s became %s", symbol, got)
		}
	}
}
