package uverbs

import (
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

// domainKey is the file by which processes find an XRC domain.
type domainKey struct {
	device       *device.Device
	major, minor uint32
	inode        uint64
}

type sharedDomain struct {
	transport.XRCDomain
	key domainKey
	// file keeps the inode number from being reused; it is -1 for a private domain.
	file    int
	handles int
}

// xrcDomain is a handle of an XRC domain.
type xrcDomain struct {
	object
	shared *sharedDomain
	users  users
}

func (c *Context) openXRCD(x *exchange, in *abi.OpenXRCD, out *abi.HandleOnly) error {
	if c.profile.Caps&abi.CapXRC == 0 {
		return c.unsupported("XRC")
	}
	place, err := c.client.xrcds.vacancy(c)
	if err != nil {
		return err
	}
	shared := &sharedDomain{file: -1}
	if in.FD != -1 {
		fd, err := x.call.FD(in.FD)
		if err != nil {
			return err
		}
		if shared, err = c.domainOfFile(fd, in.OFlags); err != nil {
			return err
		}
	}
	shared.handles++
	c.client.xrcds.put(&xrcDomain{place, shared, users{}})
	out.Handle = place.handle
	return nil
}

func (c *Context) domainOfFile(fd int, flags uint32) (*sharedDomain, error) {
	var stat unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat); err != nil {
		return nil, err
	}
	key := domainKey{c.Device, stat.Dev_major, stat.Dev_minor, stat.Ino}
	switch shared := c.host.domains[key]; {
	case shared != nil && flags&unix.O_EXCL != 0:
		return nil, ib.Refuse(syscall.EINVAL, "the file has a domain already, and O_EXCL was given").Blamed(ib.MaybeProbe)
	case shared != nil:
		return shared, nil
	case flags&unix.O_CREAT == 0:
		return nil, ib.Refuse(syscall.EAGAIN, "the file has no domain yet, and O_CREAT was not given").Blamed(ib.Normal)
	}
	file, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	c.host.domains[key] = &sharedDomain{key: key, file: file}
	return c.host.domains[key], nil
}

func (c *Context) closeXRCD(_ *exchange, in *abi.HandleOnly, _ *none) error {
	domain, err := c.client.xrcds.get(c, in.Handle)
	if err != nil {
		return err
	}
	if err := domain.users.refuseIfAny("XRC domain"); err != nil {
		return err
	}
	domain.destroy()
	return nil
}

func (d *xrcDomain) destroy() {
	if d.shared.handles--; d.shared.handles == 0 && d.shared.file >= 0 {
		delete(d.context.host.domains, d.shared.key)
		_ = unix.Close(d.shared.file)
	}
	d.context.client.xrcds.remove(d)
}

func (c *Context) openQP(_ *exchange, in *abi.OpenQP, out *abi.CreateQPResp) error {
	domain, err := c.client.xrcds.get(c, in.PDHandle)
	if err != nil {
		return err
	}
	target := c.host.targets[c.host.engine.Lookup(roce.QPN(in.QPN))]
	if ib.QPType(in.QPType) != ib.XRCTarget || target == nil || target.XRC != &domain.shared.XRCDomain {
		return ib.Refuse(syscall.EINVAL, "QP %#x is not an XRC target of this domain", in.QPN)
	}
	qp, err := c.newHandle(in.UserHandle)
	if err == nil {
		qp.uses = []users{domain.users}
		c.addHandle(qp, target, out)
	}
	return err
}
