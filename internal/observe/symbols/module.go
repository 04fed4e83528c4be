package symbols

import (
	"context"
	"debug/elf"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/ianlancetaylor/demangle"
)

const (
	// maxTables bounds the bytes that are read of one file, once decompressed, for symbols and for DWARF.
	maxTables = 512 << 20
	// maxName bounds a name that is demangled, and maxDemangledBits the result, as a power of two.
	maxName          = 4096
	maxDemangledBits = 10
)

// module is what the files of a program or library tell.
type module struct {
	symbols []elf.Symbol
	// source is nil without debug information.
	source *source
}

// load reads the module's own file and its separate debug file, whichever are of the build that was running.
func (m *module) load(ctx context.Context, id moduleID, debugFolder string, withSource bool) {
	m.read(ctx, id.path, id.buildID, withSource)
	_, err := hex.DecodeString(id.buildID)
	if m.source == nil && withSource && err == nil && len(id.buildID) > 2 {
		m.read(ctx, filepath.Join(debugFolder, ".build-id", id.buildID[:2], id.buildID[2:]+".debug"), id.buildID, true)
	}
}

func (m *module) read(ctx context.Context, path, buildID string, withSource bool) {
	// Merely opening a device or a pipe can do something, or wait.
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return
	}
	opened, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer opened.Close()
	file, err := elf.NewFile(&rationedFile{opened, 2 * maxTables})
	if err != nil || !fits(file, isSymbolTable) || buildID != "" && buildIDOf(file) != buildID {
		return
	}
	// A stripped file lacks the first table, and a static one the second.
	symbols, _ := file.Symbols()
	exported, _ := file.DynamicSymbols()
	m.symbols = append(append(m.symbols, symbols...), exported...)
	if !withSource || !fits(file, isDWARF) {
		return
	}
	if data, err := file.DWARF(); err == nil {
		m.source = newSource(ctx, data)
	}
}

// rationedFile ends once so many bytes have been read of it, whatever its headers claim.
type rationedFile struct {
	file *os.File
	left int
}

func (f *rationedFile) ReadAt(p []byte, offset int64) (int, error) {
	f.left -= len(p)
	if f.left < 0 {
		return 0, syscall.EFBIG
	}
	return f.file.ReadAt(p, offset)
}

func isSymbolTable(s *elf.Section) bool {
	return s.Type == elf.SHT_SYMTAB || s.Type == elf.SHT_DYNSYM || s.Type == elf.SHT_STRTAB || s.Type == elf.SHT_NOTE
}

func isDWARF(s *elf.Section) bool {
	return strings.HasPrefix(s.Name, ".debug_") || strings.HasPrefix(s.Name, ".zdebug_")
}

// fits reports whether the chosen sections are within maxTables.
func fits(file *elf.File, chosen func(*elf.Section) bool) bool {
	var total uint64
	for _, s := range file.Sections {
		if chosen(s) {
			s.Open() // Only this tells the size of a section that is compressed in the old way.
			total += min(s.Size, maxTables+1)
		}
	}
	return total <= maxTables
}

func buildIDOf(file *elf.File) string {
	const header = 16 // three words and "GNU"
	section := file.Section(".note.gnu.build-id")
	if section == nil || section.Type != elf.SHT_NOTE {
		return ""
	}
	note, err := section.Data()
	if err != nil || len(note) < header {
		return ""
	}
	id := note[header:]
	return hex.EncodeToString(id[:min(uint32(len(id)), file.ByteOrder.Uint32(note[4:]))])
}

func (m *module) functionAt(address uint64) string {
	for i := range m.symbols {
		if s := &m.symbols[i]; elf.ST_TYPE(s.Info) == elf.STT_FUNC && address-s.Value < s.Size {
			return readable(s.Name)
		}
	}
	return ""
}

// readable returns a symbol's name as the source has it, without parameters.
func readable(name string) string {
	if len(name) > maxName {
		return name[:maxName]
	}
	plain, err := demangle.ToString(name, demangle.NoParams, demangle.NoClones, demangle.MaxLength(maxDemangledBits))
	if err == nil {
		return plain
	}
	// Compilers name their copies of a function as in send_block.constprop.0.
	for _, suffix := range []string{".constprop", ".isra", ".part.", ".cold", ".lto_priv", ".llvm."} {
		name, _, _ = strings.Cut(name, suffix)
	}
	return name
}
