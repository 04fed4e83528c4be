package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/attach"
	"github.com/rxed-project/rxed/internal/control/admin"
	"github.com/rxed-project/rxed/internal/ib"
)

// findingPrinter prints each of a run's findings once, as it happens.
type findingPrinter struct {
	session *session
	ending  atomic.Bool
	sayGone func()
	// seen belongs to the following goroutine until that closes done.
	seen []report.Finding
	done chan struct{}
}

func followFindings(s *session) (*findingPrinter, error) {
	stream, err := dial(s.socket)
	if err != nil {
		return nil, err
	}
	if _, err := admin.Follow.Call(stream, s.token); err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	p := &findingPrinter{session: s, done: make(chan struct{})}
	p.sayGone = sync.OnceFunc(func() { say("the daemon at %s has gone, and its devices with it", s.socket) })
	go func() {
		defer close(p.done)
		defer stream.Close()
		for decoder := json.NewDecoder(stream); ; {
			var f report.Finding
			if decoder.Decode(&f) != nil {
				break
			}
			p.seen = append(p.seen, f)
			s.note("%s", printable(f.String()))
		}
		if !p.ending.Load() {
			p.sayGone()
		}
	}()
	return p, nil
}

// end ends the run, prints what is left and how often each finding recurred, and returns them all.
func (p *findingPrinter) end() []report.Finding {
	p.ending.Store(true)
	all, err := admin.EndRun.Call(p.session.conn, p.session.token)
	<-p.done
	if err != nil {
		p.sayGone()
		return p.seen
	}
	printed := map[string]bool{}
	for _, f := range p.seen {
		printed[f.String()] = true
	}
	for _, f := range all {
		if !printed[f.String()] {
			p.session.note("%s", printable(f.String()))
		}
	}
	for _, f := range all {
		if f.Count > 1 {
			p.session.note("pid %d met this %d times in all: %s", f.PID, f.Count, printable(opening(f.Message)))
		}
	}
	return all
}

// opening returns enough of a message to recognise it.
func opening(message string) string {
	const length = 60
	if runes := []rune(message); len(runes) > length {
		return string(runes[:length]) + "..."
	}
	return message
}

func countStrict(findings []report.Finding) (n int) {
	for _, f := range findings {
		if f.Severity == ib.SeverityStrict {
			n++
		}
	}
	return n
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// runReport is the content of the --report file.
type runReport struct {
	Command    []string         `json:"command"`
	ExitStatus int              `json:"exit_status"`
	Findings   []report.Finding `json:"findings"`
}

func writeReport(file *os.File, argv []string, exit attach.Exit, findings []report.Finding) error {
	encoder := json.NewEncoder(file)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	content := runReport{Command: argv, ExitStatus: exit.Code, Findings: append([]report.Finding{}, findings...)}
	if err := errors.Join(encoder.Encode(content), file.Close()); err != nil {
		return fmt.Errorf("--report: %w", err)
	}
	return nil
}
