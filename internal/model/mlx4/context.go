package mlx4

import (
	"encoding/binary"
	"errors"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/doorbell"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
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
	env   device.Env
	dma   *nic.DMA
	pages memory.Block
	uar   mlx4ring.UAR

	blueFlame [2]blueFlame
	clockWord *atomic.Uint64

	sendQueues map[roce.QPN]*sendQueue
	// All send queues share the doorbell word and the BlueFlame register.
	group doorbell.Group
	// arms counts the times that the CQ doorbell was found rung.
	arms uint64
	// unannounced is the CQs with entries that an arm would meet, where only the CQ doorbell would tell of that.
	unannounced doorbell.Group

	// filler is scratch for vacating CQs.
	filler []byte
}

func (m *model) Open(env device.Env, data *device.DriverData) (device.Context, error) {
	page := os.Getpagesize()
	pages, err := env.File.Alloc((clockPage + 1) * page)
	if err != nil {
		return nil, err
	}
	c := &context{
		model: m, env: env, dma: nic.NewDMA(env.Memory), pages: pages, uar: pages.Bytes[:page],
		clockWord: abi.At[atomic.Uint64](pages.Bytes, clockPage*page), sendQueues: map[roce.QPN]*sendQueue{},
		blueFlame: blueFlameHalves(pages.Bytes[blueFlamePage*page:]),
	}
	c.tick()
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

func (c *context) Close() { c.env.File.Free(c.pages) }

// SyncClock implements [device.ClockPage].
func (c *context) SyncClock() { c.tick() }

// tick brings the clock page up to date, and returns its time.
func (c *context) tick() uint64 {
	now := uint64(c.env.Clock.Stamp())
	ticks := firstTick + now/1000*clockMHz + now%1000*clockMHz/1000
	var word [8]byte
	binary.BigEndian.PutUint64(word[:], ticks)
	c.clockWord.Store(binary.NativeEndian.Uint64(word[:]))
	return ticks
}

// takeArm starts a search for the CQs that have been armed, if any has.
func (c *context) takeArm() {
	if c.uar.TakeArm() {
		c.arms++
		c.env.Doorbells.Rescan(&c.unannounced, nil)
	}
}

// Poll implements [doorbell.Poller]. It also keeps the clock page going, for programs that read it unannounced.
func (c *context) Poll() bool {
	c.tick()
	c.takeArm()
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
	c.env.Doorbells.Rescan(&c.group, named)
	return true
}

// requestOf returns the driver's part of a command.
func requestOf[T any](data *device.DriverData) (T, error) {
	if size := abi.Size[T](); len(data.Request) < size {
		var none T
		return none, ib.Refuse(syscall.EINVAL, "the mlx4 part of the request has %d bytes, and needs %d",
			len(data.Request), size)
	}
	return abi.Decode[T](data.Request), nil
}

// checkBuffer refuses a ring whose ends cannot be read. Memory that goes later fails the queue when it is needed.
func (c *context) checkBuffer(addr uint64, size int) error {
	if addr == 0 || addr%mlx4ring.MinSendStride != 0 {
		return ib.Refuse(syscall.EINVAL, "the queue's buffer is at %#x, which is null or not aligned to %d bytes",
			addr, mlx4ring.MinSendStride)
	}
	for _, end := range []uint64{addr, addr + uint64(size) - 1} {
		if _, err := c.dma.Record(end, 1); err != nil {
			return ib.Refuse(syscall.EFAULT, "the queue's buffer of %d bytes at %#x cannot be read: %v",
				size, addr, err)
		}
	}
	return nil
}

func (c *context) checkRecord(addr, size uint64) error {
	if addr == 0 || addr%size != 0 {
		return ib.Refuse(syscall.EINVAL, "the doorbell record is at %#x, which is null or not aligned to %d bytes",
			addr, size)
	}
	if _, err := c.record(addr); err != nil {
		return ib.Refuse(syscall.EFAULT, "the doorbell record at %#x cannot be read: %v", addr, err)
	}
	return nil
}

// record reads a doorbell record as part of an aligned word: the kernel may copy less than that byte by byte.
func (c *context) record(addr uint64) ([]byte, error) {
	const word = 8
	data, err := c.dma.Record(addr-addr%word, word)
	return data[addr%word:], err
}

// gone reports whether an access failed because the client has ended, which needs no telling.
func gone(err error) bool { return errors.Is(err, memory.ErrGone) }

func ringAt(addr uint64, shape mlx4ring.Shape) nic.Ring {
	return nic.Ring{Base: addr, Count: shape.Count, Stride: shape.Stride}
}
