package server

import (
	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/node"
)

// maxLevel is enough bytes to wake any likely number of readers.
const maxLevel = 256

// readiness is the pipe of an rdma_cm channel, with a byte for each event that waits.
type readiness struct{ pipe }

// NewReadiness implements [node.System].
func (p *process) NewReadiness(abandoned func()) (node.Readiness, node.Descriptor, error) {
	r := &readiness{}
	theirs, err := r.open(p, func() {}, abandoned)
	if err != nil {
		return nil, nil, err
	}
	if markAsNode(int(theirs)) != nil {
		_, err = unix.FcntlInt(uintptr(theirs), unix.F_SETSIG, proto.MarkerSignal)
	}
	if err != nil {
		r.Close()
		theirs.Close()
		return nil, nil, err
	}
	return r, theirs, nil
}

// SetLevel implements [node.Readiness]. It takes out only the excess, so the pipe stays readable while an event waits.
func (r *readiness) SetLevel(n int) {
	if r.fd < 0 {
		return
	}
	switch missing := min(n, maxLevel) - r.unread(); {
	case missing > 0:
		var bytes [maxLevel]byte
		_, _ = unix.Write(r.fd, bytes[:missing])
	case missing < 0:
		_, _ = r.discard(-missing) // A reader that finds no event takes a byte out itself.
	}
}
