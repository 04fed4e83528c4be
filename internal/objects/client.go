package objects

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/doorbell"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/node"
)

// maxContexts bounds the open devices of one process.
const maxContexts = 256

// Client is the objects of one process. Handles are unique within it, so that its bell can name QPs.
type Client struct {
	registry  *Registry
	process   *node.Process
	doorbells *doorbell.Process
	contexts  []*Context
	hasOpened bool
	channels  map[node.FileID]node.EventQueue
	// lastSource numbers the objects that raise events.
	lastSource node.Source

	pds   table[*PD]
	cqs   table[*CQ]
	qps   table[*QP]
	srqs  table[*SRQ]
	mrs   table[*MR]
	mws   table[*MW]
	ahs   table[*AH]
	xrcds table[*XRCD]
	flows table[*Flow]

	full fullQueue

	// pinned is the bytes that a real device would have locked.
	pinned uint64
	pins   pins
}

// NewClient returns the objects of a process, which last until it exits.
func (r *Registry) NewClient(p *node.Process, doorbells *doorbell.Process) *Client {
	c := &Client{registry: r, process: p, doorbells: doorbells, channels: map[node.FileID]node.EventQueue{}}
	c.pds.kind, c.cqs.kind, c.qps.kind, c.srqs.kind = KindPD, KindCQ, KindQP, KindSRQ
	c.mrs.kind, c.mws.kind, c.ahs.kind, c.xrcds.kind = KindMR, KindMW, KindAH, KindXRCD
	c.flows.kind = KindFlow
	p.OnExit(func() {
		for _, channel := range c.channels {
			channel.Close()
		}
		r.config.Engine.Forget(p.Owner)
	})
	return c
}

// Open opens a device. The context takes no other request before [Context.Start].
func (c *Client) Open(d *device.Device) (*Context, node.Descriptor, error) {
	owner := c.process.Owner
	if !d.VisibleTo(owner) {
		return nil, nil, ib.Refuse(syscall.ENOENT, "%s is hidden from this run by --only", d.Name)
	}
	if len(c.contexts) >= maxContexts {
		return nil, nil, ib.Refuse(syscall.ENOMEM, "a process may have %d contexts", maxContexts)
	}
	file, descriptor, err := c.process.NewDeviceFile(d.Name)
	if err != nil {
		return nil, nil, err
	}
	c.registry.opened++
	context := &Context{
		Owner: owner, Device: d, Profile: d.Model.Profile(), Serial: c.registry.opened,
		client: c, engine: c.registry.config.Engine, file: file,
	}
	if !c.hasOpened && owner.Run != nil {
		owner.Run.Openers++
	}
	if owner.Run != nil {
		owner.Run.TrafficOn(d.FullName()) // so that the run's report has the device even if it is deleted
	}
	c.hasOpened = true
	c.contexts = append(c.contexts, context)
	c.registry.contexts = append(c.registry.contexts, context)
	return context, descriptor, nil
}

// Serve carries out the work that the process has posted. It comes before each
// command: programs post and then at once resize or destroy, and on a real device the post comes first.
func (c *Client) Serve() {
	c.doorbells.Collect()
	c.registry.config.Engine.Serve(c.process.Owner)
}

// LastFailure says why a QP last failed.
func (c *Client) LastFailure(handle abi.Handle) string {
	if qp := c.qps.at(handle); qp != nil {
		return qp.transport.LastError().Text
	}
	return ""
}
