package ib

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/wire/roce"
)

// Reason says in words why something failed. The code that decides writes it.
type Reason struct {
	// Cause is the same for all reasons from one place, whatever their values.
	Cause  string
	Text   string
	Remedy string
}

// Because formats a reason.
func Because(format string, args ...any) Reason {
	return Reason{Cause: format, Text: fmt.Sprintf(format, args...)}
}

// Hint returns the reason with its likely remedy.
func (r Reason) Hint(remedy string) Reason {
	r.Remedy = remedy
	return r
}

// Blame says whether a refusal points to a mistake in the program.
type Blame uint8

// The degrees of blame.
const (
	// Mistake is reported to the user at once.
	Mistake Blame = iota
	// MaybeProbe is reported unless the program goes on to succeed: libraries search for limits.
	MaybeProbe
	// Normal is only logged: correct programs meet it.
	Normal
)

// Refusal is a command's failure: the kernel's errno, and our reason.
type Refusal struct {
	Errno syscall.Errno
	Blame Blame
	// Subject, if set, is what was asked. Text starts with it and a colon.
	Subject string
	Reason
}

// Refuse formats a refusal. Asking for an unsupported feature is never a mistake.
func Refuse(errno syscall.Errno, format string, args ...any) *Refusal {
	r := &Refusal{Errno: errno, Reason: Because(format, args...)}
	if errno == syscall.EOPNOTSUPP {
		r.Blame = Normal
	}
	return r
}

// RefusalOf returns the errno and the words for any error.
func RefusalOf(err error) *Refusal {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		errno = syscall.EIO
	}
	return Refuse(errno, "%v", err)
}

// About puts the subject before the text.
func (r *Refusal) About(subject string) *Refusal {
	r.Subject, r.Text = subject, subject+": "+r.Text
	return r
}

// Explanation is the text without its subject.
func (r *Refusal) Explanation() string { return strings.TrimPrefix(r.Text, r.Subject+": ") }

// Hint adds the likely remedy.
func (r *Refusal) Hint(remedy string) *Refusal {
	r.Remedy = remedy
	return r
}

// Blamed sets the blame.
func (r *Refusal) Blamed(blame Blame) *Refusal {
	r.Blame = blame
	return r
}

func (r *Refusal) Error() string { return r.Text }

func (r *Refusal) Unwrap() error { return r.Errno }

// Run is one invocation of rxed run, or one test's fabric.
type Run struct {
	Token  string
	Strict bool
	// Only names the devices that the run can see; empty means all.
	Only []string
}

// Owner is the process that an object belongs to.
type Owner struct {
	PID     int
	Command string
	// Run is nil for a process that presented no known token.
	Run *Run
	// Vanished says that the process's memory has gone, and its objects are about to follow.
	Vanished bool
}

// Severity returns what a finding about the owner's objects is worth. Work may
// be under way when a process ends, and its failure is then no mistake.
func (o *Owner) Severity(s Severity) Severity {
	if o.Vanished && s == SeverityError {
		return SeverityLog
	}
	return s
}

// Strict reports whether the owner asked to hear of code that passes by luck.
func (o *Owner) Strict() bool { return o.Run != nil && o.Run.Strict }

// Severity ranks a finding.
type Severity = report.Severity

// The severities.
const (
	SeverityLog    = report.SeverityLog
	SeverityNote   = report.SeverityNote
	SeverityError  = report.SeverityError
	SeverityStrict = report.SeverityStrict
)

// Finding is something that a program's author should hear about.
type Finding struct {
	Severity Severity
	Owner    *Owner
	Device   string
	// QPN is 0 when no queue pair is involved.
	QPN roce.QPN
	Reason
}

// Reporter receives findings, on the event loop.
type Reporter func(Finding)
