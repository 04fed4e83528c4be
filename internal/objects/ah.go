package objects

import (
	"strings"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// AH is an address handle.
type AH struct {
	object
	pd      *PD
	address ib.Address
}

// CreateAH makes an address handle in a protection domain.
func (c *Context) CreateAH(pdHandle abi.Handle, address ib.Address, driver *device.DriverData) (*AH, error) {
	if !c.HasDatagrams() {
		return nil, c.Unsupported("address handles")
	}
	pd, err := c.pd(pdHandle)
	if err != nil {
		return nil, err
	}
	port, err := c.Port(address.Port)
	if err != nil {
		return nil, err
	}
	if _, refusal := port.Resolve(&address); refusal != nil {
		return nil, c.badAddress(refusal)
	}
	place, err := c.client.ahs.vacancy(c)
	if err != nil {
		return nil, err
	}
	ah := &AH{place, pd, address}
	c.client.ahs.put(ah)
	pd.users[KindAH]++
	c.model.Annotate(abi.CmdCreateAH, ah.number(), driver)
	return ah, nil
}

// DestroyAH destroys an address handle.
func (c *Context) DestroyAH(handle abi.Handle) error {
	ah, err := c.client.ahs.get(c, handle)
	if err == nil {
		ah.destroy()
	}
	return err
}

func (ah *AH) destroy() {
	ah.pd.users[KindAH]--
	ah.context.client.ahs.remove(ah)
}

// addressFor looks up the address handle that a work request of a QP names.
func (c *Context) addressFor(qpn roce.QPN, number uint32) (*ib.Address, *ib.Refusal) {
	ah := c.client.ahs.at(abi.Handle(number - 1))
	if ah == nil {
		return nil, ib.Refuse(syscall.EINVAL, "its address handle does not exist").
			Hint("Destroy a handle only after the sends that use it have completed.")
	}
	if qp := c.engine.Lookup(qpn); qp == nil || qp.Domain != &ah.pd.domain {
		return nil, ib.Refuse(syscall.EINVAL, "its address handle belongs to another PD than the QP does")
	}
	return &ah.address, nil
}

// badAddress completes the refusal of an address vector. rdma-core's pingpongs send no GRH unless they are told to.
func (c *Context) badAddress(refusal *ib.Refusal) *ib.Refusal {
	if strings.HasPrefix(c.Owner.Command, "ibv_") && refusal.Remedy == link.AddGRH {
		refusal.Remedy = "Give " + c.Owner.Command + " the option -g 1."
	}
	return refusal.WithID(ib.IDBadAddress)
}
