// Package suppress reads suppression files, which silence known findings.
//
// A line has a finding's id, then any number of KEY=GLOB words, all of which
// must match. A word that starts with # begins a comment.
package suppress

import (
	"cmp"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/config"
	"github.com/rxed-project/rxed/internal/ib"
)

// maxSize bounds a file.
const maxSize = 1 << 20

// Key is what a glob is held against.
type Key string

// The keys. A function or a file matches if any frame of the finding has it.
const (
	Command  Key = "command"
	Device   Key = "device"
	File     Key = "file"
	Function Key = "function"
)

func (k Key) valuesOf(f *report.Finding) (values []string) {
	switch k {
	case Command:
		return []string{f.Command}
	case Device:
		return []string{f.Device}
	}
	for _, site := range f.Sites {
		for _, frame := range site.Frames {
			if k == Function && frame.Function != "" {
				values = append(values, frame.Function)
			} else if k == File && frame.File != "" {
				values = append(values, frame.File, path.Base(frame.File))
			}
		}
	}
	return values
}

// Entry is one line of a file.
type Entry struct {
	// Place is the file and line, and Text the line without its comment.
	Place, Text string
	id          string
	conditions  []condition
	used        bool
}

type condition struct {
	key  Key
	glob *regexp.Regexp
}

// List is the entries of some files. It is not safe for concurrent use.
type List []*Entry

// Read parses a file. An error names the line.
func Read(name string, r io.Reader) (List, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxSize {
		return nil, fmt.Errorf("%s is larger than the %d KiB that a suppression file may have", name, maxSize>>10)
	}
	text, err := config.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	var list List
	for i, line := range strings.Split(text, "\n") {
		words := strings.Fields(line)
		if comment := slices.IndexFunc(words, func(w string) bool { return w[0] == '#' }); comment >= 0 {
			words = words[:comment]
		}
		if len(words) == 0 {
			continue
		}
		entry := &Entry{Place: fmt.Sprintf("%s:%d", name, i+1), Text: strings.Join(words, " ")}
		if err := entry.parse(words); err != nil {
			return nil, fmt.Errorf("%s: %w", entry.Place, err)
		}
		list = append(list, entry)
	}
	return list, nil
}

func (e *Entry) parse(words []string) error {
	// Messages show the id in brackets, and it gets copied with them.
	e.id = strings.Trim(words[0], "[]")
	if !slices.Contains(ib.FindingIDs(), e.id) {
		return fmt.Errorf("no finding has the id %.60q; the nearest are %s", e.id, nearest(e.id))
	}
	for _, word := range words[1:] {
		key, glob, _ := strings.Cut(word, "=")
		switch {
		case glob == "":
			return fmt.Errorf("%.60q is not of the form KEY=GLOB; "+
				"give each id a line of its own, and write a space as ?", word)
		case !slices.Contains([]Key{Command, Device, File, Function}, Key(key)):
			return fmt.Errorf("the key %.60q is none of %s, %s, %s and %s", key, Command, Device, File, Function)
		case strings.ContainsAny(glob[:1], `"'`):
			return fmt.Errorf("%.60s has quotes, which a glob does not take; write a space as ?", word)
		}
		pattern := strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(glob))
		compiled, err := regexp.Compile("(?s)^" + pattern + "$")
		if err != nil {
			return fmt.Errorf("%.60q is no usable glob: it is too long, or not UTF-8", glob)
		}
		e.conditions = append(e.conditions, condition{Key(key), compiled})
	}
	return nil
}

func nearest(unknown string) string {
	const shown, longest = 3, 64
	unknown = strings.ToLower(unknown[:min(len(unknown), longest)])
	ids := slices.SortedStableFunc(slices.Values(ib.FindingIDs()), func(a, b string) int {
		return cmp.Compare(levenshtein.ComputeDistance(unknown, a), levenshtein.ComputeDistance(unknown, b))
	})
	return strings.Join(ids[:shown], ", ")
}

// Match reports whether an entry silences the finding, and marks all that do as used.
func (l List) Match(f *report.Finding) (matched bool) {
	fails := func(c condition) bool { return !slices.ContainsFunc(c.key.valuesOf(f), c.glob.MatchString) }
	for _, e := range l {
		if e.id == f.ID && !slices.ContainsFunc(e.conditions, fails) {
			e.used, matched = true, true
		}
	}
	return matched
}

// Unused returns the entries that have matched nothing.
func (l List) Unused() List {
	return slices.DeleteFunc(slices.Clone(l), func(e *Entry) bool { return e.used })
}

var notInAWord = regexp.MustCompile(`[\pZ\pC"']`)

// Line returns a line that silences a finding. function is where it was made, or empty.
func Line(f *report.Finding, function string) string {
	line := f.ID
	for _, word := range []struct {
		key   Key
		value string
	}{{Command, f.Command}, {Function, function}} {
		if word.value != "" {
			line += fmt.Sprintf(" %s=%s", word.key, notInAWord.ReplaceAllString(word.value, "?"))
		}
	}
	return line
}
