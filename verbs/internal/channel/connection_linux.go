package channel

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/callers"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/host/linux/limits"
)

// connections holds the process's connection to each daemon.
var connections = struct {
	sync.Mutex
	to map[Host]*connection
}{to: map[Host]*connection{}}

type connection struct {
	host Host
	// users and files are guarded by the lock of connections.
	users int
	files []string

	greeting   sync.Once
	greetErr   error
	bellMemory *Memory
	bell       *proto.Bell
	wakeFD     int
	strict     bool
	stacks     callers.Table
	// embedded says that the daemon is a goroutine of this process.
	embedded bool
	idles    atomic.Uint32

	turn   sync.Mutex
	socket int
	lost   atomic.Bool
}

// connect returns the shared connection, which the caller must release.
func connect(h Host) (*connection, error) {
	connections.Lock()
	c := connections.to[h]
	if c == nil || c.lost.Load() || c.hungUp() {
		c = &connection{host: h, socket: -1, wakeFD: -1}
		connections.to[h] = c
	}
	c.users++
	connections.Unlock()

	c.greeting.Do(func() { c.greetErr = c.greet() })
	if c.greetErr != nil {
		c.lost.Store(true)
		c.release()
		return nil, fmt.Errorf("connect to the rxed daemon at %s: %w", h.Socket, c.greetErr)
	}
	return c, nil
}

// hungUp notices a daemon that went while the connection was idle, so that its successor can be reached.
func (c *connection) hungUp() bool {
	if !c.turn.TryLock() {
		return false
	}
	defer c.turn.Unlock()
	fds := []unix.PollFd{{Fd: int32(c.socket)}}
	n, _ := unix.Poll(fds, 0)
	return n > 0
}

func (c *connection) greet() error {
	socket, err := proto.Dial(c.host.Socket)
	if err != nil {
		return limits.Explain(limits.Client, err, 0)
	}
	c.turn.Lock()
	c.socket = socket
	c.turn.Unlock()
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	c.embedded = err != nil || int(peer.Pid) == os.Getpid()

	self, err := openSelf()
	if err != nil {
		return limits.Explain(limits.Client, err, 0)
	}
	defer proto.CloseAll(self...)
	hello := proto.Request{Op: proto.OpHello, Arg: proto.Version, File: guardPage()}
	answer, err := c.call(hello, []byte(c.host.Token), self...)
	if err != nil {
		return err
	}
	if len(answer.FDs) != 2 {
		proto.CloseAll(answer.FDs...)
		return unix.EPROTO
	}
	defer proto.CloseAll(answer.FDs[0])
	c.wakeFD = answer.FDs[1]
	if c.bellMemory, err = mapShared(answer.FDs[0], 0, abi.Size[proto.Shared]()); err != nil {
		return limits.Explain(limits.Client, err, abi.Size[proto.Shared]())
	}
	shared := abi.At[proto.Shared](c.bellMemory.Bytes, 0)
	c.bell, c.strict = &shared.Bell, shared.Strict.Load()
	return nil
}

func (c *connection) retain() {
	connections.Lock()
	defer connections.Unlock()
	c.users++
}

func (c *connection) release() {
	connections.Lock()
	defer connections.Unlock()
	c.users--
	if c.users > 0 {
		return
	}
	if connections.to[c.host] == c {
		delete(connections.to, c.host)
	}
	c.turn.Lock()
	defer c.turn.Unlock()
	c.lost.Store(true)
	proto.CloseAll(c.socket, c.wakeFD)
	c.bellMemory.Free()
}

// call makes one request. An errno comes back as a [*Refusal].
func (c *connection) call(request proto.Request, payload []byte, fds ...int) (proto.Answer, error) {
	if c.strict {
		request, payload = proto.WithStack(request, payload, c.stacks.Here().Encoded)
	}
	c.turn.Lock()
	defer c.turn.Unlock()
	if c.lost.Load() {
		return proto.Answer{}, ErrLost
	}
	answer, err := proto.Exchange(c.socket, request, payload, fds...)
	switch {
	case errors.Is(err, unix.ECONNRESET), errors.Is(err, unix.EPIPE):
		c.lost.Store(true)
		return answer, ErrLost
	case err == nil && answer.Errno != 0:
		proto.CloseAll(answer.FDs...)
		return answer, &Refusal{syscall.Errno(answer.Errno), answer.Text, int(answer.Arg)}
	}
	return answer, limits.Explain(limits.Client, err, 0)
}

func (c *connection) list() (devices []proto.Device, err error) {
	answer, err := c.call(proto.Request{Op: proto.OpList}, nil)
	if err == nil {
		err = json.Unmarshal(answer.Data, &devices)
	}
	return devices, err
}

func (h systemSource) OpenFiles() []string {
	connections.Lock()
	defer connections.Unlock()
	if c := connections.to[Host(h)]; c != nil {
		return slices.Clone(c.files)
	}
	return nil
}
