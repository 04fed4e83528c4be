package provider_test

import (
	"context"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic/nictest"
	"github.com/rxed-project/rxed/internal/doorbell"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	erdmamodel "github.com/rxed-project/rxed/internal/model/erdma"
	mlx4model "github.com/rxed-project/rxed/internal/model/mlx4"
	mlx5model "github.com/rxed-project/rxed/internal/model/mlx5"
	rxemodel "github.com/rxed-project/rxed/internal/model/rxe"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
	"github.com/rxed-project/rxed/verbs/internal/provider/erdma"
	"github.com/rxed-project/rxed/verbs/internal/provider/mlx4"
	"github.com/rxed-project/rxed/verbs/internal/provider/mlx5"
	"github.com/rxed-project/rxed/verbs/internal/provider/rxe"
)

const qpn = 0x123

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// file is all that a provider uses of its device node, and the memory that it has allocated.
type file struct {
	channel.File
	arena     nictest.Arena
	allocated [][]byte
	// held counts the mappings and allocations that have not been freed.
	held int
}

func (f *file) hold(bytes []byte) (*channel.Memory, error) {
	f.held++
	return channel.NewMemory(bytes, func() { f.held-- }), nil
}

func (f *file) Map(offset uint64, size int) (*channel.Memory, error) {
	return f.hold(f.arena.Blocks[offset][:size])
}

func (f *file) Alloc(size int) (*channel.Memory, error) {
	const alignment = 64
	bytes := make([]byte, size+alignment)
	bytes = bytes[-abi.Address(bytes)%alignment:][:size]
	f.allocated = append(f.allocated, bytes)
	return f.hold(bytes)
}

// Write answers every query with zeros.
func (*file) Write(context.Context, []byte, []byte) error { return nil }

// space is the [memory.Space] of a file's allocations.
type space struct{ *file }

func (s space) View(addr uint64, length int) []byte {
	for _, bytes := range s.allocated {
		if offset := addr - abi.Address(bytes); offset < uint64(len(bytes)) {
			return bytes[offset:][:length]
		}
	}
	return nil
}

func (s space) Read(spans []memory.Span) (int, error) {
	for _, span := range spans {
		copy(span.Data, s.View(span.Addr, len(span.Data)))
	}
	return len(spans), nil
}

func (s space) Write(spans []memory.Span) (int, error) {
	for _, span := range spans {
		copy(s.View(span.Addr, len(span.Data)), span.Data)
	}
	return len(spans), nil
}

// rig joins a provider to its model, with one CQ and one RC QP. The tests play both package verbs and the transport.
type rig struct {
	*testing.T
	file     file
	context  provider.Context
	model    device.Context
	cq       provider.CQ
	deviceCQ device.CQ
	qp       provider.QP
	deviceQP device.QP
}

func forProviders(t *testing.T, test func(*rig)) {
	for _, c := range []struct {
		kind *device.Kind
		open provider.Open
	}{
		{rxemodel.Kind(), rxe.Open}, {mlx4model.Kind(), mlx4.Open}, {mlx5model.Kind(), mlx5.Open},
		{erdmamodel.Kind(), erdma.Open},
	} {
		t.Run(c.kind.Name, func(t *testing.T) {
			r := &rig{T: t}
			r.open(c.kind, c.open)
			r.createCQ()
			r.createQP()
			test(r)
			r.qp.Close()
			r.cq.Close()
			r.context.Close()
			if r.file.held != 0 {
				t.Errorf("%d pieces of memory were never freed", r.file.held)
			}
		})
	}
}

// serve gives the driver's part of a command to the model.
func serve(driver channel.DriverData, command func(*device.DriverData) error) error {
	data := device.DriverData{Request: driver.Request}
	err := command(&data)
	copy(driver.Response, data.Response)
	return err
}

func (r *rig) open(kind *device.Kind, open provider.Open) {
	model, err := kind.Configure(nil)
	check(r.T, err)
	env := device.Env{Memory: space{&r.file}, File: &r.file.arena, Clock: &clock.Clock{}}
	env.Doorbells = doorbell.NewWatcher(env.Clock, doorbell.Announced).Attach(new(proto.Bell)).NewContext(env.Memory)
	r.context, err = open(provider.Env{
		File: &r.file, Emulated: true,
		GetContext: func(driver channel.DriverData) error {
			return serve(driver, func(data *device.DriverData) (err error) {
				r.model, err = model.Open(env, data)
				return err
			})
		},
		QueryDevice: func(channel.DriverData) (abi.ExQueryDeviceResp, error) { return abi.ExQueryDeviceResp{}, nil },
	})
	check(r.T, err)
}

func (r *rig) createCQ() {
	spec := provider.CQSpec{Depth: 255, Notify: func(solicitedOnly bool) error { return r.deviceCQ.Arm(solicitedOnly) }}
	var err error
	r.cq, err = r.context.CreateCQ(spec, func(depth uint32, driver channel.DriverData) (abi.CreateCQResp, error) {
		return abi.CreateCQResp{}, serve(driver, func(data *device.DriverData) (err error) {
			r.deviceCQ, err = r.model.CreateCQ(device.CQSpec{Number: 1, Depth: depth, Notify: func() {}}, data)
			return err
		})
	})
	check(r.T, err)
}

func (r *rig) createQP() {
	spec := provider.QPSpec{
		Type: ib.RC, SendCQ: r.cq, RecvCQ: r.cq,
		Capacities: ib.Capacities{SendDepth: 15, ReceiveDepth: 15, SendSGEs: 2, ReceiveSGEs: 1, Inline: 64},
	}
	var err error
	r.qp, err = r.context.CreateQP(spec, func(caps ib.Capacities, driver channel.DriverData) (abi.CreateQPResp, error) {
		check(r.T, serve(driver, func(data *device.DriverData) (err error) {
			r.deviceQP, err = r.model.CreateQP(device.QPSpec{QPN: qpn, Type: ib.RC, Capacities: caps,
				Schedule: func() {}}, data)
			return err
		}))
		got := r.deviceQP.Capacities()
		return abi.CreateQPResp{QPN: qpn, MaxSendWR: got.SendDepth, MaxRecvWR: got.ReceiveDepth}, nil
	})
	check(r.T, err)
}

// takeSends returns what the device finds in the send queue after a doorbell.
func (r *rig) takeSends() (taken []ib.SendRequest) {
	r.deviceQP.Prompt()
	for {
		var request ib.SendRequest
		if !r.deviceQP.NextSend(&request) {
			r.deviceQP.ReleaseSends(uint32(len(taken)))
			return taken
		}
		taken = append(taken, request)
	}
}

// complete publishes a completion of the QP, and reports whether it raises an event.
func (r *rig) complete(c ib.Completion) bool {
	c.QPN = qpn
	if !r.deviceCQ.Push(&c) {
		r.Fatal("the CQ is full")
	}
	return r.deviceCQ.Publish()
}

// poll requires one completion, and no more.
func (r *rig) poll() (c provider.Completion) {
	r.Helper()
	if !r.cq.Next(&c) || r.cq.Next(&provider.Completion{}) {
		r.Fatal("the CQ does not hold exactly one completion")
	}
	r.cq.Release()
	return c
}

// receive posts a receive, and returns what the device finds.
func (r *rig) receive(wr provider.Receive) (request ib.ReceiveRequest) {
	check(r.T, r.qp.Receives().Stage(&wr))
	check(r.T, r.qp.Receives().Commit())
	if !r.deviceQP.NextReceive(&request) {
		r.Fatal("the receive did not arrive")
	}
	return request
}
