package verbs

import (
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/verbs/internal/channel"
)

// MWType is the type of a memory window.
type MWType uint8

// The window types.
const (
	// MWType1 serves every QP of its PD. It may be bound again at any time, and a bind of no length unbinds it.
	MWType1 MWType = 1
	// MWType2 serves only the QP that bound it, until [OpInvalidate] or a peer's [OpSendInvalidate].
	MWType2 MWType = 2
)

// MW is a memory window: a key to part of a region that work requests grant and revoke.
type MW struct {
	resource
	type2 bool
	key   atomic.Uint32
}

// AllocMW allocates an unbound window. Post an [OpBind] to bind it.
func (pd *PD) AllocMW(t MWType) (*MW, error) {
	d, mw := pd.device, &MW{type2: t == MWType2}
	return create(d, "allocate a memory window", kindMW, mw, func() error {
		made, err := ask[abi.AllocMWResp](d, abi.CmdAllocMW, abi.AllocMW{PDHandle: pd.handle, MWType: uint8(t)},
			channel.DriverData{})
		if err == nil {
			mw.created(made.MWHandle, "MW %#x", made.RKey)
			mw.key.Store(made.RKey)
		}
		return err
	}, &pd.resource)
}

// Key returns the window's key. Posting a bind changes it, so a window whose bind failed should be closed.
func (mw *MW) Key() Key { return Key(mw.key.Load()) }

// Remote returns the range that the window was last bound to, given as in that bind, for a peer.
// If the bind was [ZeroBased], set Addr to 0.
func (mw *MW) Remote(bound SGE) RemoteBuffer {
	return RemoteBuffer{Addr: bound.Addr, Length: uint64(bound.Length), Key: mw.Key()}
}

// turnKey moves the key's low byte, which is all that a bind may change.
func (mw *MW) turnKey(by int8) (before, after Key) {
	for {
		old := mw.key.Load()
		turned := old&^0xff | uint32(uint8(old)+uint8(by))
		if mw.key.CompareAndSwap(old, turned) {
			return Key(old), Key(turned)
		}
	}
}

// Close frees the window, bound or not.
func (mw *MW) Close() error { return closeObject(mw) }

func (mw *MW) destroy() error {
	handleAndPadding := [2]abi.Handle{mw.handle}
	return tell(mw.device, abi.CmdDeallocMW, handleAndPadding)
}
