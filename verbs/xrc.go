package verbs

import (
	"fmt"
	"os"
	"slices"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/verbs/internal/channel"
)

// XRCD is an XRC domain. Each of its target QPs delivers to any of its SRQs, in any process.
type XRCD struct{ resource }

// OpenXRCD opens the domain that all who pass the same file share. flag may hold
// [os.O_CREATE] and [os.O_EXCL]. A nil file gives a new, private domain.
func (d *Device) OpenXRCD(file *os.File, flag int) (*XRCD, error) {
	xrcd := new(XRCD)
	return create(d, "open an XRC domain", kindXRCD, xrcd, func() error {
		if !slices.Contains(d.info.QPTypes, XRCRecv) {
			return d.lacks("XRC")
		}
		request := abi.OpenXRCD{FD: -1, OFlags: abi.OpenCreate}
		if file != nil {
			number, done, err := d.file.Pass(file)
			if err != nil {
				return err
			}
			defer done()
			request = abi.OpenXRCD{FD: number, OFlags: linuxOpenFlags(flag)}
		}
		made, err := ask[abi.HandleOnly](d, abi.CmdOpenXRCD, request, channel.DriverData{})
		if err == nil {
			xrcd.created(made.Handle, "XRCD %d", uint32(made.Handle))
		}
		return err
	})
}

func linuxOpenFlags(flag int) (flags uint32) {
	if flag&os.O_CREATE != 0 {
		flags |= abi.OpenCreate
	}
	if flag&os.O_EXCL != 0 {
		flags |= abi.OpenExclusive
	}
	return flags
}

// CreateQP creates a target on port 1, which has no queues. Connect it to an [XRCSend] QP.
func (xrcd *XRCD) CreateQP() (*QP, error) {
	return started(xrcd.target("create an XRC target QP", func(qp *QP) error {
		_, err := qp.createIn(abi.QPInit{PDHandle: xrcd.handle}, channel.DriverData{})
		return err
	}))
}

// OpenQP opens a target of this domain that any process created. It lives until all have closed it.
func (xrcd *XRCD) OpenQP(number QPN) (*QP, error) {
	return xrcd.target(fmt.Sprintf("open QP %#x", number), func(qp *QP) error {
		request := abi.OpenQP{
			UserHandle: qp.id, PDHandle: xrcd.handle, QPN: uint32(number), QPType: uint8(qpTypes[XRCRecv]),
		}
		made, err := ask[abi.CreateQPResp](xrcd.device, abi.CmdOpenQP, request, channel.DriverData{})
		if err == nil {
			qp.numbered(made)
		}
		return err
	})
}

func (xrcd *XRCD) target(op string, build func(*QP) error) (*QP, error) {
	qp := &QP{config: QPConfig{Type: XRCRecv}}
	return create(xrcd.device, op, kindQP, qp, func() error {
		if err := qp.locate(); err != nil {
			return err
		}
		return build(qp)
	}, &xrcd.resource)
}

// Close closes this handle of the domain.
func (xrcd *XRCD) Close() error { return closeObject(xrcd) }

func (xrcd *XRCD) destroy() error { return xrcd.destroyBy(abi.CmdCloseXRCD) }
