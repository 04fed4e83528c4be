// Package connectx holds what the generations of Mellanox's ConnectX have in common: the records,
// the receive queues, the bookkeeping of send queues and CQs, arming, the clock and the port's counters.
package connectx

import (
	"errors"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/doorbell"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
)

// bufferAlignment is that of every ring.
const bufferAlignment = 64

// ArmDoorbell is the word that all CQs of a context ring when they are armed.
type ArmDoorbell interface {
	// TakeArm clears it, and reports whether any CQ had rung it.
	TakeArm() bool
}

// Context is the common part of one open of a device.
type Context struct {
	device.Env
	DMA *nic.DMA

	armDoorbell ArmDoorbell
	// arms counts the times that the CQ doorbell was found rung.
	arms uint64
	// unannounced is the CQs with entries that an arm would meet, where only the CQ doorbell would tell of that.
	unannounced doorbell.Group
}

// NewContext returns a context without queues.
func NewContext(env device.Env, armDoorbell ArmDoorbell) *Context {
	return &Context{Env: env, DMA: nic.NewDMA(env.Memory), armDoorbell: armDoorbell}
}

// PollArms starts a search for the CQs that have been armed, if any has.
func (c *Context) PollArms() {
	if c.armDoorbell.TakeArm() {
		c.arms++
		c.Doorbells.Rescan(&c.unannounced, nil)
	}
}

// RequestOf returns the driver's part of a command.
func RequestOf[T any](data *device.DriverData) (T, error) {
	if size := abi.Size[T](); len(data.Request) < size {
		var none T
		return none, ib.Refuse(syscall.EINVAL, "the driver's part of the request has %d bytes, and needs %d",
			len(data.Request), size)
	}
	return abi.Decode[T](data.Request), nil
}

// CheckBuffer refuses a ring whose ends cannot be read. Memory that goes later fails the queue when it is needed.
func (c *Context) CheckBuffer(addr uint64, size int) error {
	if addr == 0 || addr%bufferAlignment != 0 {
		return ib.Refuse(syscall.EINVAL, "the queue's buffer is at %#x, which is null or not aligned to %d bytes",
			addr, bufferAlignment)
	}
	for _, end := range []uint64{addr, addr + uint64(size) - 1} {
		if _, err := c.DMA.Record(end, 1); err != nil {
			return ib.Refuse(syscall.EFAULT, "the queue's buffer of %d bytes at %#x cannot be read: %v",
				size, addr, err)
		}
	}
	return nil
}

// CheckRecord refuses a doorbell record that is not aligned to its size, or cannot be read.
func (c *Context) CheckRecord(addr, size uint64) error {
	if addr == 0 || addr%size != 0 {
		return ib.Refuse(syscall.EINVAL, "the doorbell record is at %#x, which is null or not aligned to %d bytes",
			addr, size)
	}
	if _, err := c.Record(addr); err != nil {
		return ib.Refuse(syscall.EFAULT, "the doorbell record at %#x cannot be read: %v", addr, err)
	}
	return nil
}

// Record reads a doorbell record as part of an aligned word: the kernel may copy less than that byte by byte.
func (c *Context) Record(addr uint64) ([]byte, error) {
	const word = 8
	data, err := c.DMA.Record(addr-addr%word, word)
	return data[addr%word:], err
}

// Gone reports whether an access failed because the client has ended, which needs no telling.
func Gone(err error) bool { return errors.Is(err, memory.ErrGone) }
