package server

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/ib"
)

const (
	// maxFiles bounds a process's open devices and rdma_cm channels.
	maxFiles = 4096
	// maxProbes bounds the refusals that are held back.
	maxProbes = 8
)

type openFile struct {
	File
	process *Process
	inode   uint64
}

func (f *openFile) close() {
	delete(f.process.files, f.inode)
	delete(f.process.server.files, f.inode)
	f.Close()
}

// Inode returns the number by which requests name the file of a descriptor, or 0.
func Inode(fd int) uint64 {
	var stat unix.Statx_t
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat) != nil {
		return 0
	}
	return stat.Ino
}

// FileOf returns the process's file that a descriptor stands for, or nil.
func (p *Process) FileOf(fd int) File {
	if f := p.files[Inode(fd)]; f != nil {
		return f.File
	}
	return nil
}

// CloseAbandoned closes the files that the process has let go of without saying so.
func (p *Process) CloseAbandoned() {
	for _, f := range p.files {
		if f.Abandoned() {
			f.close()
		}
	}
}

func (p *Process) open(name string, r *response) error {
	node := p.server.nodes[name]
	if node == nil {
		return ib.Refuse(unix.ENOENT, "the daemon has no device %q", name)
	}
	if n := len(p.files); n&(n-1) == 0 { // at powers of two, so that many opens stay cheap
		p.CloseAbandoned()
	}
	if len(p.files) >= maxFiles {
		return p.refuse("", ib.Refuse(unix.EMFILE, "a process may have %d devices and rdma_cm channels open", maxFiles))
	}
	for {
		file, fd, err := node(p)
		if err != nil {
			return p.refuse("", err)
		}
		f := &openFile{file, p, Inode(fd)}
		// Pipes and memfds are numbered apart, so a number can be taken.
		if err = unix.Fchmod(fd, proto.MarkerMode); err == nil && p.files[f.inode] == nil {
			p.files[f.inode], p.server.files[f.inode], r.fds = f, f, []int{fd}
			return nil
		}
		file.Close()
		proto.CloseAll(fd)
		if err != nil {
			return err
		}
	}
}

func (p *Process) write(inode uint64, data []byte, fds []int, r *response) error {
	f := p.files[inode]
	if f == nil {
		if f = p.server.files[inode]; f == nil {
			return ib.Refuse(unix.EIO, "the device was closed, or opened by a process or with a daemon that has ended")
		}
		return p.refuse(f.Device(), ib.Refuse(unix.EACCES, "this context was inherited from pid %d, and only that process may use it", f.process.Owner.PID).
			Hint("Open the device again after fork."))
	}
	if p.Queues != nil {
		p.Queues.Serve()
	}
	call := NewCall(data)
	if len(fds) > 0 {
		call.passed = fds[0]
	}
	switch err := f.Write(call); {
	case errors.Is(err, errAgain) && call.wait:
		r.Action = proto.Wait
	case errors.Is(err, errAgain):
		r.Action, r.Arg = proto.SendFD, call.wanted
	case err != nil:
		return p.refuse(f.Device(), err)
	default:
		r.Addr, r.data = call.addr, call.response
		if call.give >= 0 {
			r.Arg, r.fds = int32(call.giveAt), []int{call.give}
		}
	}
	return nil
}

// explainRefusedQP adds nothing to a refusal that is being held back, which is most likely the same one.
func (p *Process) explainRefusedQP(inode uint64, capacities []byte) error {
	if f := p.files[inode]; f != nil && len(p.probes) == 0 {
		if maker, ok := f.File.(QPMaker); ok {
			if err := maker.ExplainRefusedQP(capacities); err != nil {
				return p.refuse(f.Device(), err)
			}
		}
	}
	return nil
}

// refuse reports an error by its blame, and returns it.
func (p *Process) refuse(device string, err error) error {
	refusal := refusalOf(err)
	finding := ib.Finding{Severity: ib.SeverityError, Owner: p.Owner, Device: device, Reason: refusal.Reason}
	if refusal.Blame == ib.MaybeProbe && len(p.probes) < maxProbes {
		p.probes = append(p.probes, finding)
	}
	if refusal.Blame != ib.Mistake {
		finding.Severity = ib.SeverityLog
	}
	if refusal.Errno != unix.EAGAIN {
		p.server.config.Report(finding)
	}
	return refusal
}

// Progressed says that the process has made something, so its earlier refusals were only probes.
func (p *Process) Progressed() { p.probes = nil }
