package core

import (
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/cm"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/doorbell"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/node"
	"github.com/rxed-project/rxed/internal/objects"
	"github.com/rxed-project/rxed/internal/uverbs"
)

// Identity says who a client is.
type Identity struct {
	PID, UID int
	Command  string
	// Token names the client's run. An unknown one means none.
	Token string
	// Host is that of a cluster whose network namespace the client is in, if any.
	Host      string
	Namespace ib.Namespace
}

// Client is a process that uses the devices. Its host calls these methods for what the process does.
type Client struct {
	core      *Core
	process   *node.Process
	doorbells *doorbell.Process
	objects   *objects.Client
}

// Connect admits a process, which lasts until [Client.Exit].
func (c *Core) Connect(identity Identity, system node.System) *Client {
	owner := &ib.Owner{
		PID: identity.PID, UID: identity.UID, Command: identity.Command, Run: c.runs[identity.Token].identity(),
		Host: identity.Host,
	}
	client := &Client{core: c, process: c.nodes.NewProcess(owner, system), doorbells: c.doorbells.Attach(system.Bell())}
	client.objects = c.objects.NewClient(client.process, client.doorbells)
	client.doorbells.AllowArmBits(c.allowsArmBits())
	c.clients = append(c.clients, client)
	client.checkNamespace(identity.Namespace)
	return client
}

// Owner is how findings and objects name the client.
func (c *Client) Owner() *ib.Owner { return c.process.Owner }

// Clients returns the clients, oldest first.
func (c *Core) Clients() []*Client { return slices.Clone(c.clients) }

// Objects returns the client's verbs objects.
func (c *Client) Objects() *objects.Client { return c.objects }

// IDs returns the client's rdma_cm ids.
func (c *Client) IDs() cm.IDTable { return c.core.cm.Table(c.Owner()) }

// Devices describes the devices that the client can see.
func (c *Client) Devices() []proto.Device {
	listed := []proto.Device{}
	for _, d := range c.core.devices {
		if !d.VisibleTo(c.Owner()) {
			continue
		}
		entry := proto.Device{Name: d.Name, Model: d.Kind.Name, RNIC: d.Model.Profile().RNIC}
		for _, port := range d.Ports {
			var described proto.Port
			for _, gid := range port.GIDs() {
				described.GIDs = append(described.GIDs, proto.GID{Addr: gid.Addr, RoCEv1: gid.Type == link.RoCEv1})
			}
			entry.Ports = append(entry.Ports, described)
		}
		for _, gid := range entry.Ports[0].GIDs {
			var text []byte
			if !gid.RoCEv1 {
				text, _ = gid.Addr.MarshalText()
			}
			entry.GIDs = append(entry.GIDs, string(text))
		}
		listed = append(listed, entry)
	}
	return listed
}

// Open opens a device by name, or [proto.NodeCM]. Later calls name the file by the inode of the descriptor.
func (c *Client) Open(name string) (node.Descriptor, error) {
	if name == proto.NodeCM {
		return c.process.Open(func() (node.File, node.Descriptor, error) { return c.core.cm.Open(c.process) })
	}
	_, descriptor, err := c.openDevice(name)
	return descriptor, err
}

func (c *Client) openDevice(name string) (context *objects.Context, descriptor node.Descriptor, err error) {
	d := c.core.deviceNamed(ib.DeviceName{Host: c.Owner().Host, Name: name})
	if d == nil {
		return nil, nil, ib.Refuse(syscall.ENOENT, "the daemon has no device %q", name)
	}
	descriptor, err = c.process.Open(func() (_ node.File, opened node.Descriptor, err error) {
		context, opened, err = c.objects.Open(d)
		return uverbs.NewFile(context, c.process.Memory()), opened, err
	})
	return context, descriptor, err
}

// Inherit opens and starts a context in place of one that the process has from its parent.
// It returns the descriptors of the device and of its asynchronous events.
func (c *Client) Inherit(name string, handles proto.HandleCounts) (file, events node.Descriptor, err error) {
	context, file, err := c.openDevice(name)
	if err != nil {
		return nil, nil, err
	}
	if events, err = context.Start(&device.DriverData{}); err != nil {
		c.process.Close(file.ID().Inode)
		file.Close()
		return nil, nil, c.process.Refuse(name, err)
	}
	context.Inherit(handles)
	return file, events, nil
}

// HandleCounts is [objects.Client.HandleCounts].
func (c *Client) HandleCounts() proto.HandleCounts { return c.objects.HandleCounts() }

// Write serves a write() or an ioctl on a file, after the work that the client has posted. See [node.Process.Write].
func (c *Client) Write(file node.Inode, call *node.Call) error {
	c.objects.Serve()
	return c.process.Write(file, call)
}

// Close closes a file, whatever descriptors of it are left.
func (c *Client) Close(file node.Inode) { c.process.Close(file) }

// CloseIfAbandoned closes a file if no descriptor and no mapping of it is left.
func (c *Client) CloseIfAbandoned(file node.Inode) { c.process.CloseIfAbandoned(file) }

// Wake says that the client has rung its bell while the core was parked.
func (c *Client) Wake() { c.doorbells.Wake() }

// Posting is [objects.Client.Posting].
func (c *Client) Posting(qp abi.Handle) { c.objects.Posting(qp) }

// Posted serves a post on a QP.
func (c *Client) Posted(qp abi.Handle) { c.objects.Posted(qp) }

// RefusedPost explains a post on a QP or an SRQ that the provider refused.
func (c *Client) RefusedPost(queue abi.Handle, post proto.RefusedPost) {
	c.objects.Refused(queue, post)
}

// LastFailure says why a QP last failed.
func (c *Client) LastFailure(qp abi.Handle) string { return c.objects.LastFailure(qp) }

// RefusedQP explains a QP that the provider refused without asking. It adds
// nothing to a refusal that is being held back, which is most likely the same one.
func (c *Client) RefusedQP(file node.Inode, asked ib.Capacities) error {
	device, ok := c.process.File(file).(*uverbs.File)
	if !ok || c.process.Probing() {
		return nil
	}
	if err := device.CheckCapacities(asked); err != nil {
		return c.process.Refuse(device.Device(), ib.RefusalOf(err).About("ibv_create_qp"))
	}
	return nil
}

// SyncClock is [objects.Context.SyncClock], if the file is a device.
func (c *Client) SyncClock(file node.Inode) {
	if device, ok := c.process.File(file).(*uverbs.File); ok {
		device.SyncClock()
	}
}

// Announcing is [objects.Context.Announcing], if the file is a device.
func (c *Client) Announcing(file node.Inode) {
	if device, ok := c.process.File(file).(*uverbs.File); ok {
		device.Announcing()
	}
}

// LastPin is [objects.Client.LastPin].
func (c *Client) LastPin() uint64 { return c.objects.LastPin() }

// PagesLost is [objects.Client.PagesLost].
func (c *Client) PagesLost(how ib.PageLoss, start, length, lastPin uint64) {
	c.objects.PagesLost(how, start, length, lastPin)
}

// ForkedWithForkSupport is [objects.Client.ForkedWithForkSupport].
func (c *Client) ForkedWithForkSupport() { c.objects.ForkedWithForkSupport() }

// Refuse reports a failure that the host has found for the client, and returns it as a refusal.
func (c *Client) Refuse(err error) error { return c.process.Refuse("", err) }

// Note tells the client's run of something that the host has found, and that is no mistake.
func (c *Client) Note(reason ib.Reason) {
	c.core.report(ib.Finding{Severity: ib.SeverityNote, Owner: c.Owner(), Reason: reason})
}

// Exit destroys all that the client has made.
func (c *Client) Exit() {
	c.process.Exit()
	c.doorbells.Close()
	c.core.clients = slices.DeleteFunc(c.core.clients, func(other *Client) bool { return other == c })
}
