package uverbs

import (
	"cmp"
	"fmt"
	"math/bits"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// The attributes that each type of QP has at all.
const (
	everyQP   = ib.AttrState | ib.AttrCurrentState | ib.AttrNotifyDrained | ib.AttrPKeyIndex | ib.AttrPort | ib.AttrSendPSN
	paths     = ib.AttrAltPath | ib.AttrMigrationState
	connected = everyQP | ib.AttrAccess | ib.AttrAddress | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrReceivePSN | paths
	asking    = ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads
	answering = ib.AttrMaxDestReads | ib.AttrMinRNRTimer
)

var attributesOf = map[ib.QPType]ib.AttrMask{
	ib.UD:           everyQP | ib.AttrQKey,
	ib.UC:           connected,
	ib.RC:           connected | asking | answering,
	ib.XRCInitiator: connected | asking,
	ib.XRCTarget:    connected | answering | ib.AttrTimeout,
}

// ignoredBy holds what the kernel takes out of the mask, so that programs can treat both halves of XRC as RC.
var ignoredBy = map[ib.QPType]ib.AttrMask{
	ib.XRCInitiator: answering,
	ib.XRCTarget:    asking &^ ib.AttrTimeout,
}

type transition struct{ from, to ib.QPState }

type rule struct{ required, optional ib.AttrMask }

const whileSending = ib.AttrCurrentState | ib.AttrQKey | ib.AttrAccess | ib.AttrMinRNRTimer | paths

// rules holds the attributes of each transition; a QP takes those of them that its type has.
var rules = map[transition]rule{
	{ib.Reset, ib.Init}: {required: ib.AttrPKeyIndex | ib.AttrPort | ib.AttrQKey | ib.AttrAccess},
	{ib.Init, ib.Init}:  {optional: ib.AttrPKeyIndex | ib.AttrPort | ib.AttrQKey | ib.AttrAccess},
	{ib.Init, ib.RTR}: {
		required: ib.AttrAddress | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrReceivePSN | answering,
		optional: ib.AttrPKeyIndex | ib.AttrQKey | ib.AttrAccess | ib.AttrAltPath,
	},
	{ib.RTR, ib.RTS}: {required: ib.AttrSendPSN | asking, optional: whileSending},
	{ib.RTS, ib.RTS}: {optional: whileSending},
	{ib.RTS, ib.SQD}: {optional: ib.AttrNotifyDrained},
	{ib.SQD, ib.RTS}: {optional: whileSending},
	{ib.SQD, ib.SQD}: {optional: ib.AttrPKeyIndex | ib.AttrPort | ib.AttrQKey | ib.AttrAccess | ib.AttrAddress | asking | answering | paths},
}

// checkTransition holds a change of state and its attribute mask against the specification's table.
func checkTransition(t ib.QPType, move transition, mask ib.AttrMask) error {
	rule, legal := rules[move]
	if !legal && move.to != ib.Reset && (move.to != ib.Error || move.from == ib.Reset) {
		return ib.Refuse(syscall.EINVAL, "a QP cannot go from %v to %v", move.from, move.to).
			Hint("The way is RESET, INIT, RTR, RTS, and out of ERR only through RESET.")
	}
	has := attributesOf[t]
	if move.from == ib.SQD && !t.Reliable() {
		has &^= ib.AttrPort
	}
	if missing := rule.required & has &^ mask; missing != 0 {
		return ib.Refuse(syscall.EINVAL, "%v missing", missing).Hint("Set the attribute and add its flag to the mask.")
	}
	if extra := mask &^ (ib.AttrState | (rule.required|rule.optional)&has); extra != 0 {
		return ib.Refuse(syscall.EINVAL, "%v not allowed for %v from %v to %v", extra, t, move.from, move.to).Hint("Take its flag out of the mask.")
	}
	return nil
}

func (c *Context) modifyQPExtended(x *exchange, in *abi.ExModifyQP, out *abi.ExModifyQPResp) error {
	out.ResponseLength = responseLength[abi.ExModifyQPResp](x)
	return c.modifyQP(x, &in.Base, nil)
}

func (c *Context) modifyQP(x *exchange, in *abi.ModifyQP, _ *none) error {
	qp, err := c.client.qps.get(c, in.QPHandle)
	if err != nil {
		return err
	}
	if qp.State() >= ib.RTS {
		qp.Serve()
	}
	mask, attr := ib.AttrMask(in.AttrMask)&^ignoredBy[qp.Type], qp.Attributes()
	move := transition{attr.State, attr.State}
	if mask&ib.AttrState != 0 {
		move.to = ib.QPState(in.QPState)
	}
	x.subject = fmt.Sprintf("modify QP %#x to %v", qp.QPN, move.to)
	if c.profile.RNIC && move.to == ib.SQD {
		// On iWARP this state means to close the connection.
		move.to, mask = ib.Error, ib.AttrState
	}
	if mask >= ib.AttrDestQPN<<1 || mask&ib.AttrAltPath != 0 {
		return c.unsupported("rate limits or alternate paths")
	}
	if err := cmp.Or(checkTransition(qp.Type, move, mask), c.checkValues(in, mask, move.from)); err != nil {
		return err
	}
	attr.State = move.to
	apply(&attr, in, mask)
	var path *link.Path
	if mask&ib.AttrAddress != 0 {
		resolved, refusal := c.Device.Port.Resolve(&attr.Address)
		if refusal != nil {
			return refusal
		}
		path = &resolved
	}
	qp.Modify(attr, path)
	return nil
}

func (c *Context) checkValues(in *abi.ModifyQP, mask ib.AttrMask, state ib.QPState) error {
	const maxTimeout = 31
	has := func(attribute ib.AttrMask) bool { return mask&attribute != 0 }
	mtu, portMTU, maxReads := ib.MTU(in.PathMTU), c.Device.Port.MTU(), c.profile.MaxReads
	switch {
	case has(ib.AttrCurrentState) && ib.QPState(in.CurQPState) != state:
		return ib.Refuse(syscall.EINVAL, "cur_qp_state is %v, and the QP is in %v", ib.QPState(in.CurQPState), state)
	case has(ib.AttrPort) && in.PortNum != portNumber:
		return c.checkPort(in.PortNum)
	case has(ib.AttrPKeyIndex) && in.PKeyIndex != 0:
		return ib.Refuse(syscall.EINVAL, "pkey_index is %d, and the port has only index 0", in.PKeyIndex)
	case has(ib.AttrAccess) && ib.Access(in.QPAccessFlags)&^knownAccess != 0:
		return ib.Refuse(syscall.EINVAL, "the access flags %v are unknown", ib.Access(in.QPAccessFlags)&^knownAccess)
	case has(ib.AttrPathMTU) && (mtu < ib.MTU256 || mtu > ib.MTU4096):
		return ib.Refuse(syscall.EINVAL, "path_mtu is %d, which is none of IBV_MTU_256 to IBV_MTU_4096", in.PathMTU)
	case has(ib.AttrPathMTU) && mtu > portMTU:
		return ib.Refuse(syscall.EINVAL, "a path MTU of %d is above the port's active MTU of %d", mtu.Bytes(), portMTU.Bytes()).
			Hint("Take active_mtu from ibv_query_port.")
	case has(ib.AttrTimeout) && in.Timeout > maxTimeout:
		return ib.Refuse(syscall.EINVAL, "timeout is %d, and the largest is %d", in.Timeout, maxTimeout)
	case has(ib.AttrMaxReads) && in.MaxRdAtomic > maxReads:
		return ib.Refuse(syscall.EINVAL, "max_rd_atomic is %d, above the limit of %d on %s", in.MaxRdAtomic, maxReads, c.Device.Name)
	case has(ib.AttrMaxDestReads) && in.MaxDestRdAtomic > maxReads:
		return ib.Refuse(syscall.EINVAL, "max_dest_rd_atomic is %d, above the limit of %d on %s", in.MaxDestRdAtomic, maxReads, c.Device.Name)
	}
	return nil
}

// apply copies the masked attributes. Like hardware, it keeps only the bits that their fields have.
func apply(a *ib.Attributes, in *abi.ModifyQP, mask ib.AttrMask) {
	a.NotifyDrained = mask&ib.AttrNotifyDrained != 0 && in.EnSQDAsyncNotify != 0 || a.NotifyDrained && a.State == ib.SQD
	setIf(mask&ib.AttrAccess, &a.Access, ib.Access(in.QPAccessFlags))
	setIf(mask&ib.AttrQKey, &a.QKey, roce.QKey(in.QKey))
	setIf(mask&ib.AttrAddress, &a.Address, addressOf(&in.Dest))
	setIf(mask&ib.AttrPathMTU, &a.PathMTU, ib.MTU(in.PathMTU))
	setIf(mask&ib.AttrDestQPN, &a.DestQPN, roce.QPN(in.DestQPNum)&roce.MulticastQPN)
	setIf(mask&ib.AttrReceivePSN, &a.ReceivePSN, roce.PSN(in.RQPSN)&roce.MaxPSN)
	setIf(mask&ib.AttrSendPSN, &a.SendPSN, roce.PSN(in.SQPSN)&roce.MaxPSN)
	setIf(mask&ib.AttrTimeout, &a.Timeout, in.Timeout)
	setIf(mask&ib.AttrRetryCount, &a.RetryCount, min(in.RetryCnt, 7))
	setIf(mask&ib.AttrRNRRetry, &a.RNRRetry, min(in.RNRRetry, 7))
	setIf(mask&ib.AttrMinRNRTimer, &a.MinRNRTimer, in.MinRNRTimer&31)
	setIf(mask&ib.AttrMaxReads, &a.MaxReads, roundUpDepth(in.MaxRdAtomic))
	setIf(mask&ib.AttrMaxDestReads, &a.MaxDestReads, roundUpDepth(in.MaxDestRdAtomic))
}

func setIf[T any](masked ib.AttrMask, field *T, value T) {
	if masked != 0 {
		*field = value
	}
}

// roundUpDepth rounds to a power of two, as devices store read depths.
func roundUpDepth(depth uint8) uint8 {
	if depth == 0 {
		return 0
	}
	return 1 << bits.Len8(depth-1)
}
