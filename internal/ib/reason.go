package ib

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
)

// Reason says in words why something failed. The code that decides writes it.
type Reason struct {
	// Cause is the same for all reasons from one place, whatever their values.
	Cause  string
	Text   string
	Remedy string
	// ID is the kind of finding that the reason makes.
	ID    FindingID
	Sites Sites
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

// WithID returns the reason with its kind.
func (r Reason) WithID(id FindingID) Reason {
	r.ID = id
	return r
}

// At returns the reason with the call that it is about.
func (r Reason) At(call *Stack) Reason {
	r.Sites.Call = call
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
	// Routine is not even logged: libraries ask at every start, to learn what there is.
	Routine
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
	r := &Refusal{Errno: errno, Reason: Because(format, args...).WithID(idOfErrno(errno))}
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

// WithID replaces the kind, which otherwise follows from the errno.
func (r *Refusal) WithID(id FindingID) *Refusal {
	r.ID = id
	return r
}

// Blamed sets the blame.
func (r *Refusal) Blamed(blame Blame) *Refusal {
	r.Blame = blame
	return r
}

func (r *Refusal) Error() string { return r.Text }

func (r *Refusal) Unwrap() error { return r.Errno }
