package erdma

import (
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/queue/erdmaring"
	"github.com/rxed-project/rxed/wire/roce"
)

type context struct {
	model *model
	env   device.Env
	dma   *nic.DMA
	qps   map[roce.QPN]*queuePair

	sendPage, receivePage, armPage  memory.Block
	sendDoorbells, receiveDoorbells doorbellWords
	sendType                        erdmaring.SendType
	entry                           uint32
	// shared is nil if the send page is the context's alone.
	shared *sharedPage
}

func (m *model) Open(env device.Env, data *device.DriverData) (device.Context, error) {
	c := &context{model: m, env: env, dma: nic.NewDMA(env.Memory), qps: map[roce.QPN]*queuePair{}, sendType: m.sendType}
	for _, page := range []*memory.Block{&c.sendPage, &c.receivePage, &c.armPage} {
		var err error
		*page, err = env.File.Alloc(erdmaring.PageSize)
		if err != nil {
			c.Close()
			return nil, err
		}
	}
	if c.sendType != erdmaring.SendPage {
		m.sendPages.join(c)
		env.Doorbells.Watch(c)
	}
	m.contexts = append(m.contexts, c)
	data.Response = abi.Bytes(&abi.ErdmaContextResp{
		DevID: partID, SDBType: uint32(c.sendType), SDBOffset: c.entry,
		SDB: c.sendPage.Offset, RDB: c.receivePage.Offset, CDB: c.armPage.Offset,
	})
	return c, nil
}

func (c *context) Annotate(abi.Command, uint32, *device.DriverData) {}

// FitQPN spreads the QPs over the send doorbells, since a shared one costs rescans.
func (c *context) FitQPN(_ ib.QPType, candidate roce.QPN) (roce.QPN, bool) {
	if c.sendType == erdmaring.SendEntry {
		return candidate, true
	}
	word := c.sendDoorbells.find(c.sendType.Offset(c.entry, candidate))
	return candidate, word == nil || word.Len() <= len(c.qps)/erdmaring.SendWords
}

func (c *context) CreateSRQ(device.SRQSpec, *device.DriverData) (device.SRQ, error) {
	return nil, ib.Refuse(syscall.EOPNOTSUPP, "erdma has no SRQs")
}

func (c *context) Close() {
	if c.shared != nil {
		c.model.sendPages.leave(c)
	}
	c.model.contexts = slices.DeleteFunc(c.model.contexts, func(other *context) bool { return other == c })
	for _, page := range []memory.Block{c.sendPage, c.receivePage, c.armPage} {
		c.env.File.Free(page)
	}
}

// adopt checks where the provider has put a new queue of the given size. It clears
// the record, which some providers leave holding garbage until the command returns.
func (c *context) adopt(data *device.DriverData, size uint32) (abi.ErdmaCreateQueue, error) {
	at := abi.Decode[abi.ErdmaCreateQueue](data.Request)
	switch {
	case len(data.Request) < abi.Size[abi.ErdmaCreateQueue]():
		return at, ib.Refuse(syscall.EINVAL,
			"the command does not say where the queue's buffer and doorbell record are")
	case at.BufferSize < size:
		return at, ib.Refuse(syscall.EINVAL, "the queue needs a buffer of %d bytes, and has one of %d",
			size, at.BufferSize)
	case at.BufferAddr%erdmaring.BlockSize != 0 || at.RecordAddr%erdmaring.DoorbellSize != 0:
		return at, ib.Refuse(syscall.EINVAL, "the queue's buffer at %#x or its doorbell record at %#x is misaligned",
			at.BufferAddr, at.RecordAddr)
	}
	for _, addr := range []uint64{at.BufferAddr, at.BufferAddr + uint64(size) - 1} {
		if _, err := c.dma.Record(addr, 1); err != nil {
			return at, ib.Refuse(syscall.EFAULT, "the queue's buffer at %#x cannot be read: %v", at.BufferAddr, err)
		}
	}
	if err := c.dma.Write(at.RecordAddr, make([]byte, erdmaring.RecordSize)); err != nil {
		return at, ib.Refuse(syscall.EFAULT, "the queue's doorbell record at %#x cannot be written: %v",
			at.RecordAddr, err)
	}
	data.Uses(at.BufferAddr, int(size))
	data.Uses(at.RecordAddr, erdmaring.RecordSize)
	return at, nil
}
