package channel

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/host/linux/limits"
)

// daemonFile is a node that the daemon emulates.
type daemonFile struct {
	linuxFile
	conn   *connection
	node   node
	fd     int
	inode  uint64
	closed atomic.Bool
}

func (c *connection) open(name string) (*daemonFile, error) {
	answer, err := c.call(proto.Request{Op: proto.OpOpen}, []byte(name))
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if len(answer.FDs) != 1 || unix.Fstat(answer.FDs[0], &stat) != nil {
		proto.CloseAll(answer.FDs...)
		return nil, unix.EPROTO
	}
	fd := answer.FDs[0]
	if name == proto.NodeCM {
		_ = unix.SetNonblock(fd, true) // cannot fail on an open descriptor
	}
	connections.Lock()
	defer connections.Unlock()
	c.files = append(c.files, name)
	return &daemonFile{conn: c, node: newNode(os.NewFile(uintptr(fd), name)), fd: fd, inode: stat.Ino}, nil
}

func (f *daemonFile) Write(ctx context.Context, command, response []byte) error {
	var fds []int
	for {
		answer, err := f.conn.call(proto.Request{Op: proto.OpWrite, File: f.inode}, command, fds...)
		switch {
		case err != nil && f.closed.Load():
			return ErrClosed
		case err != nil:
			return err
		case answer.Action == proto.SendFD && fds == nil:
			fds = []int{int(answer.Arg)}
		case answer.Action == proto.Wait:
			if err := f.node.await(ctx, readByte); err != nil {
				return err
			}
		default:
			return deliver(answer, response)
		}
	}
}

// readByte is also done at the end of the file: the next request finds out why.
func readByte(fd uintptr) bool {
	_, err := unix.Read(int(fd), make([]byte, 1))
	return !errors.Is(err, unix.EAGAIN)
}

// deliver puts the number of a passed descriptor in the reply's data, and that in response.
func deliver(answer proto.Answer, response []byte) error {
	if len(answer.FDs) > 0 {
		if answer.Arg < 0 || int(answer.Arg)+4 > len(answer.Data) {
			proto.CloseAll(answer.FDs...)
			return errMisfit
		}
		binary.NativeEndian.PutUint32(answer.Data[answer.Arg:], uint32(answer.FDs[0]))
	}
	err := Deliver(answer.Addr, answer.Data, response)
	if err != nil {
		proto.CloseAll(answer.FDs...)
	}
	return err
}

func (f *daemonFile) GIDs(port uint8) ([]proto.GID, error) {
	devices, err := f.conn.list()
	if err != nil {
		return nil, err
	}
	return FindGIDs(devices, f.node.Name(), port)
}

func (f *daemonFile) Counters(port uint8) (counters map[string]uint64, err error) {
	answer, err := f.conn.call(proto.Request{Op: proto.OpCounters, Arg: uint32(port)}, []byte(f.node.Name()))
	if err == nil {
		err = json.Unmarshal(answer.Data, &counters)
	}
	return counters, err
}

func (f *daemonFile) Map(offset uint64, size int) (*Memory, error) {
	mapping, err := mapShared(f.fd, offset, size)
	return mapping, limits.Explain(limits.Client, err, size)
}

func (f *daemonFile) Alloc(size int) (*Memory, error) {
	memory, err := f.allocShared(size)
	if _, refused := errors.AsType[*Refusal](err); refused {
		return nil, err
	}
	return memory, limits.Explain(limits.Client, err, size)
}

func (f *daemonFile) allocShared(size int) (*Memory, error) {
	pages := (size + os.Getpagesize() - 1) &^ (os.Getpagesize() - 1)
	fd, err := unix.MemfdCreate("verbs", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("create shared memory: %w", err)
	}
	defer proto.CloseAll(fd)
	if err := unix.Ftruncate(fd, int64(pages)); err != nil {
		return nil, fmt.Errorf("create %d bytes of shared memory: %w", size, err)
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK); err != nil {
		return nil, fmt.Errorf("seal shared memory: %w", err)
	}
	mapping, err := mapShared(fd, 0, pages)
	if err != nil {
		return nil, err
	}
	shared := proto.Range{Addr: abi.Address(mapping.Bytes), Length: uint64(pages)}
	_, err = f.conn.call(proto.Request{Op: proto.OpShare}, abi.Bytes(&shared), fd)
	if errors.Is(err, unix.ENOMEM) {
		// The daemon limits what it maps. It reaches the rest as it does any other memory.
		return &Memory{Bytes: mapping.Bytes[:size:size], free: mapping.Free}, nil
	}
	if err != nil {
		mapping.Free()
		return nil, err
	}
	f.conn.retain()
	return &Memory{Bytes: mapping.Bytes[:size:size], free: func() {
		_, _ = f.conn.call(proto.Request{Op: proto.OpUnshare}, abi.Bytes(&shared)) // fails only if the daemon has gone
		f.conn.release()
		mapping.Free()
	}}, nil
}

// oneWakeUp is what an eventfd takes to count one.
var oneWakeUp = binary.NativeEndian.AppendUint64(nil, 1)

func (f *daemonFile) Posting(qp abi.Handle) {
	if f.conn.strict {
		_, _ = f.conn.call(proto.Request{Op: proto.OpPosting, Arg: uint32(qp)}, nil) // fails only if the daemon has gone
	}
}

func (f *daemonFile) Ring(qp abi.Handle) error {
	if f.conn.bell.Ring(qp) {
		_, _ = unix.Write(f.conn.wakeFD, oneWakeUp) // fails only if a wake-up is pending
	}
	if f.conn.bell.States[qp] == proto.BellSlow {
		_, _ = f.conn.call(proto.Request{Op: proto.OpPosted, Arg: uint32(qp)}, nil) // fails only if the daemon has gone
	}
	return nil
}

func (f *daemonFile) RingIfFailed(qp abi.Handle) {
	if f.conn.bell.States[qp] == proto.BellFailed {
		_ = f.Ring(qp)
	}
}

// Idle yields to both schedulers, since the daemon may be a goroutine or a process.
// A yield to Go's wakes another thread, so it is rare unless the daemon needs it.
func (f *daemonFile) Idle() {
	const idlesPerYield = 8
	if f.conn.embedded || f.conn.idles.Add(1)%idlesPerYield == 0 {
		runtime.Gosched()
	}
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
}

func (f *daemonFile) Explain(qp abi.Handle) string {
	answer, err := f.conn.call(proto.Request{Op: proto.OpExplain, Arg: uint32(qp), File: f.inode}, nil)
	if err != nil {
		return ""
	}
	return answer.Text
}

func (f *daemonFile) Close() {
	if f.closed.Swap(true) {
		return
	}
	// It fails only if the daemon has gone.
	_, _ = f.conn.call(proto.Request{Op: proto.OpClosed, Arg: proto.CloseAtOnce, File: f.inode}, nil)
	f.node.Close()
	connections.Lock()
	i := slices.Index(f.conn.files, f.node.Name())
	f.conn.files = slices.Delete(f.conn.files, i, i+1)
	connections.Unlock()
	f.conn.release()
}
