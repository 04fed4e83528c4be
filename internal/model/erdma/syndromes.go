package erdma

import (
	"math"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/erdmaring"
)

var (
	sendOpcodes = [math.MaxUint8 + 1]erdmaring.Opcode{
		ib.Write: erdmaring.OpWrite, ib.WriteImmediate: erdmaring.OpWriteImmediate, ib.Read: erdmaring.OpRead,
		ib.Send: erdmaring.OpSend, ib.SendImmediate: erdmaring.OpSendImmediate,
		ib.SendInvalidate: erdmaring.OpSendInvalidate,
		ib.CompareSwap:    erdmaring.OpCompareSwap, ib.FetchAdd: erdmaring.OpFetchAdd,
	}
	receiveOpcodes = [math.MaxUint8 + 1]erdmaring.Opcode{
		ib.Send: erdmaring.OpReceived, ib.SendImmediate: erdmaring.OpReceivedImmediate,
		ib.SendInvalidate: erdmaring.OpReceivedInvalidate, ib.WriteImmediate: erdmaring.OpReceivedWriteImmediate,
	}
)

func opcodeOf(c *ib.Completion) erdmaring.Opcode {
	switch {
	case !c.Receive:
		return sendOpcodes[c.Opcode]
	case c.Status != ib.Success:
		return erdmaring.OpReceived
	}
	return receiveOpcodes[c.Opcode]
}

// syndromeOf picks the nearest syndrome, since the hardware has none for several statuses.
func syndromeOf(c *ib.Completion) erdmaring.Syndrome {
	switch c.Status {
	case ib.Success:
		return erdmaring.Success
	case ib.Flushed:
		return erdmaring.Flushed
	case ib.RetryExceeded, ib.RNRRetryExceeded:
		return erdmaring.RetryExceeded
	case ib.RemoteAccessError:
		return erdmaring.ReceiveKey // a NAK does not say which check failed
	case ib.LocalProtectionError, ib.LocalAccessError:
		return violated(c)
	case ib.LocalLengthError:
		return onSide(c, erdmaring.SendFormat, erdmaring.ReceiveBounds)
	case ib.LocalQPError:
		if c.Violation == ib.NoReadsAllowed {
			return erdmaring.NoReadsAllowed
		}
		return onSide(c, erdmaring.SendFormat, erdmaring.ReceiveFormat)
	}
	return erdmaring.GeneralError
}

func violated(c *ib.Completion) erdmaring.Syndrome {
	switch c.Violation {
	case ib.BadKey:
		return onSide(c, erdmaring.SendKey, erdmaring.ReceiveKey)
	case ib.BadRights:
		return onSide(c, erdmaring.SendRights, erdmaring.ReceiveRights)
	case ib.BadDomain:
		return onSide(c, erdmaring.SendDomain, erdmaring.ReceiveDomain)
	case ib.BadWrap:
		return onSide(c, erdmaring.SendWrap, erdmaring.ReceiveWrap)
	}
	return onSide(c, erdmaring.SendBounds, erdmaring.ReceiveBounds)
}

func onSide(c *ib.Completion, send, receive erdmaring.Syndrome) erdmaring.Syndrome {
	if c.Receive {
		return receive
	}
	return send
}
