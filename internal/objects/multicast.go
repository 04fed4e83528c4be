package objects

import (
	"net/netip"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/transport"
)

// MaxGroups is how many multicast groups one QP may be attached to.
const MaxGroups = 1024

// AttachMulticast makes a UD QP receive a group's datagrams.
// A raw packet QP receives the frames for the MAC address that ends the GID.
func (c *Context) AttachMulticast(handle abi.Handle, group netip.Addr, lid uint16) error {
	if qp, err := c.QP(handle); err == nil && qp.transport.Type == ib.RawPacket {
		return qp.attachMAC(group)
	}
	qp, err := c.groupMember(handle, group)
	if err != nil {
		return err
	}
	if qp.Groups() >= MaxGroups {
		return errTooManyGroups()
	}
	if err := qp.Attach(group); err != nil {
		return err
	}
	c.noteGroup(qp.QPN, lid, qp.Members(group))
	return nil
}

func errTooManyGroups() error {
	return ib.Refuse(syscall.ENOMEM, "a QP may be attached to %d groups", MaxGroups)
}

// DetachMulticast undoes AttachMulticast.
func (c *Context) DetachMulticast(handle abi.Handle, group netip.Addr) error {
	if qp, err := c.QP(handle); err == nil && qp.transport.Type == ib.RawPacket {
		return qp.detachMAC(group)
	}
	qp, err := c.groupMember(handle, group)
	if err != nil {
		return err
	}
	if !qp.Detach(group) {
		return ib.Refuse(syscall.EINVAL, "QP %#x is not attached to %v", qp.QPN, group)
	}
	return nil
}

func (c *Context) groupMember(handle abi.Handle, group netip.Addr) (*transport.QP, error) {
	qp, err := c.client.qps.get(c, handle)
	switch {
	case !c.HasDatagrams():
		return nil, c.Unsupported("multicast")
	case err != nil:
		return nil, err
	case qp.transport.Type != ib.UD:
		return nil, ib.Refuse(syscall.EINVAL, "QP %#x is %v, and only UD has multicast", qp.Number(), qp.transport.Type)
	case !group.IsMulticast():
		return nil, ib.Refuse(syscall.EINVAL, "%v is not a multicast GID", group)
	}
	return qp.transport, nil
}
