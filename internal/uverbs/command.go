package uverbs

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/objects"
)

// command is a row of the command table.
type command struct {
	verb objects.Verb
	// request and response are the least sizes that the command takes.
	request, response int
	run               func(*exchange) (response []byte, err error)
}

// none is the response of a command that has none.
type none struct{}

func define[Request, Response any](verb objects.Verb, handler func(*exchange, *Request, *Response) error) command {
	return command{verb, abi.Size[Request](), abi.Size[Response](), func(x *exchange) ([]byte, error) {
		request, response := abi.Decode[Request](x.request), new(Response)
		err := handler(x, &request, response)
		return abi.Bytes(response), err
	}}
}

// destroyer defines a command that holds only a handle, and has no response.
func destroyer(verb objects.Verb, destroy func(*objects.Context, abi.Handle) error) command {
	return define(verb, func(x *exchange, in *abi.HandleOnly, _ *none) error { return destroy(x.Context, in.Handle) })
}

// atLeast gives the sizes of the oldest form of an extended command.
func (c command) atLeast(request, response int) command {
	c.request, c.response = request, response
	return c
}

var commands = map[abi.Command]command{
	abi.CmdGetContext:        define(objects.VerbOpenDevice, getContext),
	abi.CmdQueryDevice:       define(objects.VerbQueryDevice, queryDevice),
	abi.CmdQueryPort:         define(objects.VerbQueryPort, queryPort),
	abi.CmdAllocPD:           define(objects.VerbAllocPD, allocPD),
	abi.CmdDeallocPD:         destroyer(objects.VerbDeallocPD, (*objects.Context).DeallocPD),
	abi.CmdCreateAH:          define(objects.VerbCreateAH, createAH),
	abi.CmdDestroyAH:         destroyer(objects.VerbDestroyAH, (*objects.Context).DestroyAH),
	abi.CmdRegMR:             define(objects.VerbRegMR, regMR),
	abi.CmdReregMR:           define(objects.VerbReregMR, reregMR),
	abi.CmdDeregMR:           destroyer(objects.VerbDeregMR, (*objects.Context).DeregisterMR),
	abi.CmdAllocMW:           define(objects.VerbAllocMW, allocMW),
	abi.CmdDeallocMW:         destroyer(objects.VerbDeallocMW, (*objects.Context).DeallocMW),
	abi.CmdCreateCompChannel: define(objects.VerbCreateCompChannel, createChannel),
	abi.CmdCreateCQ:          define(objects.VerbCreateCQ, createCQ),
	abi.CmdResizeCQ:          define(objects.VerbResizeCQ, resizeCQ),
	abi.CmdDestroyCQ:         define(objects.VerbDestroyCQ, destroyCQ),
	abi.CmdReqNotifyCQ:       define(objects.VerbReqNotifyCQ, armCQ),
	abi.CmdCreateQP:          define(objects.VerbCreateQP, createQP),
	abi.CmdQueryQP:           define(objects.VerbQueryQP, queryQP),
	abi.CmdModifyQP:          define(objects.VerbModifyQP, modifyQP),
	abi.CmdDestroyQP:         define(objects.VerbDestroyQP, destroyQP),
	abi.CmdPostSend:          define(objects.VerbPostSend, postSend),
	abi.CmdAttachMcast:       define(objects.VerbAttachMcast, attachMulticast),
	abi.CmdDetachMcast:       define(objects.VerbDetachMcast, detachMulticast),
	abi.CmdCreateSRQ:         define(objects.VerbCreateSRQ, createSRQ),
	abi.CmdCreateXSRQ:        define(objects.VerbCreateSRQ, createTypedSRQ),
	abi.CmdModifySRQ:         define(objects.VerbModifySRQ, modifySRQ),
	abi.CmdQuerySRQ:          define(objects.VerbQuerySRQ, querySRQ),
	abi.CmdDestroySRQ:        define(objects.VerbDestroySRQ, destroySRQ),
	abi.CmdOpenXRCD:          define(objects.VerbOpenXRCD, openXRCD),
	abi.CmdCloseXRCD:         destroyer(objects.VerbCloseXRCD, (*objects.Context).CloseXRCD),
	abi.CmdOpenQP:            define(objects.VerbOpenQP, openQP),

	abi.CmdExtended | abi.CmdQueryDevice: define(objects.VerbQueryDevice, queryDeviceExtended).
		atLeast(abi.Size[abi.ExQueryDevice](), abi.Size[abi.QueryDeviceResp]()+8),
	abi.CmdExtended | abi.CmdCreateCQ: define(objects.VerbCreateCQ, createCQExtended).
		atLeast(abi.Size[abi.ExCreateCQ]()-8, abi.Size[abi.ExCreateCQResp]()),
	abi.CmdExtended | abi.CmdModifyCQ: define(objects.VerbModifyCQ, modifyCQ),
	abi.CmdExtended | abi.CmdCreateQP: define(objects.VerbCreateQP, createQPExtended).
		atLeast(abi.Size[abi.QPInit](), abi.Size[abi.ExCreateQPResp]()),
	abi.CmdExtended | abi.CmdModifyQP: define(objects.VerbModifyQP, modifyQPExtended).
		atLeast(abi.Size[abi.ModifyQP](), abi.Size[abi.ExModifyQPResp]()),
	abi.CmdExtended | abi.CmdCreateFlow:  define(objects.VerbCreateFlow, createFlow),
	abi.CmdExtended | abi.CmdDestroyFlow: define(objects.VerbDestroyFlow, destroyFlow),
}
