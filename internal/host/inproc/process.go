package inproc

import (
	"encoding/binary"
	"errors"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/callers"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/node"
)

// Process is one client of a host, with an address space and descriptors of its own. It is safe for concurrent use.
type Process struct {
	host *Host
	// The rest is guarded by the host's lock. client is nil once the process has exited.
	client         *core.Client
	system         system
	descriptors    map[int32]node.Descriptor
	lastDescriptor int32
	stacks         callers.Table
	// strict never changes.
	strict bool
}

// Connect starts a process. Token names its run, if any. Its pid is its place in the order of arrival.
func (h *Host) Connect(command, token string) (*Process, error) {
	p := &Process{host: h, descriptors: map[int32]node.Descriptor{}}
	p.system = system{host: h, memory: newSpace(), bell: new(proto.Bell)}
	return p, h.Do(func(c *core.Core) error {
		h.lastPID++
		p.client = c.Connect(core.Identity{PID: h.lastPID, Command: command, Token: token}, &p.system)
		p.strict = p.client.Owner().Strict()
		h.processes = append(h.processes, p)
		return nil
	})
}

// enter is [Host.enter] for a process that is still there.
func (p *Process) enter() bool {
	if !p.host.enter() {
		return false
	}
	if p.client == nil {
		p.host.leave()
		return false
	}
	if p.strict {
		p.host.caller = p.client.Owner()
		p.host.caller.Call = p.stacks.Here().Calls
	}
	return true
}

// Exit destroys all that the process has made, as its death would.
func (p *Process) Exit() {
	if p.enter() {
		p.exit()
		p.host.leave()
	}
}

func (p *Process) exit() {
	p.system.memory.gone = true
	p.client.Exit()
	p.client = nil
	p.host.processes = slices.DeleteFunc(p.host.processes, func(other *Process) bool { return other == p })
}

// Devices describes the devices that the process can see.
func (p *Process) Devices() ([]proto.Device, error) {
	if !p.enter() {
		return nil, ErrStopped
	}
	defer p.host.leave()
	return p.client.Devices(), nil
}

// Counters is [core.Client.Counters].
func (p *Process) Counters(device string, port uint8) (map[string]uint64, error) {
	if !p.enter() {
		return nil, ErrStopped
	}
	defer p.host.leave()
	return p.client.Counters(device, port)
}

// Posting says that the caller is about to post sends on a QP.
func (p *Process) Posting(qp abi.Handle) {
	if p.strict && p.enter() {
		p.client.Posting(qp)
		p.host.leave()
	}
}

// Ring announces work on a QP, which is carried out as far as it can be.
func (p *Process) Ring(qp abi.Handle) {
	if !p.enter() {
		return
	}
	defer p.host.leave()
	if p.system.bell.Ring(qp) {
		p.client.Wake()
	}
	if p.system.bell.States[qp] == proto.BellSlow {
		p.client.Posted(qp)
	}
}

// BellState says how to announce work on a QP.
func (p *Process) BellState(qp abi.Handle) proto.BellState {
	p.host.mu.Lock()
	defer p.host.mu.Unlock()
	return p.system.bell.States[qp]
}

// LastFailure says why a QP last failed.
func (p *Process) LastFailure(qp abi.Handle) string {
	if !p.enter() {
		return ""
	}
	defer p.host.leave()
	return p.client.LastFailure(qp)
}

// File is an open device node.
type File struct {
	process *Process
	*descriptor
}

// Open opens a device by name, or [proto.NodeCM].
func (p *Process) Open(name string) (*File, error) {
	if !p.enter() {
		return nil, ErrStopped
	}
	defer p.host.leave()
	opened, err := p.client.Open(name)
	if err != nil {
		return nil, err
	}
	d, _ := opened.(*descriptor)
	return &File{p, d}, nil
}

// Write runs a command, and returns its response with the address that it is meant for.
// If the error is [node.ErrWait], try again after [File.Readable].
func (f *File) Write(command []byte) (addr uint64, response []byte, err error) {
	p := f.process
	if !p.enter() {
		return 0, nil, ErrStopped
	}
	defer p.host.leave()
	call := &node.Call{Data: command}
	err = p.client.Write(f.id.Inode, call)
	if wanted, again := errors.AsType[*node.DescriptorError](err); again {
		call = &node.Call{Data: command, Passed: p.descriptors[wanted.Number]}
		if call.Passed == nil {
			return 0, nil, ib.Refuse(syscall.EBADF, "%d is not a descriptor", wanted.Number)
		}
		err = p.client.Write(f.id.Inode, call)
	}
	if err == nil && call.Made != nil {
		binary.NativeEndian.PutUint32(call.Response, uint32(p.install(call.Made)))
	}
	return call.ResponseAddr, call.Response, err
}

// Readable returns a channel that is closed once an event waits on the rdma_cm node, or the node is closed.
func (f *File) Readable() <-chan struct{} {
	f.process.host.mu.Lock()
	defer f.process.host.mu.Unlock()
	return f.readiness.readable
}

// Map returns part of a device's file, or nil if the device has made no such part.
func (f *File) Map(offset uint64, size int) []byte {
	f.process.host.mu.Lock()
	defer f.process.host.mu.Unlock()
	return f.device.blocks.view(offset, size)
}

// Close destroys all that was created through the file.
func (f *File) Close() {
	if p := f.process; p.enter() {
		p.client.Close(f.id.Inode)
		p.host.leave()
	}
}

func (p *Process) install(d node.Descriptor) int32 {
	p.lastDescriptor++
	p.descriptors[p.lastDescriptor] = d
	return p.lastDescriptor
}

// CloseDescriptor closes a descriptor that came in a response, or from [Process.Pass].
func (p *Process) CloseDescriptor(number int32) {
	p.host.mu.Lock()
	defer p.host.mu.Unlock()
	if d := p.descriptors[number]; d != nil {
		delete(p.descriptors, number)
		d.Close()
	}
}
