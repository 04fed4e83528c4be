package verbs

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/verbs/internal/channel"
)

// PD is a protection domain. A QP reaches only the memory of its own domain.
type PD struct {
	resource
	number uint32
}

// AllocPD allocates a protection domain.
func (d *Device) AllocPD() (*PD, error) {
	pd := new(PD)
	return create(d, "allocate a PD", kindPD, pd, func() (err error) {
		pd.number, err = pd.createNumbered("PD %d", func(driver channel.DriverData) (abi.HandleOnly, error) {
			return ask[abi.HandleOnly](d, abi.CmdAllocPD, abi.ResponseOnly{}, driver)
		})
		return err
	})
}

// createNumbered returns the number with which every driver that says anything describes a new PD or AH.
func (r *resource) createNumbered(format string, run func(channel.DriverData) (abi.HandleOnly, error)) (uint32, error) {
	var numberAndPadding [2]uint32
	made, err := run(channel.DriverData{Response: abi.Bytes(&numberAndPadding)})
	if err == nil {
		r.created(made.Handle, format, uint32(made.Handle))
	}
	return numberAndPadding[0], err
}

// Device returns the device that the domain belongs to.
func (pd *PD) Device() *Device { return pd.device }

// Close frees the domain.
func (pd *PD) Close() error { return closeObject(pd) }

func (pd *PD) destroy() error { return pd.destroyBy(abi.CmdDeallocPD) }
