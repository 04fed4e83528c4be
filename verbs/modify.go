package verbs

import (
	"cmp"
	"fmt"
	"math/bits"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs/internal/channel"
)

// State is the state of a queue pair.
type State uint8

// The states.
const (
	StateReset = State(ib.Reset) // without work or attributes
	StateInit  = State(ib.Init)  // takes receives
	StateRTR   = State(ib.RTR)   // ready to receive
	StateRTS   = State(ib.RTS)   // ready to send
	StateSQD   = State(ib.SQD)   // starts no more sends, and raises [EventSQDrained]
	StateSQE   = State(ib.SQE)   // a UC or UD send has failed
	StateError = State(ib.Error) // all work completes as [StatusFlushed]
)

func (s State) String() string { return ib.QPState(s).String() }

// RetryForever is the value of [QPAttr.RNRRetries] that never gives up.
const RetryForever = 7

// QPAttr is the attributes of a queue pair. Durations are rounded up to what a device can hold.
type QPAttr struct {
	State State

	// The move to INIT sets Access, the remote rights of the peer, or on a UD QP the QKey.
	Access Access
	QKey   QKey
	// PKeyIndex chooses an InfiniBand partition from the port's table, until the QP reaches RTR.
	// rxed's devices have only index 0.
	PKeyIndex uint16

	// The move to RTR sets the attributes from here to RNRWait.
	Address Address
	// MTU is 256, 512, 1024, 2048 or 4096.
	MTU     int
	DestQPN QPN
	RecvPSN PSN
	// MaxDestReads bounds the peer's outstanding reads and atomics.
	MaxDestReads int
	// RNRWait is how long the peer waits after finding no receive posted: 10 µs to 655 ms.
	RNRWait time.Duration

	// The move to RTS sets the rest.
	SendPSN PSN
	// Timeout is the wait for an acknowledgement. 0 waits for ever.
	Timeout time.Duration
	// Retries, up to 7, counts resends after a time-out, and RNRRetries those after the peer had no receive posted.
	Retries, RNRRetries int
	// MaxReads bounds the QP's own outstanding reads and atomics.
	MaxReads int
}

// Query returns the QP's present attributes.
func (qp *QP) Query() (attr QPAttr, err error) {
	err = qp.device.do("query "+qp.name, func() error {
		raw, err := qp.query()
		if err != nil {
			return err
		}
		var gids gidTable
		if raw.Dest.IsGlobal != 0 {
			gids, err = qp.device.gidTable(cmp.Or(int(raw.Dest.PortNum), qp.config.Port))
		}
		attr = attrOf(&raw, gids)
		return err
	}, &qp.resource)
	return attr, err
}

func (qp *QP) query() (abi.QueryQPResp, error) {
	const everything = ib.AttrDestQPN<<1 - 1
	return ask[abi.QueryQPResp](qp.device, abi.CmdQueryQP,
		abi.QueryQP{QPHandle: qp.handle, AttrMask: uint32(everything)}, channel.DriverData{})
}

func attrOf(raw *abi.QueryQPResp, gids gidTable) QPAttr {
	attr := QPAttr{
		State: State(raw.QPState), Access: Access(raw.QPAccessFlags), QKey: QKey(raw.QKey),
		Address: addressOf(&raw.Dest, gids), DestQPN: QPN(raw.DestQPNum), RecvPSN: PSN(raw.RQPSN),
		SendPSN: PSN(raw.SQPSN), MaxDestReads: int(raw.MaxDestRdAtomic), MaxReads: int(raw.MaxRdAtomic),
		RNRWait: rnrWait(raw.MinRNRTimer), Timeout: timeout(raw.Timeout), Retries: int(raw.RetryCnt),
		RNRRetries: int(raw.RNRRetry), PKeyIndex: raw.PKeyIndex,
	}
	if raw.PathMTU != 0 {
		attr.MTU = ib.MTU(raw.PathMTU).Bytes()
	}
	return attr
}

// Modify lets edit change the QP's present attributes, and applies the result.
// The device gets those that changed, and those that the change of state requires.
func (qp *QP) Modify(edit func(*QPAttr)) error {
	current, err := qp.Query()
	if err != nil {
		return err
	}
	wanted := current
	edit(&wanted)
	return qp.modify(current.State, &wanted, changes(&current, &wanted))
}

const settableInInit = ib.AttrAccess | ib.AttrQKey | ib.AttrPKeyIndex

func changes(a, b *QPAttr) (mask ib.AttrMask) {
	for bit, changed := range map[ib.AttrMask]bool{
		ib.AttrAccess: a.Access != b.Access, ib.AttrQKey: a.QKey != b.QKey, ib.AttrAddress: a.Address != b.Address,
		ib.AttrPathMTU: a.MTU != b.MTU, ib.AttrDestQPN: a.DestQPN != b.DestQPN,
		ib.AttrReceivePSN: a.RecvPSN != b.RecvPSN, ib.AttrMaxDestReads: a.MaxDestReads != b.MaxDestReads,
		ib.AttrMinRNRTimer: a.RNRWait != b.RNRWait, ib.AttrSendPSN: a.SendPSN != b.SendPSN,
		ib.AttrTimeout: a.Timeout != b.Timeout, ib.AttrRetryCount: a.Retries != b.Retries,
		ib.AttrRNRRetry: a.RNRRetries != b.RNRRetries, ib.AttrMaxReads: a.MaxReads != b.MaxReads,
		ib.AttrPKeyIndex: a.PKeyIndex != b.PKeyIndex,
	} {
		if changed {
			mask |= bit
		}
	}
	return mask
}

// required returns the attributes that must come with a change of state.
func required(t QPType, from, to State) ib.AttrMask {
	const (
		port      = ib.AttrPKeyIndex | ib.AttrPort
		path      = ib.AttrAddress | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrReceivePSN
		responder = path | ib.AttrMaxDestReads | ib.AttrMinRNRTimer
		requester = ib.AttrSendPSN | ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads
	)
	steps := [...][StateRTS]ib.AttrMask{
		RC:        {port | ib.AttrAccess, responder, requester},
		UC:        {port | ib.AttrAccess, path, ib.AttrSendPSN},
		UD:        {port | ib.AttrQKey, 0, ib.AttrSendPSN},
		XRCSend:   {port | ib.AttrAccess, path, requester},
		XRCRecv:   {port | ib.AttrAccess, responder, ib.AttrSendPSN | ib.AttrTimeout},
		RawPacket: {ib.AttrPort},
	}
	switch {
	case to == from:
		return 0
	case to == from+1 && to <= StateRTS:
		return ib.AttrState | steps[t][from]
	case to == StateSQD && from == StateRTS:
		return ib.AttrState | ib.AttrNotifyDrained
	}
	return ib.AttrState
}

func (qp *QP) modify(from State, attr *QPAttr, mask ib.AttrMask) error {
	d, op := qp.device, "modify "+qp.name
	if attr.State != from {
		op = fmt.Sprintf("%s to %s", op, attr.State)
	}
	return d.do(op, func() error {
		request, err := qp.modifyRequest(attr, mask|required(qp.config.Type, from, attr.State))
		if err != nil || request.AttrMask == 0 {
			return err
		}
		defer qp.lock()()
		if err := tell(d, abi.CmdModifyQP, request); err != nil || attr.State == from {
			return err
		}
		qp.state.Store(uint32(attr.State))
		if qp.rings == nil {
			return nil
		}
		qp.rings.Moved(ib.QPState(attr.State))
		if from == StateSQD && attr.State == StateRTS {
			return d.file.Ring(qp.handle) // the kernel does not look for the work that it held back
		}
		return nil
	}, &qp.resource)
}

func (qp *QP) modifyRequest(attr *QPAttr, mask ib.AttrMask) (abi.ModifyQP, error) {
	// Leaving out what was never set lets the device name it as missing.
	if attr.MTU == 0 {
		mask &^= ib.AttrPathMTU
	}
	if attr.Address == (Address{}) {
		mask &^= ib.AttrAddress
	}
	request := abi.ModifyQP{
		QPHandle: qp.handle, AttrMask: uint32(mask), QPState: uint8(attr.State), PortNum: uint8(qp.config.Port),
		EnSQDAsyncNotify: 1, QPAccessFlags: uint32(attr.Access), QKey: uint32(attr.QKey),
		PathMTU: uint8(bits.Len(uint(attr.MTU) >> 8)), DestQPNum: uint32(attr.DestQPN),
		RQPSN: uint32(attr.RecvPSN), SQPSN: uint32(attr.SendPSN), MaxDestRdAtomic: uint8(attr.MaxDestReads),
		MaxRdAtomic: uint8(attr.MaxReads), MinRNRTimer: timerCode(attr.RNRWait, rnrWait),
		RetryCnt: uint8(attr.Retries), RNRRetry: uint8(attr.RNRRetries), PKeyIndex: attr.PKeyIndex,
	}
	if attr.Timeout > 0 {
		request.Timeout = timerCode(attr.Timeout, timeout)
	}
	if mask&ib.AttrPathMTU != 0 && (attr.MTU < 256 || attr.MTU > 4096 || bits.OnesCount(uint(attr.MTU)) != 1) {
		return request, invalid("MTU is %d, not one of 256, 512, 1024, 2048 and 4096", attr.MTU)
	}
	for _, count := range []struct {
		name        string
		value, most int
	}{
		{"Retries", attr.Retries, 7}, {"RNRRetries", attr.RNRRetries, RetryForever},
		{"MaxReads", attr.MaxReads, qp.device.maxInitiatorReads},
		{"MaxDestReads", attr.MaxDestReads, qp.device.info.MaxReads},
	} {
		if err := checkSize(count.name, count.value, 0, count.most); err != nil {
			return request, err
		}
	}
	if mask&ib.AttrAddress == 0 {
		return request, nil
	}
	if port := attr.Address.Port; port != 0 && port != qp.config.Port {
		return request, invalid("the address is on port %d, and the QP on port %d", port, qp.config.Port)
	}
	gids, err := qp.device.gidTable(qp.config.Port)
	if err != nil {
		return request, err
	}
	address, err := attr.Address.resolve(gids)
	request.Dest = qpDest(address)
	return request, err
}

const timerCodes = 32

func timeout(code uint8) time.Duration {
	if code == 0 {
		return 0
	}
	return 4096 * time.Nanosecond << code
}

// rnrWait doubles with every second code. Code 0 stands for the longest.
func rnrWait(code uint8) time.Duration {
	const unit = 10 * time.Microsecond
	switch code {
	case 0:
		code = timerCodes
	case 1:
		return unit
	}
	return unit * time.Duration(2+code%2) << (code/2 - 1)
}

// timerCode returns the code of the shortest duration that is at least d, or else of the longest.
func timerCode(d time.Duration, duration func(uint8) time.Duration) uint8 {
	for code := uint8(1); code < timerCodes; code++ {
		if duration(code) >= d {
			return code
		}
	}
	if duration(0) > 0 {
		return 0
	}
	return timerCodes - 1
}
