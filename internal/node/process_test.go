package node

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/internal/ib"
)

// stub is a file whose writes fail with a given error, and its descriptor.
type stub struct {
	inode     Inode
	failure   error
	abandoned bool
	closed    *[]Inode
}

func (s *stub) Write(*Call) error { return s.failure }
func (s *stub) Device() string    { return "dev0" }
func (s *stub) Abandoned() bool   { return s.abandoned }
func (s *stub) Close()            { *s.closed = append(*s.closed, s.inode) }

type stubDescriptor struct {
	Descriptor
	inode Inode
}

func (d stubDescriptor) ID() FileID { return FileID{Inode: d.inode} }
func (stubDescriptor) Close()       {}

type rig struct {
	*testing.T
	*Table
	findings []ib.Finding
	closed   []Inode
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t}
	r.Table = NewTable(func(f ib.Finding) { r.findings = append(r.findings, f) })
	return r
}

// open offers the inode numbers in turn, and returns the file that was taken.
func (r *rig) open(p *Process, inodes ...Inode) (file *stub) {
	r.Helper()
	_, err := p.Open(func() (File, Descriptor, error) {
		file, inodes = &stub{inode: inodes[0], closed: &r.closed}, inodes[1:]
		return file, stubDescriptor{inode: file.inode}, nil
	})
	if err != nil {
		r.Fatal(err)
	}
	return file
}

func (r *rig) mistakes() (texts []string) {
	for _, f := range r.findings {
		if f.Severity == ib.SeverityError {
			texts = append(texts, f.Text)
		}
	}
	return texts
}

func TestRefusalsAreReportedByTheirBlame(t *testing.T) {
	r := newRig(t)
	p := r.NewProcess(new(ib.Owner), nil)
	file := r.open(p, 1)
	refuse := func(text string, blame ib.Blame) {
		file.failure = ib.Refuse(syscall.EINVAL, "%s", text).Blamed(blame)
		if err := p.Write(1, new(Call)); !errors.Is(err, syscall.EINVAL) {
			t.Errorf("got %v", err)
		}
	}
	refuse("normal", ib.Normal)
	refuse("forgiven probe", ib.MaybeProbe)
	p.Progressed()
	refuse("last probe", ib.MaybeProbe)
	refuse("mistake", ib.Mistake)
	p.Exit()
	if got := r.mistakes(); !slices.Equal(got, []string{"mistake", "last probe"}) {
		t.Errorf("reported %q", got)
	}
}

func TestAskingAgainIsNoRefusal(t *testing.T) {
	r := newRig(t)
	p := r.NewProcess(new(ib.Owner), nil)
	file := r.open(p, 1)
	for _, file.failure = range []error{ErrWait, &DescriptorError{3}} {
		if err := p.Write(1, new(Call)); !errors.Is(err, file.failure) || len(r.findings) > 0 {
			t.Errorf("got %v and the findings %v", err, r.findings)
		}
	}
}

func TestAFileServesOnlyItsOpener(t *testing.T) {
	r := newRig(t)
	parent, child := r.NewProcess(&ib.Owner{PID: 7}, nil), r.NewProcess(new(ib.Owner), nil)
	r.open(parent, 1)
	child.Close(1)
	if err := child.Write(1, new(Call)); !errors.Is(err, syscall.EACCES) || !strings.Contains(err.Error(), "pid 7") {
		t.Errorf("an inherited file gave %v", err)
	}
	parent.Exit()
	if err := child.Write(1, new(Call)); !errors.Is(err, syscall.EIO) {
		t.Errorf("a closed file gave %v", err)
	}
}

func TestFilesCloseOnceAndOldestFirst(t *testing.T) {
	r := newRig(t)
	p := r.NewProcess(new(ib.Owner), nil)
	r.open(p, 9)
	r.open(p, 9, 3) // the first number is taken
	abandoned := r.open(p, 5)
	r.open(p, 4)
	p.CloseIfAbandoned(5)
	abandoned.abandoned = true
	p.CloseIfAbandoned(5)
	p.Exit()
	if want := []Inode{9, 5, 9, 3, 4}; !slices.Equal(r.closed, want) {
		t.Errorf("closed %v, want %v", r.closed, want)
	}
}
