package objects

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/ib"
)

// The attributes that each type of QP has at all.
const (
	everyQP = ib.AttrState | ib.AttrCurrentState | ib.AttrNotifyDrained |
		ib.AttrPKeyIndex | ib.AttrPort | ib.AttrSendPSN
	paths     = ib.AttrAltPath | ib.AttrMigrationState
	connected = everyQP | ib.AttrAccess | ib.AttrAddress | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrReceivePSN | paths
	requester = ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads
	responder = ib.AttrMaxDestReads | ib.AttrMinRNRTimer
)

var attributesOf = map[ib.QPType]ib.AttrMask{
	ib.UD:           everyQP | ib.AttrQKey,
	ib.RawPacket:    ib.AttrState | ib.AttrPort,
	ib.UC:           connected,
	ib.RC:           connected | requester | responder,
	ib.XRCInitiator: connected | requester,
	ib.XRCTarget:    connected | responder | ib.AttrTimeout,
	ib.DCInitiator:  connected | requester | responder,
	ib.DCTarget:     connected | responder,
}

// ignoredBy holds what the kernel takes out of the mask, so that programs can treat both halves of XRC as RC.
var ignoredBy = map[ib.QPType]ib.AttrMask{
	ib.XRCInitiator: responder,
	ib.XRCTarget:    requester &^ ib.AttrTimeout,
}

type transition struct{ from, to ib.QPState }

type rule struct{ required, optional ib.AttrMask }

const whileSending = ib.AttrCurrentState | ib.AttrQKey | ib.AttrAccess | ib.AttrMinRNRTimer | paths

// rules holds the attributes of each transition; a QP takes those of them that its type has.
var rules = map[transition]rule{
	{ib.Reset, ib.Init}: {required: ib.AttrPKeyIndex | ib.AttrPort | ib.AttrQKey | ib.AttrAccess},
	{ib.Init, ib.Init}:  {optional: ib.AttrPKeyIndex | ib.AttrPort | ib.AttrQKey | ib.AttrAccess},
	{ib.Init, ib.RTR}: {
		required: ib.AttrAddress | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrReceivePSN | responder,
		optional: ib.AttrPKeyIndex | ib.AttrQKey | ib.AttrAccess | ib.AttrAltPath,
	},
	{ib.RTR, ib.RTS}: {required: ib.AttrSendPSN | requester, optional: whileSending},
	{ib.RTS, ib.RTS}: {optional: whileSending},
	{ib.RTS, ib.SQD}: {optional: ib.AttrNotifyDrained},
	{ib.SQD, ib.RTS}: {optional: whileSending},
	{ib.SQE, ib.RTS}: {optional: ib.AttrCurrentState | ib.AttrQKey | ib.AttrAccess},
	{ib.SQD, ib.SQD}: {
		optional: ib.AttrPKeyIndex | ib.AttrPort | ib.AttrQKey | ib.AttrAccess | ib.AttrAddress |
			requester | responder | paths,
	},
}

// dcRules takes the place of rules for the ends of DC, which the specification does not have. They are Linux's.
var dcRules = map[ib.QPType]map[transition]rule{
	ib.DCInitiator: {
		{ib.Reset, ib.Init}: {required: ib.AttrPKeyIndex | ib.AttrPort},
		{ib.Init, ib.Init}:  {optional: ib.AttrPKeyIndex | ib.AttrPort},
		{ib.Init, ib.RTR}:   {required: ib.AttrPathMTU, optional: ib.AttrPKeyIndex | ib.AttrAddress},
		{ib.RTR, ib.RTS}:    {required: ib.AttrSendPSN | requester, optional: ib.AttrMinRNRTimer},
		{ib.RTS, ib.RTS}:    {optional: ib.AttrMinRNRTimer},
	},
	ib.DCTarget: {
		{ib.Reset, ib.Init}: {required: ib.AttrPKeyIndex | ib.AttrPort | ib.AttrAccess},
		{ib.Init, ib.RTR}:   {required: ib.AttrPathMTU | ib.AttrAddress | ib.AttrMinRNRTimer},
	},
}

// checkTransition holds a change of state and its attribute mask against the specification's table.
func checkTransition(t ib.QPType, move transition, mask ib.AttrMask) error {
	rule, legal := rules[move]
	if t.DC() {
		rule, legal = dcRules[t][move]
	}
	if !legal && t == ib.DCTarget {
		return ib.Refuse(syscall.EINVAL, "a DC target cannot go from %v to %v", move.from, move.to).
			Hint("It goes from RESET through INIT to RTR, and stays there.").WithID(ib.IDQPTransition)
	}
	if !legal && move.to != ib.Reset && (move.to != ib.Error || move.from == ib.Reset) {
		return ib.Refuse(syscall.EINVAL, "a QP cannot go from %v to %v", move.from, move.to).
			Hint("The way is RESET, INIT, RTR, RTS, and out of ERR only through RESET.").WithID(ib.IDQPTransition)
	}
	has := attributesOf[t]
	if move.from == ib.SQD && !t.Reliable() || move.from == ib.Init && t == ib.RawPacket {
		has &^= ib.AttrPort
	}
	if missing := rule.required & has &^ mask; missing != 0 {
		return ib.Refuse(syscall.EINVAL, "%v missing", missing).
			Hint("Set the attribute and add its flag to the mask.").WithID(ib.IDQPTransition)
	}
	if extra := mask &^ (ib.AttrState | (rule.required|rule.optional)&has); extra != 0 {
		return ib.Refuse(syscall.EINVAL, "%v not allowed for %v from %v to %v", extra, t, move.from, move.to).
			Hint("Take its flag out of the mask.").WithID(ib.IDQPTransition)
	}
	return nil
}
