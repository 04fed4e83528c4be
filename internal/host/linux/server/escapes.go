package server

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
)

// noteEscape serves [proto.OpEscaped], which is all that its connection carries.
func (c *conn) noteEscape(q *request) {
	token, escape, ok := proto.DecodeEscape(q.Request, q.payload)
	run, _ := c.server.config.Core.Run(token) // The run may have ended.
	if ok && run != nil {
		run.NoteEscape(escape)
	}
	c.close()
}

// serveFirstRequests serves the connections that are new or not yet accepted. A process does not wait
// for its [proto.OpEscaped] to be read, so its run may be over by then.
func (s *Server) serveFirstRequests() {
	for range maxUngreeted {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(s.listener), Events: unix.POLLIN}}, 0)
		if n <= 0 || !s.accept() {
			break
		}
	}
	for _, c := range slices.Clone(s.ungreeted) {
		if c.open() {
			c.serve()
		}
	}
}
