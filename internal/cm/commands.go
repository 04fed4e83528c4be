package cm

import (
	"errors"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/node"
)

// call is a command with the room that the client gave for its response.
type call struct {
	*node.Call
	room int
}

func respond[T any](c *call, addr uint64, response T) { c.respondBytes(addr, abi.Bytes(&response)) }

func (c *call) respondBytes(addr uint64, b []byte) {
	c.ResponseAddr, c.Response = addr, b[:min(len(b), c.room)]
}

// command is a row of the command table.
type command struct {
	// name is the librdmacm function that sends it.
	name string
	// in and out are the least sizes of the request and of the response.
	in, out int
	run     func(ch *channel, c *call, body []byte) error
}

func define[T any](name string, out int, run func(*channel, *call, *T) error) command {
	return command{name, abi.Size[T](), out, func(ch *channel, c *call, body []byte) error {
		cmd := abi.Decode[T](body)
		return run(ch, c, &cmd)
	}}
}

// withOptionalECE admits the shorter request of libraries that predate it.
func (c command) withOptionalECE() command {
	c.in -= abi.Size[abi.ECE]()
	return c
}

const (
	wordSize = 4
	// oldEventSize lacks the reserved word and the ECE.
	oldEventSize = 324
)

var commands = map[abi.CMCommand]command{
	abi.CMCmdCreateID:       define("rdma_create_id", wordSize, (*channel).createID),
	abi.CMCmdDestroyID:      define("rdma_destroy_id", wordSize, (*channel).destroyID),
	abi.CMCmdMigrateID:      define("rdma_migrate_id", wordSize, (*channel).migrate),
	abi.CMCmdSetOption:      define("rdma_set_option", 0, (*channel).setOption),
	abi.CMCmdGetOption:      define("get_option", 0, unsupported(syscall.ENOSYS, "options cannot be read")),
	abi.CMCmdBindIP:         define("rdma_bind_addr", 0, (*channel).bindIP),
	abi.CMCmdBind:           define("rdma_bind_addr", 0, (*channel).bind),
	abi.CMCmdResolveIP:      define("rdma_resolve_addr", 0, (*channel).resolveIP),
	abi.CMCmdResolveAddr:    define("rdma_resolve_addr", 0, (*channel).resolveAddr),
	abi.CMCmdResolveRoute:   define("rdma_resolve_route", 0, (*channel).resolveRoute),
	abi.CMCmdResolveService: define("rdma_resolve_addrinfo", 0, needsSubnetAdministrator),
	abi.CMCmdQueryRoute:     define("query_route", abi.Size[abi.CMQueryRouteResp](), (*channel).queryRoute),
	abi.CMCmdQuery:          define("query", abi.Size[abi.CMQueryPathResp](), (*channel).query),
	abi.CMCmdInitQPAttr:     define("rdma_init_qp_attr", abi.Size[abi.CMQPAttr](), (*channel).initQPAttr),
	abi.CMCmdListen:         define("rdma_listen", 0, (*channel).listen),
	abi.CMCmdConnect:        define("rdma_connect", 0, (*channel).connect).withOptionalECE(),
	abi.CMCmdAccept:         define("rdma_accept", 0, (*channel).accept).withOptionalECE(),
	abi.CMCmdReject:         define("rdma_reject", 0, (*channel).reject),
	abi.CMCmdNotify:         define("rdma_notify", 0, (*channel).notify),
	abi.CMCmdDisconnect:     define("rdma_disconnect", 0, (*channel).disconnect),
	abi.CMCmdJoinIP:         define("rdma_join_multicast", wordSize, (*channel).joinIP),
	abi.CMCmdJoin:           define("rdma_join_multicast", wordSize, (*channel).join),
	abi.CMCmdLeave:          define("rdma_leave_multicast", wordSize, (*channel).leave),
	abi.CMCmdGetEvent:       define("rdma_get_cm_event", oldEventSize, (*channel).getEvent),
	abi.CMCmdWriteEvent:     define("rdma_write_cm_event", 0, (*channel).writeEvent),
}

var needsSubnetAdministrator = unsupported(syscall.EOPNOTSUPP, "there is no subnet administrator")

func unsupported(errno syscall.Errno, why string) func(*channel, *call, *struct{}) error {
	return func(*channel, *call, *struct{}) error { return ib.Refuse(errno, "%s", why).Blamed(ib.Normal) }
}

// Write serves one command.
func (ch *channel) Write(c *node.Call) error {
	header, start := abi.Decode[abi.CMHeader](c.Data), abi.Size[abi.CMHeader]()
	if len(c.Data) < start+int(header.In) {
		return ib.Refuse(syscall.EINVAL, "an rdma_cm command of %d bytes is shorter than its header says", len(c.Data))
	}
	cmd, ok := commands[header.Cmd]
	var err error
	switch {
	case !ok:
		return ib.Refuse(syscall.EINVAL, "rdma_cm has no command %d", header.Cmd).Blamed(ib.Normal)
	case int(header.In) < cmd.in:
		err = ib.Refuse(syscall.EINVAL, "the command has %d bytes, and needs %d", header.In, cmd.in)
	case int(header.Out) < cmd.out:
		err = ib.Refuse(syscall.ENOSPC, "the response has room for %d bytes, and needs %d", header.Out, cmd.out)
	default:
		err = cmd.run(ch, &call{c, int(header.Out)}, c.Data[start:][:header.In])
	}
	if refusal, ok := errors.AsType[*ib.Refusal](err); ok {
		refusal.Cause, refusal.Text = cmd.name+": "+refusal.Cause, cmd.name+": "+refusal.Text
	}
	return err
}
