//go:build libibverbs && cgo && linux

package libibverbs

import (
	"context"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/verbs/internal/channel"
)

// message is a command's request, and the room for its response.
type message struct{ request, response []byte }

func answer[Request, Response any](m message, run func(Request) (Response, error)) error {
	response, err := run(abi.Decode[Request](m.request))
	copy(m.response, abi.Bytes(&response))
	return err
}

func obey[Request any](m message, run func(Request) error) error {
	return run(abi.Decode[Request](m.request))
}

// Write never waits, and has no driver's part to look at.
func (f *file) Write(_ context.Context, command, response []byte) error {
	number := abi.Decode[abi.CommandHeader](command).Command
	m := message{command[abi.Size[abi.CommandHeader]():], response}
	if number&abi.CmdExtended != 0 {
		m.request = m.request[abi.Size[abi.ExtendedHeader]():]
	}
	switch number {
	case abi.CmdGetContext:
		return answer(m, f.getContext)
	case abi.CmdCreateCompChannel:
		return answer(m, f.createCompChannel)
	case abi.CmdExtended | abi.CmdQueryDevice:
		return answer(m, f.queryDevice)
	case abi.CmdQueryPort:
		return answer(m, f.queryPort)
	case abi.CmdCreateAH:
		return answer(m, f.createAH)
	case abi.CmdDestroyAH:
		return obey(m, f.destroyAH)
	case abi.CmdAllocPD:
		return answer(m, f.allocPD)
	case abi.CmdDeallocPD:
		return obey(m, f.deallocPD)
	case abi.CmdOpenXRCD:
		return answer(m, f.openXRCD)
	case abi.CmdCloseXRCD:
		return obey(m, f.closeXRCD)
	case abi.CmdRegMR:
		return answer(m, f.regMR)
	case abi.CmdReregMR:
		return answer(m, f.reregMR)
	case abi.CmdDeregMR:
		return obey(m, f.deregMR)
	case abi.CmdAllocMW:
		return answer(m, f.allocMW)
	case abi.CmdDeallocMW:
		return obey(m, f.deallocMW)
	}
	return f.queueCommand(number, m)
}

func (f *file) queueCommand(number abi.Command, m message) error {
	switch number {
	case abi.CmdCreateCQ:
		return answer(m, f.createCQ)
	case abi.CmdExtended | abi.CmdCreateCQ:
		return answer(m, f.createStampedCQ)
	case abi.CmdResizeCQ:
		return answer(m, f.resizeCQ)
	case abi.CmdDestroyCQ:
		return obey(m, f.destroyCQ)
	case abi.CmdCreateQP:
		return answer(m, f.createQP)
	case abi.CmdOpenQP:
		return answer(m, f.openQP)
	case abi.CmdQueryQP:
		return answer(m, f.queryQP)
	case abi.CmdModifyQP:
		return obey(m, f.modifyQP)
	case abi.CmdDestroyQP:
		return obey(m, f.destroyQP)
	case abi.CmdAttachMcast:
		return obey(m, f.attach)
	case abi.CmdDetachMcast:
		return obey(m, f.detach)
	case abi.CmdCreateSRQ:
		return answer(m, f.createSRQ)
	case abi.CmdCreateXSRQ:
		return answer(m, f.createXSRQ)
	case abi.CmdModifySRQ:
		return obey(m, f.modifySRQ)
	case abi.CmdQuerySRQ:
		return answer(m, f.querySRQ)
	case abi.CmdDestroySRQ:
		return obey(m, f.destroySRQ)
	case abi.CmdExtended | abi.CmdCreateFlow:
		return answer(m, func(request abi.CreateFlow) (abi.FlowHandle, error) {
			return f.createFlow(request, m.request[abi.Size[abi.CreateFlow]():])
		})
	case abi.CmdExtended | abi.CmdDestroyFlow:
		return obey(m, f.destroyFlow)
	}
	return channel.Refuse(syscall.EOPNOTSUPP, "libibverbs has no call for command %#x", uint32(number))
}
