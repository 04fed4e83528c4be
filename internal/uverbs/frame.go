package uverbs

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/ib"
)

// maxResponse leaves room in a reply for its header and the driver's part.
const maxResponse = proto.MaxMessage / 4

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
		if c.response > 0 {
			f.addr = abi.Decode[abi.ResponseOnly](body).Response
			f.room = min(4*int(header.OutWords), c.response)
			f.driverRoom = 4*int(header.OutWords) - f.room
		}
	} else {
		extended := abi.Decode[abi.ExtendedHeader](body)
		body, split = body[min(len(body), abi.Size[abi.ExtendedHeader]()):], 8*int(header.InWords)
		length = abi.Size[abi.CommandHeader]() + abi.Size[abi.ExtendedHeader]() +
			split + 8*int(extended.ProviderInWords)
		f.addr, f.room, f.driverRoom = extended.Response, 8*int(header.OutWords), 8*int(extended.ProviderOutWords)
	}
	switch {
	case length != len(data):
		return f, ib.Refuse(syscall.EINVAL, "the command has %d bytes, and its header says %d", len(data), length)
	case split < c.request || len(body) < split:
		return f, ib.Refuse(syscall.ENOSPC, "the request is shorter than the %d bytes that it needs", c.request)
	case f.room < c.response:
		return f, ib.Refuse(syscall.ENOSPC, "there is room for %d bytes of response, and it needs %d", f.room,
			c.response)
	case f.room > maxResponse:
		return f, ib.Refuse(syscall.EINVAL, "the command asks for a response of %d bytes", f.room)
	case f.room > 0 && f.addr == 0:
		return f, ib.Refuse(syscall.EFAULT, "the response's address is null")
	}
	f.request, f.driverRequest = body[:split], body[split:]
	return f, nil
}
