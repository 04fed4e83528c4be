package objects

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/node"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

// domainKey is the file by which processes find an XRC domain.
type domainKey struct {
	device *device.Device
	file   node.FileID
}

type sharedDomain struct {
	domain transport.XRCDomain
	key    domainKey
	// file keeps the key from being reused; it is nil for a private domain.
	file    node.Descriptor
	handles int
}

// XRCD is a handle of an XRC domain.
type XRCD struct {
	object
	shared *sharedDomain
	users  Counts
}

// XRCDRequest names an XRC domain.
type XRCDRequest struct {
	// File is what the processes of a domain share, or nil for a new, private domain.
	File node.Descriptor
	// Create and Exclusive are O_CREAT and O_EXCL.
	Create, Exclusive bool
}

// OpenXRCD opens an XRC domain.
func (c *Context) OpenXRCD(r XRCDRequest) (*XRCD, error) {
	if c.Profile.Caps&abi.CapXRC == 0 {
		return nil, c.Unsupported("XRC")
	}
	place, err := c.client.xrcds.vacancy(c)
	if err != nil {
		return nil, err
	}
	shared, err := c.findDomain(r)
	if err != nil {
		return nil, err
	}
	shared.handles++
	xrcd := &XRCD{object: place, shared: shared}
	c.client.xrcds.put(xrcd)
	return xrcd, nil
}

func (c *Context) findDomain(r XRCDRequest) (*sharedDomain, error) {
	if r.File == nil {
		return new(sharedDomain), nil
	}
	domains, key := c.client.registry.domains, domainKey{c.Device, r.File.ID()}
	switch shared := domains[key]; {
	case shared != nil && r.Exclusive:
		return nil, ib.Refuse(syscall.EINVAL, "the file has a domain already, and O_EXCL was given").
			Blamed(ib.MaybeProbe)
	case shared != nil:
		return shared, nil
	case !r.Create:
		return nil, ib.Refuse(syscall.EAGAIN, "the file has no domain yet, and O_CREAT was not given").Blamed(ib.Normal)
	}
	file, err := r.File.Duplicate()
	if err != nil {
		return nil, err
	}
	domains[key] = &sharedDomain{key: key, file: file}
	return domains[key], nil
}

// CloseXRCD closes a handle of an XRC domain that nothing uses.
func (c *Context) CloseXRCD(handle abi.Handle) error {
	xrcd, err := c.client.xrcds.get(c, handle)
	if err != nil {
		return err
	}
	if err := xrcd.users.refuseIfAny("XRC domain"); err != nil {
		return err
	}
	xrcd.destroy()
	return nil
}

func (xrcd *XRCD) destroy() {
	client, shared := xrcd.context.client, xrcd.shared
	shared.handles--
	if shared.handles == 0 && shared.file != nil {
		delete(client.registry.domains, shared.key)
		shared.file.Close()
	}
	client.xrcds.remove(xrcd)
}

// OpenQP makes another handle of an XRC target, which any process of the domain may have created.
func (c *Context) OpenQP(xrcdHandle abi.Handle, t ib.QPType, qpn roce.QPN, user uint64) (*QP, error) {
	xrcd, err := c.client.xrcds.get(c, xrcdHandle)
	if err != nil {
		return nil, err
	}
	target := c.client.registry.targets[c.engine.Lookup(qpn)]
	if t != ib.XRCTarget || target == nil || target.transport.XRC != &xrcd.shared.domain {
		return nil, ib.Refuse(syscall.EINVAL, "QP %#x is not an XRC target of this domain", qpn)
	}
	place, err := c.client.qps.vacancy(c)
	if err != nil {
		return nil, err
	}
	return c.addQP(c.newEventSource(place, user), target, xrcd.targetParts()), nil
}

func (xrcd *XRCD) targetParts() qpParts { return qpParts{uses: dependencies{&xrcd.users}} }
