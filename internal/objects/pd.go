package objects

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/transport"
)

// PD is a protection domain.
type PD struct {
	object
	domain transport.Domain
	users  Counts
}

// AllocPD makes a protection domain.
func (c *Context) AllocPD(driver *device.DriverData) (*PD, error) {
	pd, err := c.newPD()
	if err == nil {
		c.model.Annotate(abi.CmdAllocPD, pd.number(), driver)
	}
	return pd, err
}

func (c *Context) newPD() (*PD, error) {
	place, err := c.client.pds.vacancy(c)
	if err != nil {
		return nil, err
	}
	pd := &PD{object: place, domain: transport.Domain{Owner: c.Owner, Space: c.client.process.Memory()}}
	c.client.pds.put(pd)
	return pd, nil
}

// DeallocPD destroys a protection domain that nothing uses.
func (c *Context) DeallocPD(handle abi.Handle) error {
	pd, err := c.pd(handle)
	if err != nil {
		return err
	}
	if err := pd.users.refuseIfAny("PD"); err != nil {
		return err
	}
	pd.destroy()
	return nil
}

func (pd *PD) destroy() { pd.context.client.pds.remove(pd) }
