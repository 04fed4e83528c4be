// Package admin carries the requests of the rxed command and of verbstest to a
// daemon, as typed methods in JSON. Each feature declares its methods in a file of its own.
package admin

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
)

// chunk is the largest message; the stream of bytes is cut into these.
const chunk = 32 << 10

// maxRequest bounds what a client can make the daemon hold.
const maxRequest = 1 << 20

// Conn is an administrative connection, at either end. Calls on it take turns.
// After a call that says so, it is a plain stream of bytes from the daemon.
type Conn struct {
	file   *os.File
	reader *bufio.Reader
	turn   sync.Mutex
}

func newConn(fd int) *Conn {
	_ = unix.SetNonblock(fd, true) // so that Close interrupts a read; it cannot fail on a socket
	file := os.NewFile(uintptr(fd), "rxed socket")
	return &Conn{file: file, reader: bufio.NewReaderSize(file, chunk)}
}

// Dial connects to the daemon at a socket path.
func Dial(path string) (*Conn, error) {
	fd, err := proto.Dial(path)
	if err != nil {
		return nil, &os.PathError{Op: "connect to", Path: path, Err: err}
	}
	answer, err := proto.Exchange(fd, proto.Request{Op: proto.OpAdmin, Arg: proto.Version}, nil)
	if err == nil && answer.Errno != 0 {
		err = errors.New(answer.Text)
	}
	if err != nil {
		proto.CloseAll(fd)
		return nil, &os.PathError{Op: "greet the daemon at", Path: path, Err: err}
	}
	return newConn(fd), nil
}

func (c *Conn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c *Conn) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = c.file.Write(p[written:min(written+chunk, len(p))])
		written += n
	}
	return written, err
}

// Close ends the connection and whatever the daemon tied to it.
func (c *Conn) Close() error { return c.file.Close() }

type envelope struct {
	Method string          `json:"method,omitempty"`
	Error  string          `json:"error,omitempty"`
	Body   json.RawMessage `json:"body,omitempty"`
}

func (c *Conn) send(e envelope) error { return json.NewEncoder(c).Encode(e) }

// receive reads one line, of at most limit bytes unless that is 0.
func (c *Conn) receive(limit int) (e envelope, err error) {
	var line []byte
	for {
		part, err := c.reader.ReadSlice('\n')
		line = append(line, part...)
		switch {
		case err == nil:
			err = json.Unmarshal(line, &e)
			return e, err
		case !errors.Is(err, bufio.ErrBufferFull):
			return e, err
		case limit > 0 && len(line) > limit:
			return e, fmt.Errorf("a request is longer than %d bytes", limit)
		}
	}
}

// Empty is the request or response of a method that needs none.
type Empty struct{}

// Method is the name of a request, with the types of its two halves.
type Method[Request, Response any] string

// Call sends a request and waits for its response.
func (m Method[Request, Response]) Call(c *Conn, request Request) (response Response, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return response, err
	}
	c.turn.Lock()
	defer c.turn.Unlock()
	if err := c.send(envelope{Method: string(m), Body: body}); err != nil {
		return response, fmt.Errorf("the daemon has gone: %w", err)
	}
	reply, err := c.receive(0)
	if err != nil {
		return response, fmt.Errorf("the daemon has gone: %w", err)
	}
	if reply.Error != "" {
		return response, errors.New(reply.Error)
	}
	err = json.Unmarshal(reply.Body, &response)
	return response, err
}

// Mux holds a daemon's methods. Add them all before serving.
type Mux map[string]func(*Session, json.RawMessage) (json.RawMessage, error)

// Handle adds the method to mux. The handler runs in the connection's goroutine, off the event loop.
func (m Method[Request, Response]) Handle(mux Mux, handler func(*Session, Request) (Response, error)) {
	mux[string(m)] = func(s *Session, body json.RawMessage) (json.RawMessage, error) {
		var request Request
		if err := json.Unmarshal(body, &request); err != nil {
			return nil, err
		}
		response, err := handler(s, request)
		if err != nil {
			return nil, err
		}
		return json.Marshal(response)
	}
}

func (mux Mux) answer(s *Session, request envelope) (json.RawMessage, error) {
	handler := mux[request.Method]
	if handler == nil {
		return nil, fmt.Errorf("this daemon does not know the request %q; it may be older than this command",
			request.Method)
	}
	return handler(s, request.Body)
}

// Session is the daemon's end of a connection.
type Session struct {
	conn    *Conn
	onClose []func()
	stream  func(w io.Writer, gone <-chan struct{})
}

// NewSession takes over a connection that has been greeted.
func NewSession(fd int) *Session { return &Session{conn: newConn(fd)} }

// OnClose arranges for f to run when the connection ends. Only handlers may call it.
func (s *Session) OnClose(f func()) { s.onClose = append(s.onClose, f) }

// Stream makes the current call the last: after its response, f writes what it
// likes, and the connection ends when f returns. gone closes when the client leaves.
func (s *Session) Stream(f func(w io.Writer, gone <-chan struct{})) { s.stream = f }

// Close ends the session from another goroutine.
func (s *Session) Close() { _ = s.conn.Close() }

// Serve answers requests until the connection ends.
func (s *Session) Serve(mux Mux) {
	defer func() {
		for _, f := range s.onClose {
			f()
		}
		s.Close()
	}()
	for s.stream == nil {
		request, err := s.conn.receive(maxRequest)
		if err != nil {
			return
		}
		var reply envelope
		reply.Body, err = mux.answer(s, request)
		if err != nil {
			reply.Error = err.Error()
		}
		if s.conn.send(reply) != nil {
			return
		}
	}
	gone := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, s.conn)
		close(gone)
	}()
	s.stream(s.conn, gone)
}
