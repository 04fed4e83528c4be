package server

import (
	"encoding/json"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/node"
)

// handle serves a request that follows the greeting.
func (p *process) handle(request proto.Request, payload []byte, fds []int, r *response) (err error) {
	span, file := abi.Decode[proto.Range](payload), node.Inode(request.File)
	switch request.Op {
	case proto.OpWrite:
		return p.write(file, payload, fds, r)
	case proto.OpOpen:
		opened, err := p.client.Open(string(payload))
		if err != nil {
			return err
		}
		r.fds = []int{numberOf(opened)}
	case proto.OpClosed:
		if request.Arg == 1 {
			p.client.Close(file)
		} else {
			p.client.CloseIfAbandoned(file)
		}
	case proto.OpSyncCounters:
		p.server.config.SyncCounters()
	case proto.OpList:
		r.data, err = json.Marshal(p.client.Devices())
		if len(r.data) > proto.MaxMessage-abi.Size[proto.Reply]() {
			r.data, err = nil, ib.Refuse(unix.E2BIG, "the list of devices is too long for one message; hide some with --only")
		}
	case proto.OpShare:
		if len(fds) != 1 {
			return ib.Refuse(unix.EBADF, "sharing a buffer takes its descriptor")
		}
		return p.memory.Share(fds[0], span.Addr, span.Length)
	case proto.OpUnshare:
		return p.memory.Unshare(span.Addr)
	case proto.OpPosted:
		p.client.Posted(abi.Handle(request.Arg), span.Addr)
	case proto.OpRefusedQP:
		return p.client.RefusedQP(file, abi.Decode[ib.Capacities](payload))
	case proto.OpExplain:
		r.text = p.client.LastFailure(abi.Handle(request.Arg))
	default:
		return ib.Refuse(unix.EOPNOTSUPP, "the daemon does not know request %d", request.Op)
	}
	return err
}

func (p *process) write(file node.Inode, data []byte, fds []int, r *response) error {
	call := &node.Call{Data: data}
	if len(fds) > 0 {
		call.Passed = descriptor(fds[0])
	}
	err := p.client.Write(file, call)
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
