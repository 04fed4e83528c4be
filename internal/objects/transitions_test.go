package objects

import (
	"strings"
	"testing"

	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
)

func TestTransitionsTakeTheAttributesOfTheirType(t *testing.T) {
	const toInit = ib.AttrState | ib.AttrPKeyIndex | ib.AttrPort
	for _, c := range []struct {
		qp      ib.QPType
		move    transition
		mask    ib.AttrMask
		refusal string
	}{
		{ib.RC, transition{ib.Reset, ib.Init}, toInit | ib.AttrAccess, ""},
		{ib.UD, transition{ib.Reset, ib.Init}, toInit | ib.AttrQKey, ""},
		{ib.RC, transition{ib.Reset, ib.Init}, toInit, "access flags (IBV_QP_ACCESS_FLAGS) missing"},
		{ib.RC, transition{ib.Reset, ib.Init}, toInit | ib.AttrAccess | ib.AttrQKey, "Q_Key (IBV_QP_QKEY) not allowed"},
		{ib.UC, transition{ib.RTR, ib.RTS}, ib.AttrState | ib.AttrSendPSN, ""},
		{ib.UC, transition{ib.SQD, ib.SQD}, ib.AttrPort, "not allowed"},
		{ib.RC, transition{ib.RTS, ib.Error}, ib.AttrState, ""},
		{ib.RC, transition{ib.Reset, ib.Error}, ib.AttrState, "cannot go from RESET to ERR"},
		{ib.RC, transition{ib.Error, ib.RTS}, ib.AttrState, "cannot go from ERR to RTS"},
		{ib.DCInitiator, transition{ib.Reset, ib.Init}, toInit | ib.AttrAccess, "not allowed for DCI"},
		{ib.DCInitiator, transition{ib.Init, ib.RTR}, ib.AttrState | ib.AttrPathMTU, ""},
		{ib.DCInitiator, transition{ib.Error, ib.Reset}, ib.AttrState, ""},
		{ib.DCInitiator, transition{ib.RTS, ib.SQD}, ib.AttrState, "cannot go from RTS to SQD"},
		{ib.DCTarget, transition{ib.Init, ib.RTR}, ib.AttrState | ib.AttrPathMTU | ib.AttrAddress, "RNR timer"},
		{ib.DCTarget, transition{ib.RTR, ib.RTS}, ib.AttrState, "a DC target cannot go"},
	} {
		err := checkTransition(c.qp, c.move, c.mask)
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%v from %v to %v: got %v, want %q", c.qp, c.move.from, c.move.to, err, c.refusal)
		}
	}
}

func TestReadDepthsAreStoredAsPowersOfTwo(t *testing.T) {
	c := &Context{Profile: new(device.Profile)}
	for depth, want := range map[uint8]uint8{0: 0, 1: 1, 3: 4, 16: 16, 65: 128} {
		if got := c.storedDepth(depth); got != want {
			t.Errorf("%d is stored as %d, want %d", depth, got, want)
		}
	}
}
