package objects

import (
	"cmp"
	"fmt"
	"math/bits"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// MigrationState is enum ibv_mig_state. No model has an alternate path, so it is only kept.
type MigrationState uint8

// The widths of attributes in a QP's context.
const (
	maxQPN      roce.QPN = 1<<24 - 1
	maxTimeout           = 31
	maxRetries           = 7
	maxRNRTimer          = 31
)

// QPChange is a modification of a QP. Only the values that Mask names have meaning, and none has been checked.
type QPChange struct {
	Mask ib.AttrMask
	ib.Attributes
	CurrentState ib.QPState
	Port         uint8
	PKeyIndex    uint16
	Migration    MigrationState
}

// Modify changes the QP's state and attributes, all or none. A refusal names the QP and the state that was asked for.
func (qp *QP) Modify(change QPChange) error {
	if qp.transport.State() >= ib.RTS {
		qp.transport.Serve()
	}
	change.Mask &^= ignoredBy[qp.transport.Type]
	if change.Mask&ib.AttrState == 0 {
		change.State = qp.transport.State()
	}
	if err := qp.modify(change); err != nil {
		return ib.RefusalOf(err).About(fmt.Sprintf("modify QP %#x to %v", qp.Number(), change.State))
	}
	return nil
}

// AnnotateChange adds the driver's response to a modification that has succeeded.
func (qp *QP) AnnotateChange(driver *device.DriverData) {
	if qp.Type() == ib.DCTarget && qp.transport.State() == ib.RTR {
		qp.context.model.Annotate(abi.CmdExtended|abi.CmdModifyQP, uint32(qp.Number()), driver)
	}
}

func (qp *QP) modify(change QPChange) error {
	c, attr := qp.context, qp.transport.Attributes()
	if c.Profile.RNIC && change.State == ib.SQD {
		// On iWARP this state means to close the connection.
		change.State, change.Mask = ib.Error, ib.AttrState
	}
	if change.Mask&ib.AttrAltPath != 0 && !c.Profile.InfiniBand {
		return ib.Refuse(syscall.EINVAL, "Linux has alternate paths on InfiniBand only")
	}
	if change.Mask >= ib.AttrDestQPN<<1 || change.Mask&ib.AttrAltPath != 0 {
		return c.Unsupported("rate limits or alternate paths")
	}
	move := transition{attr.State, change.State}
	waived, err := qp.checkMove(move, change.Mask)
	if err := cmp.Or(err, c.checkValues(&change, move.from)); err != nil {
		return err
	}
	port, err := qp.portAfter(&change)
	if err != nil {
		return err
	}
	c.apply(&attr, &change)
	var path *link.Path
	// The address of a DC QP has no destination.
	if change.Mask&ib.AttrAddress != 0 && !qp.Type().DC() {
		resolved, refusal := port.Resolve(&attr.Address)
		if refusal != nil {
			return c.badAddress(refusal)
		}
		path = &resolved
	}
	if active := port.MTU(); change.Mask&ib.AttrPathMTU != 0 && attr.PathMTU > active {
		// Linux takes it, and a program whose messages are small never notices.
		reason := ib.Because("a path MTU of %d is above the port's active MTU of %d, so longer packets will be lost",
			attr.PathMTU.Bytes(), active.Bytes()).WithID(ib.IDMTUAboveActive)
		c.report(ib.SeverityNote, qp.Number(), reason.Hint("Take active_mtu from ibv_query_port."))
	}
	if err := qp.transport.MoveTo(port); err != nil {
		return err
	}
	if change.Mask&ib.AttrQKey != 0 {
		qp.noteQKey(change.QKey)
	}
	setIf(change.Mask&ib.AttrMigrationState, &qp.migration, change.Migration)
	qp.noteMove(move.to, waived)
	qp.transport.Modify(attr, path)
	if qp.transport.Type == ib.RawPacket && change.Mask&ib.AttrPort != 0 {
		qp.startRaw()
	}
	return nil
}

// portAfter returns the port that the QP is on after a change.
func (qp *QP) portAfter(change *QPChange) (*link.Port, error) {
	present := qp.transport.Port
	if change.Mask&ib.AttrPort == 0 {
		return present, nil
	}
	port, err := qp.context.Port(change.Port)
	if err != nil {
		return nil, err
	}
	if port != present && change.State != ib.Init {
		return nil, ib.Refuse(syscall.EINVAL, "the QP is on port %d, and changes ports only in INIT", present.Number).
			Hint("Move it to RESET, and connect it again.").WithID(ib.IDQPTransition)
	}
	return port, qp.checkAttachmentRoom(port)
}

func (c *Context) checkValues(change *QPChange, state ib.QPState) error {
	has := func(attribute ib.AttrMask) bool { return change.Mask&attribute != 0 }
	switch p := c.Profile; {
	case has(ib.AttrCurrentState) && change.CurrentState != state:
		return ib.Refuse(syscall.EINVAL, "cur_qp_state is %v, and the QP is in %v", change.CurrentState, state)
	case has(ib.AttrPKeyIndex) && change.PKeyIndex != 0:
		return ib.Refuse(syscall.EINVAL, "pkey_index is %d, and the port has only index 0", change.PKeyIndex)
	case has(ib.AttrAccess) && change.Access&^knownAccess != 0:
		return ib.Refuse(syscall.EINVAL, "the access flags %v are unknown", change.Access&^knownAccess)
	case has(ib.AttrPathMTU) && (change.PathMTU < ib.MTU256 || change.PathMTU > ib.MTU4096):
		return ib.Refuse(syscall.EINVAL, "path_mtu is %d, which is none of IBV_MTU_256 to IBV_MTU_4096", change.PathMTU)
	case has(ib.AttrTimeout) && change.Timeout > maxTimeout:
		return ib.Refuse(syscall.EINVAL, "timeout is %d, and the largest is %d", change.Timeout, maxTimeout)
	case has(ib.AttrMaxReads) && change.MaxReads > p.MaxInitiatorReads:
		return ib.Refuse(syscall.EINVAL, "max_rd_atomic is %d, above the limit of %d on %s",
			change.MaxReads, p.MaxInitiatorReads, c.Device.Name).
			Hint("Take max_qp_init_rd_atom from ibv_query_device.").WithID(ib.IDOverLimit)
	case has(ib.AttrMaxDestReads) && change.MaxDestReads > p.MaxResponderReads:
		return ib.Refuse(syscall.EINVAL, "max_dest_rd_atomic is %d, above the limit of %d on %s",
			change.MaxDestReads, p.MaxResponderReads, c.Device.Name).
			Hint("Take max_qp_rd_atom from ibv_query_device.").WithID(ib.IDOverLimit)
	}
	return nil
}

// apply copies the masked attributes. Like hardware, it keeps only the bits that their fields have.
func (c *Context) apply(a *ib.Attributes, change *QPChange) {
	mask := change.Mask
	a.State = change.State
	a.NotifyDrained = mask&ib.AttrNotifyDrained != 0 && change.NotifyDrained || a.NotifyDrained && a.State == ib.SQD
	setIf(mask&ib.AttrAccess, &a.Access, change.Access)
	setIf(mask&ib.AttrQKey, &a.QKey, change.QKey)
	setIf(mask&ib.AttrAddress, &a.Address, change.Address)
	setIf(mask&ib.AttrPathMTU, &a.PathMTU, change.PathMTU)
	setIf(mask&ib.AttrDestQPN, &a.DestQPN, change.DestQPN&maxQPN)
	setIf(mask&ib.AttrReceivePSN, &a.ReceivePSN, change.ReceivePSN&roce.MaxPSN)
	setIf(mask&ib.AttrSendPSN, &a.SendPSN, change.SendPSN&roce.MaxPSN)
	setIf(mask&ib.AttrTimeout, &a.Timeout, change.Timeout)
	setIf(mask&ib.AttrRetryCount, &a.RetryCount, min(change.RetryCount, maxRetries))
	setIf(mask&ib.AttrRNRRetry, &a.RNRRetry, min(change.RNRRetry, maxRetries))
	setIf(mask&ib.AttrMinRNRTimer, &a.MinRNRTimer, change.MinRNRTimer&maxRNRTimer)
	setIf(mask&ib.AttrMaxReads, &a.MaxReads, c.storedDepth(change.MaxReads))
	setIf(mask&ib.AttrMaxDestReads, &a.MaxDestReads, c.storedDepth(change.MaxDestReads))
}

func setIf[T any](masked ib.AttrMask, field *T, value T) {
	if masked != 0 {
		*field = value
	}
}

// storedDepth rounds a read depth up to a power of two, as devices store it.
func (c *Context) storedDepth(depth uint8) uint8 {
	if depth == 0 && !c.Profile.ZeroReadDepthIsOne {
		return 0
	}
	return 1 << bits.Len8(max(depth, 1)-1)
}
