package symbols

import (
	"cmp"
	"context"
	"debug/dwarf"
	"slices"

	"github.com/rxed-project/rxed/emulator/report"
)

const (
	// maxInlined bounds the frames for one address, and maxReferences the entries that lead to a function's name.
	maxInlined    = 64
	maxReferences = 8
	// maxRanges bounds the address ranges that are kept of one module.
	maxRanges = 8 << 20
)

// source is a module's DWARF.
type source struct {
	data   *dwarf.Data
	units  []*unit
	ranges int
}

// scope is a compilation unit, a function or an inlined call, with the addresses of its code.
type scope struct {
	entry  *dwarf.Entry
	ranges [][2]uint64
}

// unit is a compilation unit. The rest is read when an address first falls in it.
type unit struct {
	scope
	read bool
	// functions has each inlined call after what it is inlined in.
	functions []scope
	lines     []line
	files     []*dwarf.LineFile
}

type line struct {
	start, end uint64
	file       *dwarf.LineFile
	number     int
}

// discarded reports whether an address is what linkers put in place of that of code that they have dropped.
func discarded(address uint64) bool { return address <= 1 }

func (s scope) covers(address uint64) bool {
	within := func(r [2]uint64) bool { return !discarded(r[0]) && r[0] <= address && address < r[1] }
	return slices.ContainsFunc(s.ranges, within)
}

// newSource returns nil if there is no unit.
func newSource(ctx context.Context, data *dwarf.Data) *source {
	s := &source{data: data}
	reader := data.Reader()
	for entry := s.next(ctx, reader); entry != nil; entry = s.next(ctx, reader) {
		if isUnit(entry) {
			s.units = append(s.units, &unit{scope: s.scopeOf(entry)})
		}
		reader.SkipChildren()
	}
	if s.units == nil {
		return nil
	}
	return s
}

func isUnit(entry *dwarf.Entry) bool {
	return entry.Tag == dwarf.TagCompileUnit || entry.Tag == dwarf.TagSkeletonUnit
}

// next returns nil at the end, at an error, and at a limit.
func (s *source) next(ctx context.Context, reader *dwarf.Reader) *dwarf.Entry {
	if ctx.Err() != nil || s.ranges > maxRanges {
		return nil
	}
	entry, _ := reader.Next()
	return entry
}

func (s *source) scopeOf(entry *dwarf.Entry) scope {
	ranges, _ := s.data.Ranges(entry) // Without any, the scope covers nothing.
	s.ranges += len(ranges)
	return scope{entry, ranges}
}

func (s *source) readFunctions(ctx context.Context, u *unit) {
	reader := s.data.Reader()
	reader.Seek(u.entry.Offset)
	s.next(ctx, reader)
	for entry := s.next(ctx, reader); entry != nil && !isUnit(entry); entry = s.next(ctx, reader) {
		if entry.Tag != dwarf.TagSubprogram && entry.Tag != dwarf.TagInlinedSubroutine {
			continue
		}
		if function := s.scopeOf(entry); len(function.ranges) > 0 {
			u.functions = append(u.functions, function)
		}
	}
}

// readLines reads the whole table, since LineReader.SeekPC expects an order that optimised code does not keep.
func (s *source) readLines(ctx context.Context, u *unit) {
	reader, _ := s.data.LineReader(u.entry)
	if reader == nil {
		return
	}
	var row dwarf.LineEntry
	var dropped bool
	for last := (dwarf.LineEntry{EndSequence: true}); ctx.Err() == nil && reader.Next(&row) == nil; last = row {
		switch {
		case last.EndSequence:
			dropped = discarded(row.Address)
		case !dropped && last.Address < row.Address && s.ranges <= maxRanges:
			s.ranges++
			u.lines = append(u.lines, line{last.Address, row.Address, last.File, last.Line})
		}
	}
	u.files = reader.Files()
}

// framesAt returns the frame with its file and line, after one for each call that is inlined there.
func (s *source) framesAt(ctx context.Context, frame report.Frame) (frames []report.Frame) {
	address, symbol := frame.Offset, frame.Function
	i := slices.IndexFunc(s.units, func(u *unit) bool { return u.covers(address) })
	if i < 0 {
		return []report.Frame{frame}
	}
	u := s.units[i]
	if !u.read {
		u.read = true
		s.readFunctions(ctx, u)
		s.readLines(ctx, u)
	}
	frame.File, frame.Line = u.lineAt(address)
	for _, function := range slices.Backward(u.functions) {
		if !function.covers(address) {
			continue
		}
		if function.entry.Tag == dwarf.TagSubprogram {
			symbol = cmp.Or(symbol, s.nameOf(function.entry))
			break
		}
		if len(frames) < maxInlined {
			frame.Function = s.nameOf(function.entry)
			frames = append(frames, frame)
		}
		frame.File, frame.Line = u.callOf(function.entry)
	}
	frame.Function = symbol
	return append(frames, frame)
}

func nameOfFile(file *dwarf.LineFile) string {
	if file == nil {
		return ""
	}
	return file.Name[:min(len(file.Name), maxName)]
}

func (u *unit) lineAt(address uint64) (file string, number int) {
	for _, l := range u.lines {
		if l.start <= address && address < l.end {
			return nameOfFile(l.file), l.number
		}
	}
	return "", 0
}

// callOf returns where an inlined call was written.
func (u *unit) callOf(entry *dwarf.Entry) (file string, number int) {
	index, known := entry.Val(dwarf.AttrCallFile).(int64)
	if !known || index < 0 || index >= int64(len(u.files)) {
		return "", 0
	}
	written, _ := entry.Val(dwarf.AttrCallLine).(int64)
	return nameOfFile(u.files[index]), int(written)
}

// nameOf prefers the linker's name, which has the class and the namespace.
func (s *source) nameOf(entry *dwarf.Entry) (name string) {
	reader := s.data.Reader()
	for range maxReferences {
		if linkage, ok := entry.Val(dwarf.AttrLinkageName).(string); ok {
			return readable(linkage)
		}
		if plain, ok := entry.Val(dwarf.AttrName).(string); ok {
			name = readable(plain)
		}
		origin, ok := entry.Val(dwarf.AttrAbstractOrigin).(dwarf.Offset)
		if !ok {
			origin, ok = entry.Val(dwarf.AttrSpecification).(dwarf.Offset)
		}
		if !ok {
			break
		}
		reader.Seek(origin)
		entry, _ = reader.Next()
		if entry == nil {
			break
		}
	}
	return name
}
