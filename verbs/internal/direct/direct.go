// Package direct carries the library's commands to an emulator in the same process, by plain calls.
package direct

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/host/inproc"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/node"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/wire/roce"
)

// Client is a program on an in-process host. As with a daemon, the emulator
// sees a process arrive with the first open file and leave with the last.
type Client struct {
	host  *inproc.Host
	token string

	mu      sync.Mutex
	random  *rand.Rand
	process *inproc.Process
	files   []*file
}

// NewClient returns a client in the run of a token, whose PSNs follow from the seed.
func NewClient(host *inproc.Host, token string, seed uint64) *Client {
	return &Client{host: host, token: token, random: rand.New(rand.NewPCG(seed, 0))}
}

// Host returns the client as a source of devices.
func (c *Client) Host() channel.Host { return channel.Host{InProcess: channel.NewInProcess(c)} }

// connect is called with the lock, and followed by disconnectIfIdle.
func (c *Client) connect() error {
	if c.process != nil {
		return nil
	}
	process, err := c.host.Connect(filepath.Base(os.Args[0]), c.token)
	if err == nil {
		c.process = process
	}
	return translate(err)
}

func (c *Client) disconnectIfIdle() {
	if len(c.files) == 0 && c.process != nil {
		c.process.Exit()
		c.process = nil
	}
}

// Kill ends the process without closing anything. Its files fail, and the next open starts another.
func (c *Client) Kill() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.files = nil
	c.disconnectIfIdle()
}

// List implements [channel.Source].
func (c *Client) List() ([]proto.Device, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.connect(); err != nil {
		return nil, err
	}
	defer c.disconnectIfIdle()
	devices, err := c.process.Devices()
	return devices, translate(err)
}

// Open implements [channel.Source].
func (c *Client) Open(name string) (channel.File, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.connect(); err != nil {
		return nil, err
	}
	defer c.disconnectIfIdle()
	opened, err := c.process.Open(name)
	if err != nil {
		return nil, translate(err)
	}
	f := &file{client: c, process: c.process, node: opened, name: name}
	c.files = append(c.files, f)
	return f, nil
}

// OpenFiles implements [channel.Source].
func (c *Client) OpenFiles() (names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range c.files {
		names = append(names, f.name)
	}
	return names
}

// RandomPSN implements [channel.Source].
func (c *Client) RandomPSN() roce.PSN {
	c.mu.Lock()
	defer c.mu.Unlock()
	return roce.PSN(c.random.Uint32()) & roce.MaxPSN
}

func translate(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, inproc.ErrStopped):
		return channel.ErrLost
	}
	refusal := ib.RefusalOf(err)
	return &channel.Refusal{Errno: refusal.Errno, Reason: refusal.Text, SubjectLength: len(refusal.Subject)}
}

// file is a [channel.File].
type file struct {
	client  *Client
	process *inproc.Process
	node    *inproc.File
	name    string
	closed  atomic.Bool
}

func (f *file) Write(ctx context.Context, command, response []byte) error {
	for {
		addr, data, err := f.node.Write(command)
		switch {
		case err == nil:
			return channel.Deliver(addr, data, response)
		case f.closed.Load():
			return channel.ErrClosed
		case !errors.Is(err, node.ErrWait):
			return translate(err)
		}
		select {
		case <-f.node.Readable():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (f *file) GIDs(port uint8) ([]proto.GID, error) {
	devices, err := f.process.Devices()
	if err != nil {
		return nil, translate(err)
	}
	return channel.FindGIDs(devices, f.name, port)
}

func (f *file) Counters(port uint8) (map[string]uint64, error) {
	counters, err := f.process.Counters(f.name, port)
	return counters, translate(err)
}

func (f *file) Map(offset uint64, size int) (*channel.Memory, error) {
	bytes := f.node.Map(offset, size)
	if bytes == nil {
		return nil, &channel.Refusal{Errno: syscall.EINVAL, Reason: "the device has nothing to map at that offset"}
	}
	return channel.NewMemory(bytes, func() {}), nil
}

func (f *file) Alloc(size int) (*channel.Memory, error) {
	bytes, free, err := f.process.Alloc(size)
	if err != nil {
		return nil, translate(err)
	}
	return channel.NewMemory(bytes, free), nil
}

func (f *file) Expose(buf []byte, alignment uint64) (uint64, func()) {
	return f.process.Expose(buf, alignment)
}

func (f *file) Pass(shared *os.File) (number int32, done func(), err error) {
	number, err = f.process.Pass(shared)
	return number, func() { f.process.CloseDescriptor(number) }, err
}

func (f *file) Events(number int32) io.ReadCloser { return f.process.Events(number) }

func (f *file) Posting(qp abi.Handle) { f.process.Posting(qp) }

func (f *file) Ring(qp abi.Handle) error {
	f.process.Ring(qp)
	return nil
}

func (f *file) RingIfFailed(qp abi.Handle) {
	if f.process.BellState(qp) == proto.BellFailed {
		f.process.Ring(qp)
	}
}

func (f *file) Idle() { f.client.host.Idle() }

func (f *file) Explain(qp abi.Handle) string { return f.process.LastFailure(qp) }

func (f *file) Close() {
	if f.closed.Swap(true) {
		return
	}
	f.node.Close()
	c := f.client
	c.mu.Lock()
	defer c.mu.Unlock()
	c.files = slices.DeleteFunc(c.files, func(other *file) bool { return other == f })
	c.disconnectIfIdle()
}
