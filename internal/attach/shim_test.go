package attach

import (
	"fmt"
	"testing"
	"unsafe"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
)

func TestShimMirrorsTheSharedPagesAndItsOwnRequests(t *testing.T) {
	var shared proto.Shared
	equations := map[string]string{}
	for left, right := range map[string]uintptr{
		"MARKER_MODE_NOEXEC": proto.MarkerModeNoexec, "GUARD_ALIGNMENT": proto.GuardAlignment,
		"OP_REFILL": uintptr(proto.OpRefill), "OP_CLIENT_LIMIT": uintptr(proto.OpClientLimit),
		"COMMAND_DESTROY_CQ": uintptr(abi.CmdDestroyCQ), "COMMAND_DESTROY_QP": uintptr(abi.CmdDestroyQP),
		"COMMAND_DESTROY_SRQ": uintptr(abi.CmdDestroySRQ), "EVENTS_WITHHELD": proto.EventsWithheld,
		"MARKER_SIGNAL": proto.MarkerSignal, "AT(shared, event_epoch)": unsafe.Offsetof(shared.EventEpoch),
	} {
		equations[left] = fmt.Sprint(right)
	}
	mustHold(t, `#include "proto.h"`, equations)
}
