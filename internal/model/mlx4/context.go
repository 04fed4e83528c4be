package mlx4

import (
	"os"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/doorbell"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/model/connectx"
	"github.com/rxed-project/rxed/queue/mlx4ring"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// The provider maps the UAR at page 0, and the clock at this one.
	clockPage = 3
	// qpTableSize keeps every QPN and SRQ number distinct in the provider's tables.
	qpTableSize = 1 << 20
)

type context struct {
	*model
	*connectx.Context
	pages memory.Block
	uar   mlx4ring.UAR

	blueFlame [2]blueFlame
	clock     connectx.Clock

	sendQueues map[roce.QPN]*sendQueue
	// All send queues share the doorbell word and the BlueFlame register.
	group doorbell.Group

	// filler is scratch for vacating CQs.
	filler []byte
}

func (m *model) Open(env device.Env, data *device.DriverData) (device.Context, error) {
	page := os.Getpagesize()
	pages, err := env.File.Alloc((clockPage + 1) * page)
	if err != nil {
		return nil, err
	}
	uar := mlx4ring.UAR(pages.Bytes[:page])
	c := &context{
		model: m, Context: connectx.NewContext(env, uar), pages: pages, uar: uar,
		clock:      connectx.NewClock(env.Clock, m.profile.ClockKHz, pages.Bytes[clockPage*page:]),
		sendQueues: map[roce.QPN]*sendQueue{},
		blueFlame:  blueFlameHalves(pages.Bytes[blueFlamePage*page:]),
	}
	c.clock.Tick()
	env.Doorbells.Watch(c)
	data.Response = abi.Bytes(&abi.Mlx4ContextResp{
		DevCaps: abi.Mlx4CapCQESize, QPTabSize: qpTableSize, CQESize: m.cqeSize,
		BFRegSize: blueFlameSize, BFRegsPerPage: 1,
	})
	return c, nil
}

func (c *context) Annotate(command abi.Command, number uint32, data *device.DriverData) {
	switch command {
	case abi.CmdExtended | abi.CmdQueryDevice:
		data.Response = abi.Bytes(&abi.Mlx4QueryDeviceResp{
			CompMask: abi.Mlx4HasClock, ResponseLength: uint32(abi.Size[abi.Mlx4QueryDeviceResp]()),
		})
	case abi.CmdAllocPD:
		data.Response = abi.Bytes(&abi.Mlx4NumberResp{Number: number})
	}
}

func (c *context) FitQPN(t ib.QPType, candidate roce.QPN) (roce.QPN, bool) {
	if t == ib.XRCTarget {
		candidate |= mlx4ring.XRCTargetBit
	}
	return candidate, true
}

func (c *context) CreateSRQ(spec device.SRQSpec, data *device.DriverData) (device.SRQ, error) {
	request, err := connectx.RequestOf[abi.Mlx4CreateQueue](data)
	if err != nil {
		return nil, err
	}
	data.Response = abi.Bytes(&abi.Mlx4NumberResp{Number: uint32(spec.Number)})
	return c.NewSRQ(spec, request.BufAddr, request.DBAddr, data)
}

func (c *context) Close() { c.File.Free(c.pages) }

// SyncClock implements [device.ClockPage].
func (c *context) SyncClock() { c.clock.Tick() }

// Poll implements [doorbell.Poller]. It also keeps the clock page going, for programs that read it unannounced.
func (c *context) Poll() bool {
	c.clock.Tick()
	c.PollArms()
	rung := c.answer(c.uar.TakeSend())
	for _, half := range c.blueFlame {
		rung = c.answer(half.take()) || rung
	}
	return rung
}

// answer serves a send doorbell if it has rung, which it reports.
func (c *context) answer(qpn roce.QPN, rung bool) bool {
	if !rung {
		return false
	}
	var named doorbell.Queue
	if q := c.sendQueues[qpn]; q != nil {
		named = q
		q.Prompt()
	}
	c.Doorbells.Rescan(&c.group, named)
	return true
}

func ringAt(addr uint64, shape mlx4ring.Shape) nic.Ring {
	return nic.Ring{Base: addr, Count: shape.Count, Stride: shape.Stride}
}
