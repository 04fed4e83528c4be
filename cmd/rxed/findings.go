package main

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/control/admin"
	"github.com/rxed-project/rxed/internal/observe/suppress"
	"github.com/rxed-project/rxed/internal/observe/symbols"
)

// findingPrinter prints each of a run's findings once, as it happens.
type findingPrinter struct {
	session *session
	// The next four belong to the following goroutine until that closes done.
	known   suppress.List
	seen    []report.Finding
	symbols *symbols.Resolver
	printed map[repeatKey]bool
	ending  atomic.Bool
	sayGone func()
	done    chan struct{}
}

func followFindings(s *session, known suppress.List) (*findingPrinter, error) {
	stream, err := dial(s.socket)
	if err != nil {
		return nil, err
	}
	if _, err := admin.Follow.Call(stream, s.token); err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	p := &findingPrinter{session: s, known: known, printed: map[repeatKey]bool{}, done: make(chan struct{})}
	p.symbols = symbols.NewResolver(symbols.SystemFolder)
	p.sayGone = sync.OnceFunc(func() { say("the daemon at %s has gone, and its devices with it", s.socket) })
	go func() {
		defer close(p.done)
		defer stream.Close()
		for decoder := json.NewDecoder(stream); ; {
			var f report.Finding
			if decoder.Decode(&f) != nil {
				break
			}
			p.symbols.Resolve(&f)
			p.seen = append(p.seen, f)
			p.print(&f)
		}
		if !p.ending.Load() {
			p.sayGone()
		}
	}()
	return p, nil
}

func (p *findingPrinter) print(f *report.Finding) {
	key, repeatable := repeatKeyOf(f)
	if p.known.Match(f) || p.printed[key] {
		return
	}
	p.printed[key] = repeatable
	lines := f.Lines()
	for i := range lines {
		lines[i] = printable(lines[i])
	}
	p.session.note("%s", strings.Join(lines, "\n"))
}

// end ends the run, prints the findings that are left, and returns them all.
func (p *findingPrinter) end() []report.Finding {
	p.ending.Store(true)
	all, err := admin.EndRun.Call(p.session.conn, p.session.token)
	<-p.done
	if err != nil {
		p.sayGone()
		return p.seen
	}
	for i := range all {
		p.symbols.Resolve(&all[i])
	}
	// The stream has had the first of them, in the same order.
	for i := min(len(p.seen), len(all)); i < len(all); i++ {
		p.print(&all[i])
	}
	return all
}

// conclude follows end. It prints the findings about the whole run, how often
// the others recurred, and which suppressions matched nothing.
func (p *findingPrinter) conclude(found, aboutTheRun []report.Finding) (all []reportedFinding) {
	for i := range aboutTheRun {
		p.print(&aboutTheRun[i])
	}
	for _, f := range slices.Concat(found, aboutTheRun) {
		all = append(all, reportedFinding{f, p.known.Match(&f), suppress.Line(&f, functionOf(&f))})
	}
	all = mergeRepeats(all)
	for _, f := range all {
		if f.Count > 1 && !f.Suppressed {
			p.session.note("pid %d met this %d times in all: %s", f.PID, f.Count, printable(opening(f.Message)))
		}
	}
	for _, entry := range p.known.Unused() {
		p.session.note("%s: the suppression %q matched nothing", printable(entry.Place), entry.Text)
	}
	return all
}

// functionOf returns the user's function at the first of a finding's sites that has one.
func functionOf(f *report.Finding) string {
	for _, site := range f.Sites {
		if caller, _ := site.Caller(); caller.Function != "" {
			return caller.Function
		}
	}
	return ""
}

// opening returns enough of a message to recognise it.
func opening(message string) string {
	const length = 60
	if runes := []rune(message); len(runes) > length {
		return string(runes[:length]) + "..."
	}
	return message
}
