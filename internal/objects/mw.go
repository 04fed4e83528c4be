package objects

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/transport"
)

// MW is a memory window.
type MW struct{ region }

// AllocMW makes an unbound window of type 1 or 2.
func (c *Context) AllocMW(pdHandle abi.Handle, windowType uint8) (*MW, error) {
	if c.Profile.Caps&abi.CapWindows == 0 {
		return nil, c.Unsupported("memory windows")
	}
	pd, err := c.pd(pdHandle)
	if err != nil {
		return nil, err
	}
	if windowType != 1 && windowType != 2 {
		return nil, ib.Refuse(syscall.EINVAL, "a window is of type 1 or 2, not %d", windowType)
	}
	place, err := c.client.mws.vacancy(c)
	if err != nil {
		return nil, err
	}
	window, err := c.engine.NewRegion(transport.Extent{Domain: &pd.domain}, windowType)
	if err != nil {
		return nil, err
	}
	mw := &MW{region{place, window, pd}}
	c.client.mws.put(mw)
	pd.users[KindMW]++
	return mw, nil
}

// DeallocMW destroys a window, bound or not.
func (c *Context) DeallocMW(handle abi.Handle) error {
	mw, err := c.client.mws.get(c, handle)
	if err == nil {
		mw.destroy()
	}
	return err
}

func (mw *MW) destroy() {
	c := mw.context
	c.engine.CloseRegion(mw.transport)
	mw.pd.users[KindMW]--
	c.client.mws.remove(mw)
}
