package uverbs

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/host/linux/procmem"
	"github.com/rxed-project/rxed/internal/host/linux/server"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

// completionVectors is how many the devices report; all behave alike.
const completionVectors = 8

// Context is one open of a device.
type Context struct {
	Owner  *ib.Owner
	Device *device.Device

	host    *Host
	client  *client
	profile *device.Profile
	arena   *procmem.Arena
	counts  map[string]int
	// model and events are nil until the get-context command.
	model  device.Context
	events *server.Pipe
	// failure is why the device has failed under the context, if it has.
	failure *ib.Reason

	poller      device.Poller
	polled, hot bool
	// announces says that the client rings its bell after a doorbell, so the timer can stay slow.
	announces bool
}

// file is a Context as the server sees it.
type file struct{ *Context }

func (f file) Device() string { return f.Context.Device.Name }

// Abandoned tries the lock that the client's description holds until its last close and unmap.
func (f file) Abandoned() bool { return unix.Flock(f.arena.FD(), unix.LOCK_EX|unix.LOCK_NB) == nil }

func (h *Host) open(p *server.Process, d *device.Device) (server.File, int, error) {
	client := h.clientOf(p)
	if !d.VisibleTo(p.Owner) {
		return nil, -1, ib.Refuse(syscall.ENOENT, "%s is hidden from this run by --only", d.Name)
	}
	if len(client.contexts) >= maxContexts {
		return nil, -1, ib.Refuse(syscall.ENOMEM, "a process may have %d contexts", maxContexts)
	}
	arena, err := procmem.NewArena("rxed-"+d.Name, &p.Quota)
	if err != nil {
		return nil, -1, err
	}
	fd, err := describeAgain(arena.FD())
	if err != nil {
		arena.Close()
		return nil, -1, fmt.Errorf("open %s: %w", d.Name, err)
	}
	c := &Context{Owner: p.Owner, Device: d, host: h, client: client, profile: d.Model.Profile(), arena: arena, counts: map[string]int{}}
	h.contexts, client.contexts = append(h.contexts, c), append(client.contexts, c)
	return file{c}, fd, nil
}

// describeAgain opens a memfd for the client: locked, and at an offset where a real write() fails.
func describeAgain(memfd int) (int, error) {
	fd, err := unix.Open("/proc/self/fd/"+strconv.Itoa(memfd), unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if _, err = unix.Seek(fd, math.MaxInt64, io.SeekStart); err == nil {
		err = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
	}
	if err != nil {
		_ = unix.Close(fd)
	}
	return fd, err
}

func (c *Context) getContext(x *exchange, _ *abi.ResponseOnly, out *abi.GetContextResp) error {
	if c.model != nil {
		return ib.Refuse(syscall.EINVAL, "the descriptor has a context already")
	}
	events, fd, err := c.client.NewPipe(abi.Size[abi.AsyncEvent](), nil)
	if err != nil {
		return err
	}
	model, err := c.Device.Model.Open(device.Env{
		Memory: c.client.Memory, File: c.arena, Clock: c.host.clock, Address: c.lookUpAddress, Report: c.tell,
	}, &x.driver)
	if err != nil {
		events.Close()
		_ = unix.Close(fd)
		return err
	}
	c.model, c.events = model, events
	c.poller, _ = model.(device.Poller)
	out.NumCompVectors = completionVectors
	x.call.GiveFD(fd, 0)
	return nil
}

func (c *Context) tell(severity ib.Severity, qpn roce.QPN, reason ib.Reason) {
	c.host.report(ib.Finding{Severity: c.Owner.Severity(severity), Owner: c.Owner, Device: c.Device.Name, QPN: qpn, Reason: reason})
}

// Objects returns how many objects of each kind the context has: PD, MR, MW, CQ, QP, SRQ, AH and XRCD.
func (c *Context) Objects() map[string]int {
	counts := maps.Clone(c.counts)
	maps.DeleteFunc(counts, func(_ string, n int) bool { return n == 0 })
	return counts
}

// QPStatus is a queue pair with what its rings hold.
type QPStatus struct {
	*transport.QP
	// WaitingSends and WaitingReceives are posted and not yet taken.
	WaitingSends, WaitingReceives uint32
}

// QPs returns the context's queue pairs.
func (c *Context) QPs() []QPStatus {
	var all []QPStatus
	for qp := range c.client.qps.all(c) {
		status := QPStatus{QP: qp.QP}
		if qp.rings != nil && qp.State() != ib.Reset {
			status.WaitingSends, status.WaitingReceives = qp.rings.Waiting()
		}
		all = append(all, status)
	}
	return all
}

// Fail flushes the context's queues and raises the fatal event. Afterwards it can only be queried and taken down.
func (c *Context) Fail(reason ib.Reason) {
	if c.failure != nil {
		return
	}
	c.failure = &reason
	for qp := range c.client.qps.all(c) {
		qp.Abort(reason)
	}
	c.host.engine.Quiesce(c.Owner)
	c.raise(0, ib.EventDeviceFatal)
}

// Close implements [server.File].
func (f file) Close() {
	c, client := f.Context, f.client
	if left := c.Objects(); len(left) > 0 && c.Owner.Strict() {
		c.tell(ib.SeverityNote, 0, ib.Because("left at exit: %s", listCounts(left)))
	}
	// Nobody is left to read events, so none need be withdrawn.
	if c.events != nil {
		c.events.Close()
	}
	c.arena.Retire()
	for v := range client.qps.all(c) {
		v.destroy()
	}
	for v := range client.srqs.all(c) {
		v.destroy()
	}
	for v := range client.cqs.all(c) {
		v.destroy()
	}
	for v := range client.mws.all(c) {
		v.destroy()
	}
	for v := range client.mrs.all(c) {
		v.destroy()
	}
	for v := range client.ahs.all(c) {
		client.ahs.remove(v)
	}
	for v := range client.xrcds.all(c) {
		v.destroy()
	}
	for v := range client.pds.all(c) {
		client.pds.remove(v)
	}
	if c.model != nil {
		c.model.Close()
	}
	c.poller = nil
	c.arena.Close()
	isThis := func(other *Context) bool { return other == c }
	c.host.contexts, client.contexts = slices.DeleteFunc(c.host.contexts, isThis), slices.DeleteFunc(client.contexts, isThis)
}

// listCounts returns a text such as "1 CQ, 2 QPs".
func listCounts(counts map[string]int) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		if n := counts[name]; n == 1 {
			parts = append(parts, "1 "+name)
		} else if n > 1 {
			parts = append(parts, fmt.Sprintf("%d %ss", n, name))
		}
	}
	return strings.Join(parts, ", ")
}

// users counts, by kind, the objects that depend on another.
type users map[string]int

// refuseIfAny refuses to destroy an object that others depend on.
func (u users) refuseIfAny(what string) error {
	if list := listCounts(u); list != "" {
		return ib.Refuse(syscall.EBUSY, "the %s is still in use by %s", what, list).Hint("Destroy those first.")
	}
	return nil
}
