package attach

import (
	"fmt"
	"testing"
	"unsafe"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/ib"
)

func TestShimMirrorsTheSharedPagesAndItsOwnRequests(t *testing.T) {
	var shared proto.Shared
	var lost proto.LostPages
	equations := map[string]string{}
	for left, right := range map[string]uintptr{
		"MARKER_MODE_NOEXEC": proto.MarkerModeNoexec, "GUARD_ALIGNMENT": proto.GuardAlignment,
		"OP_REFILL": uintptr(proto.OpRefill), "OP_CLIENT_LIMIT": uintptr(proto.OpClientLimit),
		"OP_IOCTL": uintptr(proto.OpIoctl), "OP_INHERIT": uintptr(proto.OpInherit),
		"AT(shared, handles)": unsafe.Offsetof(shared.Handles), "sizeof(struct inheritance)": unsafe.Sizeof(proto.Inheritance{}),
		"COMMAND_DESTROY_CQ": uintptr(abi.CmdDestroyCQ), "COMMAND_DESTROY_QP": uintptr(abi.CmdDestroyQP),
		"COMMAND_DESTROY_SRQ": uintptr(abi.CmdDestroySRQ), "EVENTS_WITHHELD": proto.EventsWithheld,
		"MARKER_SIGNAL": proto.MarkerSignal, "AT(shared, event_epoch)": unsafe.Offsetof(shared.EventEpoch),
		"AT(shared, last_pin)": unsafe.Offsetof(shared.LastPin), "AT(lost_pages, last_pin)": unsafe.Offsetof(lost.LastPin),
		"OP_PAGES_LOST": uintptr(proto.OpPagesLost), "OP_FORKING": uintptr(proto.OpForking),
		"LOSS_UNMAPPED": uintptr(ib.Unmapped), "LOSS_REMAPPED": uintptr(ib.Remapped),
		"LOSS_MAPPED_OVER": uintptr(ib.MappedOver), "LOSS_DISCARDED": uintptr(ib.Discarded),
		"LOSS_REMOVED": uintptr(ib.Removed), "LOSS_HEAP_SHRUNK": uintptr(ib.HeapShrunk),
		"AT(shared, strict)": unsafe.Offsetof(shared.Strict), "STACK_SHIFT": proto.StackShift,
		"MAX_STACK": proto.MaxStack, "MAX_FRAMES": proto.MaxFrames, "sizeof(struct frame)": unsafe.Sizeof(proto.Frame{}),
		"AT(frame, module_length)": unsafe.Offsetof(proto.Frame{}.ModuleLength),
		"OP_POSTING":               uintptr(proto.OpPosting), "OP_ESCAPED": uintptr(proto.OpEscaped),
		"ESCAPE_ENVIRONMENT": uintptr(proto.EscapeEnvironment), "ESCAPE_PRELOAD": uintptr(proto.EscapePreload),
		"ESCAPE_SUDO": uintptr(proto.EscapeSudo), "ESCAPE_STATIC": uintptr(proto.EscapeStatic),
		"LOSS_DETACHED": uintptr(ib.Detached), "OP_ANNOUNCING": uintptr(proto.OpAnnouncing),
	} {
		equations[left] = fmt.Sprint(right)
	}
	mustHold(t, `#include "proto.h"`, equations)
}
