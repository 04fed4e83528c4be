package node

import (
	"errors"
	"maps"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/ib"
)

const (
	// maxFiles bounds a process's open devices and rdma_cm channels.
	maxFiles = 4096
	// maxProbes bounds the refusals that are held back.
	maxProbes = 8
)

// File is an open device node.
type File interface {
	// Write serves one write() or ioctl. An error should be an [ib.Refusal], whose text says what was asked.
	Write(call *Call) error
	// Device names the device that refusals concern, or is empty.
	Device() string
	// Abandoned reports whether the process has let go of its last descriptor.
	Abandoned() bool
	// Close destroys all that was created through the file.
	Close()
}

// Opener opens a device node. It returns the file and the process's descriptor for it.
type Opener func() (File, Descriptor, error)

// Table holds the open nodes of all processes.
type Table struct {
	report ib.Reporter
	// files lets a refusal name the owner of an inherited node.
	files  map[Inode]*openFile
	opened uint64
}

// NewTable returns an empty table, which reports refusals by their blame.
func NewTable(report ib.Reporter) *Table { return &Table{report: report, files: map[Inode]*openFile{}} }

type openFile struct {
	File
	process *Process
	inode   Inode
	// order keeps the closing of files from depending on inode numbers.
	order uint64
}

func (f *openFile) close() {
	p := f.process
	if p.files[f.inode] != f {
		return
	}
	delete(p.files, f.inode)
	delete(p.table.files, f.inode)
	f.Close()
}

// Process is a program with its open nodes.
type Process struct {
	System
	Owner *ib.Owner

	table  *Table
	files  map[Inode]*openFile
	onExit []func()
	exited bool
	// probes are refusals that are mistakes unless the process goes on.
	probes []ib.Finding
}

// NewProcess returns a process that has nothing open.
func (t *Table) NewProcess(owner *ib.Owner, system System) *Process {
	return &Process{System: system, Owner: owner, table: t, files: map[Inode]*openFile{}}
}

// Open opens a node, and returns the descriptor to pass on.
func (p *Process) Open(open Opener) (Descriptor, error) {
	if n := len(p.files); n&(n-1) == 0 { // at powers of two, so that many opens stay cheap
		p.CloseAbandoned()
	}
	if len(p.files) >= maxFiles {
		return nil, p.Refuse("",
			ib.Refuse(syscall.EMFILE, "a process may have %d devices and rdma_cm channels open", maxFiles))
	}
	for {
		file, descriptor, err := open()
		if err != nil {
			return nil, p.Refuse("", err)
		}
		// Linux numbers pipes and memfds apart, so a number can be taken.
		if inode := descriptor.ID().Inode; p.files[inode] == nil {
			p.table.opened++
			f := &openFile{file, p, inode, p.table.opened}
			p.files[inode], p.table.files[inode] = f, f
			return descriptor, nil
		}
		file.Close()
		descriptor.Close()
	}
}

// File returns one of the process's open nodes, or nil.
func (p *Process) File(inode Inode) File {
	if f := p.files[inode]; f != nil {
		return f.File
	}
	return nil
}

// Write serves a write() on a node. Its error is [ErrWait], a [*DescriptorError] or an [*ib.Refusal].
func (p *Process) Write(inode Inode, call *Call) error {
	f := p.files[inode]
	if f == nil {
		return p.refuseForeign(inode)
	}
	err := f.Write(call)
	if _, again := errors.AsType[*DescriptorError](err); again || err == nil || errors.Is(err, ErrWait) {
		return err
	}
	return p.Refuse(f.Device(), err)
}

func (p *Process) refuseForeign(inode Inode) error {
	f := p.table.files[inode]
	if f == nil {
		return ib.Refuse(syscall.EIO, "the device was closed, or opened by a process or with a daemon that has ended")
	}
	refusal := ib.Refuse(syscall.EACCES, "this descriptor was inherited from pid %d, and only that process may use it",
		f.process.Owner.PID)
	return p.Refuse(f.Device(), refusal.Hint("Open the device, or create the event channel, after the fork.").WithID(ib.IDInheritedContext))
}

// Close closes a node, whatever descriptors of it are left.
func (p *Process) Close(inode Inode) {
	if f := p.files[inode]; f != nil {
		f.close()
	}
}

// CloseIfAbandoned closes a node if no descriptor and no mapping of it is left.
func (p *Process) CloseIfAbandoned(inode Inode) {
	if f := p.files[inode]; f != nil && f.Abandoned() {
		f.close()
	}
}

// CloseAbandoned closes the nodes that the process has let go of without saying so.
func (p *Process) CloseAbandoned() {
	for _, f := range p.oldestFirst() {
		if p.files[f.inode] == f && f.Abandoned() {
			f.close()
		}
	}
}

func (p *Process) oldestFirst() []*openFile {
	return slices.SortedFunc(maps.Values(p.files), func(a, b *openFile) int { return int(a.order - b.order) })
}

// Refuse reports an error by its blame, and returns it as a refusal.
func (p *Process) Refuse(device string, err error) error {
	refusal := ib.RefusalOf(err)
	finding := ib.Finding{Severity: ib.SeverityError, Owner: p.Owner, Device: device, Reason: refusal.Reason}
	finding.Sites.Call = p.Owner.Call
	if refusal.Blame == ib.MaybeProbe && len(p.probes) < maxProbes {
		p.probes = append(p.probes, finding)
	}
	if refusal.Blame != ib.Mistake {
		finding.Severity = ib.SeverityLog
	}
	if refusal.Errno != syscall.EAGAIN && refusal.Blame != ib.Routine {
		p.table.report(finding)
	}
	return refusal
}

// Probing reports whether a refusal is being held back.
func (p *Process) Probing() bool { return len(p.probes) > 0 }

// Progressed says that the process has made something, so its earlier refusals were only probes.
func (p *Process) Progressed() { p.probes = nil }

// OnExit arranges for f to run when the process has gone, after its files are closed.
func (p *Process) OnExit(f func()) { p.onExit = append(p.onExit, f) }

// Exited reports whether the process has gone, which is why its files are being closed.
func (p *Process) Exited() bool { return p.exited }

// Exit destroys all that the process has made.
func (p *Process) Exit() {
	p.exited = true
	for _, f := range p.oldestFirst() {
		f.close()
	}
	for _, f := range p.onExit {
		f()
	}
	for _, probe := range p.probes {
		p.table.report(probe)
	}
}
