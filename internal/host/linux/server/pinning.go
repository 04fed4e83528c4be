package server

import (
	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/ib"
)

// startPinning serves [proto.OpPin].
func (p *process) startPinning(r *response) error {
	fd, err := p.memory.StartPinning(&p.shared.Moves, p.noteUnpinned)
	if err == nil {
		fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		p.noteUnpinned(err)
		return err
	}
	r.fds = []int{fd}
	return nil
}

// noteUnpinned says, once for a process, that --pin has met a limit.
func (p *process) noteUnpinned(cause error) {
	if !p.notedUnpinned {
		p.notedUnpinned = true
		p.client.Note(ib.Because("some memory is not pinned, and is followed by address as without --pin: %v", cause).
			WithID(ib.IDNotPinned))
	}
}
