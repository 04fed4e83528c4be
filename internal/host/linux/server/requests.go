package server

import (
	"encoding/json"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/host/linux/limits"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/node"
)

// handle serves a request that follows the greeting.
func (c *conn) handle(q *request, r *response) error {
	p := c.process
	span, file := abi.Decode[proto.Range](q.payload), node.Inode(q.File)
	switch q.Op {
	case proto.OpWrite:
		return p.write(q, &node.Call{Data: q.payload}, r)
	case proto.OpIoctl:
		argument := q.payload[min(len(q.payload), abi.Size[uint64]()):]
		return p.write(q, &node.Call{Data: argument, Ioctl: abi.Decode[uint64](q.payload)}, r)
	case proto.OpInherit:
		return p.inherit(abi.Decode[proto.Inheritance](q.payload), r)
	case proto.OpOpen:
		opened, err := p.client.Open(string(q.payload))
		if err != nil {
			return err
		}
		r.fds = []int{numberOf(opened)}
	case proto.OpClosed:
		if q.Arg == proto.CloseAtOnce {
			p.client.Close(file)
		} else {
			p.client.CloseIfAbandoned(file)
		}
	case proto.OpSyncCounters:
		done := c.postpone()
		c.server.config.SyncCounters(p.client.Owner().Host, func() { done(nil) })
	case proto.OpSyncClock:
		p.client.SyncClock(file)
	case proto.OpAnnouncing:
		p.client.Announcing(file)
	case proto.OpList:
		return p.list(r)
	case proto.OpCounters:
		return p.counters(string(q.payload), uint8(q.Arg), r)
	case proto.OpShare:
		if len(q.fds) != 1 {
			return ib.Refuse(unix.EBADF, "sharing a buffer takes its descriptor")
		}
		return p.memory.Share(q.fds[0], span.Addr, span.Length)
	case proto.OpUnshare:
		return p.memory.Unshare(span.Addr)
	case proto.OpPosted:
		if post := abi.Decode[proto.RefusedPost](q.payload); post != (proto.RefusedPost{}) {
			p.client.RefusedPost(abi.Handle(q.Arg), post)
		} else {
			p.client.Posted(abi.Handle(q.Arg))
		}
	case proto.OpPosting:
		p.client.Posting(abi.Handle(q.Arg))
	case proto.OpRefusedQP:
		return p.client.RefusedQP(file, abi.Decode[ib.Capacities](q.payload))
	case proto.OpExplain:
		r.text = p.client.LastFailure(abi.Handle(q.Arg))
	case proto.OpRefill:
		return p.refill(file)
	case proto.OpClientLimit:
		return c.nameClientLimit(unix.Errno(q.Arg), abi.Decode[uint64](q.payload))
	case proto.OpPagesLost:
		lost := abi.Decode[proto.LostPages](q.payload)
		p.client.PagesLost(ib.PageLoss(q.Arg), lost.Addr, lost.Length, lost.LastPin)
	case proto.OpForking:
		p.client.ForkedWithForkSupport()
	case proto.OpPin:
		return p.startPinning(r)
	case proto.OpMoved: // Every request takes note of moves.
	default:
		return ib.Refuse(unix.EOPNOTSUPP, "the daemon does not know request %d", q.Op)
	}
	return nil
}

func (p *process) inherit(from proto.Inheritance, r *response) error {
	file, events, err := p.client.Inherit(unix.ByteSliceToString(from.Device[:]), from.Handles)
	if err == nil {
		r.fds = []int{numberOf(file), numberOf(events)}
	}
	return err
}

func (p *process) write(q *request, call *node.Call, r *response) error {
	if len(q.fds) > 0 {
		call.Passed = descriptor(q.fds[0])
	}
	before := p.quota.Used
	err := p.client.Write(node.Inode(q.File), call)
	if !errors.Is(err, unix.EPROTONOSUPPORT) { // That ioctl comes again as a write.
		p.lastAllocated = max(p.quota.Used-before, 0)
	}
	p.shared.LastPin.Store(p.client.LastPin())
	p.shared.Handles = p.client.HandleCounts()
	switch wanted, again := errors.AsType[*node.DescriptorError](err); {
	case again:
		r.Action, r.Arg = proto.SendFD, wanted.Number
	case errors.Is(err, node.ErrWait):
		r.Action = proto.Wait
	case err != nil:
		return err
	default:
		r.Addr, r.data = call.ResponseAddr, call.Response
		if call.Made != nil {
			r.fds = []int{numberOf(call.Made)}
		}
	}
	return nil
}

func (p *process) list(r *response) error {
	data, err := json.Marshal(p.client.Devices())
	if len(data) > proto.MaxMessage-abi.Size[proto.Reply]() {
		return ib.Refuse(unix.E2BIG, "the list of devices is too long for one message; hide some with --only")
	}
	r.data = data
	return err
}

func (p *process) counters(device string, port uint8, r *response) error {
	counters, err := p.client.Counters(device, port)
	if err == nil {
		r.data, err = json.Marshal(counters)
	}
	return err
}

// nameClientLimit serves [proto.OpClientLimit].
func (c *conn) nameClientLimit(errno unix.Errno, limit uint64) error {
	if errno == unix.EMFILE {
		return c.refuse(limits.OpenFiles(limits.Client, limit))
	}
	// An ENOMEM may be left over from anything. It counts only if there was something to map, and no room for it.
	size := c.process.lastAllocated
	if size == 0 {
		return nil
	}
	c.process.lastAllocated = 0
	maps, err := c.process.memory.OpenMaps()
	if err != nil {
		return err
	}
	done := c.postpone()
	go func() {
		defer maps.Close()
		done(limits.Mapping(limits.Client, maps, limit, size))
	}()
	return nil
}
