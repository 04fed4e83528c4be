package uverbs

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/host/linux/server"
	"github.com/rxed-project/rxed/internal/ib"
)

// maxResponse leaves room in a reply for its header.
const maxResponse = proto.MaxMessage / 2

// exchange is one command on its way through a handler.
type exchange struct {
	call    *server.Call
	driver  device.DriverData
	request []byte
	// room is the size of the core response that the client expects.
	room int
	// subject, if set, replaces the verb's name in a refusal.
	subject string
}

// responseLength is what an extended response says of its own length.
func responseLength[T any](x *exchange) uint32 { return uint32(min(x.room, abi.Size[T]())) }

// command is a row of the command table.
type command struct {
	verb            string
	request, answer int
	run             func(*Context, *exchange) ([]byte, error)
	// survives says that the command still works on a failed device.
	survives bool
}

// none is the response of a command that has none.
type none struct{}

func verb[Request, Response any](name string, handler func(*Context, *exchange, *Request, *Response) error) command {
	return command{verb: name, request: abi.Size[Request](), answer: abi.Size[Response](),
		run: func(c *Context, x *exchange) ([]byte, error) {
			request, response := abi.Decode[Request](x.request), new(Response)
			err := handler(c, x, &request, response)
			return abi.Bytes(response), err
		}}
}

func (c command) surviving() command {
	c.survives = true
	return c
}

// atLeast gives the sizes of the oldest form of an extended command.
func (c command) atLeast(request, answer int) command {
	c.request, c.answer = request, answer
	return c
}

var commands = map[abi.Command]command{
	abi.CmdGetContext:        verb("open_device", (*Context).getContext),
	abi.CmdQueryDevice:       verb("query_device", (*Context).queryDevice).surviving(),
	abi.CmdQueryPort:         verb("query_port", (*Context).queryPort).surviving(),
	abi.CmdAllocPD:           verb("alloc_pd", (*Context).allocPD),
	abi.CmdDeallocPD:         verb("dealloc_pd", (*Context).deallocPD).surviving(),
	abi.CmdCreateAH:          verb("create_ah", (*Context).createAH),
	abi.CmdDestroyAH:         verb("destroy_ah", (*Context).destroyAH).surviving(),
	abi.CmdRegMR:             verb("reg_mr", (*Context).regMR),
	abi.CmdReregMR:           verb("rereg_mr", (*Context).reregMR),
	abi.CmdDeregMR:           verb("dereg_mr", (*Context).deregMR).surviving(),
	abi.CmdAllocMW:           verb("alloc_mw", (*Context).allocMW),
	abi.CmdDeallocMW:         verb("dealloc_mw", (*Context).deallocMW).surviving(),
	abi.CmdCreateCompChannel: verb("create_comp_channel", (*Context).createChannel),
	abi.CmdCreateCQ:          verb("create_cq", (*Context).createCQ),
	abi.CmdResizeCQ:          verb("resize_cq", (*Context).resizeCQ),
	abi.CmdDestroyCQ:         verb("destroy_cq", (*Context).destroyCQ).surviving(),
	abi.CmdReqNotifyCQ:       verb("req_notify_cq", (*Context).armCQ).surviving(),
	abi.CmdCreateQP:          verb("create_qp", (*Context).createQP),
	abi.CmdQueryQP:           verb("query_qp", (*Context).queryQP).surviving(),
	abi.CmdModifyQP:          verb("modify_qp", (*Context).modifyQP),
	abi.CmdDestroyQP:         verb("destroy_qp", (*Context).destroyQP).surviving(),
	abi.CmdPostSend:          verb("post_send", (*Context).postSend).surviving(),
	abi.CmdAttachMcast:       verb("attach_mcast", (*Context).attach),
	abi.CmdDetachMcast:       verb("detach_mcast", (*Context).detach).surviving(),
	abi.CmdCreateSRQ:         verb("create_srq", (*Context).createSRQ),
	abi.CmdCreateXSRQ:        verb("create_srq", (*Context).createTypedSRQ),
	abi.CmdModifySRQ:         verb("modify_srq", (*Context).modifySRQ),
	abi.CmdQuerySRQ:          verb("query_srq", (*Context).querySRQ).surviving(),
	abi.CmdDestroySRQ:        verb("destroy_srq", (*Context).destroySRQ).surviving(),
	abi.CmdOpenXRCD:          verb("open_xrcd", (*Context).openXRCD),
	abi.CmdCloseXRCD:         verb("close_xrcd", (*Context).closeXRCD).surviving(),
	abi.CmdOpenQP:            verb("open_qp", (*Context).openQP),

	abi.CmdExtended | abi.CmdQueryDevice: verb("query_device", (*Context).queryDeviceExtended).surviving().
		atLeast(abi.Size[abi.ExQueryDevice](), abi.Size[abi.QueryDeviceResp]()+8),
	abi.CmdExtended | abi.CmdCreateCQ: verb("create_cq", (*Context).createCQExtended).
		atLeast(abi.Size[abi.ExCreateCQ]()-8, abi.Size[abi.ExCreateCQResp]()),
	abi.CmdExtended | abi.CmdCreateQP: verb("create_qp", (*Context).createQPExtended).
		atLeast(abi.Size[abi.QPInit](), abi.Size[abi.ExCreateQPResp]()),
	abi.CmdExtended | abi.CmdModifyQP: verb("modify_qp", (*Context).modifyQPExtended).
		atLeast(abi.Size[abi.ModifyQP](), abi.Size[abi.ExModifyQPResp]()),
}

// Verbs returns the names by which [Host.Intercept] knows the commands.
func Verbs() []string {
	var names []string
	for number, c := range commands {
		// Most posts never become a command.
		if number != abi.CmdPostSend {
			names = append(names, c.verb)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// frame is a command cut into its parts.
type frame struct {
	request, driverRequest []byte
	addr                   uint64
	room, driverRoom       int
}

// cut finds a command's parts by its header.
func (c *command) cut(header abi.CommandHeader, data []byte) (f frame, err error) {
	body := data[abi.Size[abi.CommandHeader]():]
	length, split := 4*int(header.InWords), c.request
	if header.Command&abi.CmdExtended == 0 {
		if c.answer > 0 {
			f.addr = abi.Decode[abi.ResponseOnly](body).Response
			f.room = min(4*int(header.OutWords), c.answer)
			f.driverRoom = 4*int(header.OutWords) - f.room
		}
	} else {
		extended := abi.Decode[abi.ExtendedHeader](body)
		body, split = body[min(len(body), abi.Size[abi.ExtendedHeader]()):], 8*int(header.InWords)
		length = abi.Size[abi.CommandHeader]() + abi.Size[abi.ExtendedHeader]() + split + 8*int(extended.ProviderInWords)
		f.addr, f.room, f.driverRoom = extended.Response, 8*int(header.OutWords), 8*int(extended.ProviderOutWords)
	}
	switch {
	case length != len(data):
		return f, ib.Refuse(syscall.EINVAL, "the command has %d bytes, and its header says %d", len(data), length)
	case split < c.request || len(body) < split:
		return f, ib.Refuse(syscall.ENOSPC, "the request is shorter than the %d bytes that it needs", c.request)
	case f.room < c.answer:
		return f, ib.Refuse(syscall.ENOSPC, "there is room for %d bytes of response, and it needs %d", f.room, c.answer)
	case f.room > maxResponse/2:
		return f, ib.Refuse(syscall.EINVAL, "the command asks for a response of %d bytes", f.room)
	case f.room > 0 && f.addr == 0:
		return f, ib.Refuse(syscall.EFAULT, "the response's address is null")
	}
	f.request, f.driverRequest = body[:split], body[split:]
	return f, nil
}

// Write implements [server.File].
func (f file) Write(call *server.Call) error {
	if len(call.Data) < abi.Size[abi.CommandHeader]() {
		return ib.Refuse(syscall.EINVAL, "a command of %d bytes is shorter than its header", len(call.Data))
	}
	header := abi.Decode[abi.CommandHeader](call.Data)
	command, known := commands[header.Command]
	if !known {
		return ib.Refuse(syscall.EOPNOTSUPP, "%s does not have uverbs command %#x", f.Device(), uint32(header.Command))
	}
	x := &exchange{call: call, subject: "ibv_" + command.verb}
	err := f.run(&command, header, x)
	f.host.resumePolling(f.Context)
	f.host.engine.Settle()
	if refusal, ok := errors.AsType[*ib.Refusal](err); ok {
		named := *refusal
		named.Cause, named.Text = command.verb+named.Cause, fmt.Sprintf("%s: %s", x.subject, named.Text)
		return &named
	}
	return err
}

func (c *Context) run(command *command, header abi.CommandHeader, x *exchange) error {
	frame, err := command.cut(header, x.call.Data)
	switch {
	case err != nil:
		return err
	case c.model == nil && header.Command != abi.CmdGetContext:
		return ib.Refuse(syscall.EINVAL, "the descriptor has no context yet")
	case c.failure != nil && !command.survives:
		return ib.Refuse(syscall.EIO, "the device has failed: %s", c.failure.Text).Blamed(ib.Normal)
	case c.host.Intercept != nil && header.Command != abi.CmdPostSend && !x.call.Repeated():
		if err := c.host.Intercept(c.Owner, c.Device.Name, command.verb); err != nil {
			return err
		}
	}
	x.request, x.room, x.driver.Request = frame.request, frame.room, frame.driverRequest
	answer, err := command.run(c, x)
	switch {
	case err != nil:
		return err
	case x.driver.ResponseAddr != 0:
		x.call.Respond(x.driver.ResponseAddr, x.driver.Response)
	case frame.room > 0:
		response := make([]byte, frame.room+min(len(x.driver.Response), frame.driverRoom))
		copy(response[:frame.room], answer)
		copy(response[frame.room:], x.driver.Response)
		x.call.Respond(frame.addr, response)
	}
	return nil
}

// unsupported refuses a feature that the device lacks.
func (c *Context) unsupported(feature string) error {
	return ib.Refuse(syscall.EOPNOTSUPP, "%s has no %s", c.Device.Name, feature)
}

// checkLimit refuses a size above the device's limit, which libraries search for.
func (c *Context) checkLimit(name string, value, limit uint32) error {
	if value <= limit {
		return nil
	}
	return ib.Refuse(syscall.EINVAL, "%s is %d, above the limit of %d on %s", name, value, limit, c.Device.Name).
		Hint("Take the limits from ibv_query_device.").Blamed(ib.MaybeProbe)
}
