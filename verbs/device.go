package verbs

import (
	"io"
	"sync"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
)

// Device is an open RDMA device.
type Device struct {
	host    Host
	file    channel.File
	context provider.Context
	info    DeviceInfo
	// ops has a bit for each supported [Op].
	ops uint32
	// maxInitiatorReads may exceed the limit in info, which holds in both directions.
	maxInitiatorReads int
	// stampsOnRequest is false for a device that stamps every completion, and so takes no flag for it.
	stampsOnRequest bool
	// inlineLimit exceeds the limit in info where that is only what is known to work.
	inlineLimit int
	// atomics says that the device answers atomics.
	atomics bool
	// infiniBand says that some port has that link layer.
	infiniBand bool

	// mu orders commands, so that none uses a handle that another is destroying.
	// It comes before any queue's lock, and only its holder takes more than one.
	mu     sync.Mutex
	lastID uint64
	// objects holds each open resource by its id.
	objects sync.Map

	asyncEvents, cqEvents io.ReadCloser
	cqEventsFD            int32
	readers               sync.WaitGroup
	events                eventQueue

	closed, lost latch
}

func openDevice(h Host, described proto.Device, open provider.Open) (*Device, error) {
	file, err := h.source().Open(described.Name)
	if err != nil {
		return nil, err
	}
	d := &Device{host: h, file: file, closed: newLatch(), lost: newLatch(), events: newEventQueue()}
	if err := d.start(described, open); err != nil {
		_ = d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Device) start(described proto.Device, open provider.Open) error {
	context, err := open(provider.Env{
		File: d.file, Emulated: channel.Host(d.host).Emulated(), GetContext: d.getContext, QueryDevice: d.query,
	})
	if err != nil {
		return err
	}
	d.context = context
	attributes, err := d.query(channel.DriverData{})
	if err != nil {
		return err
	}
	d.info = newDeviceInfo(described, &attributes, context.Traits())
	d.maxInitiatorReads = int(attributes.Base.MaxQPInitRdAtom)
	d.inlineLimit, d.atomics = d.info.MaxInline, attributes.Base.AtomicCap != 0
	if context.Traits().MoreInline {
		d.inlineLimit = largestInline
	}
	d.stampsOnRequest = attributes.TimestampMask != 0
	for _, op := range d.info.Ops {
		d.ops |= 1 << op
	}
	for index := range d.info.Ports {
		state, err := d.portState(index + 1)
		if err != nil {
			return err
		}
		d.infiniBand = d.infiniBand || state.LinkLayer != abi.LinkEthernet
	}

	made, err := ask[abi.CreateCompChannelResp](d, abi.CmdCreateCompChannel, abi.ResponseOnly{}, channel.DriverData{})
	if err != nil {
		return err
	}
	d.cqEvents, d.cqEventsFD = d.file.Events(made.FD), made.FD
	d.readers.Go(d.readAsyncEvents)
	d.readers.Go(d.readCQEvents)
	return nil
}

func (d *Device) getContext(driver channel.DriverData) error {
	made, err := ask[abi.GetContextResp](d, abi.CmdGetContext, abi.ResponseOnly{}, driver)
	if err == nil {
		d.asyncEvents = d.file.Events(made.AsyncFD)
	}
	return err
}

func (d *Device) query(driver channel.DriverData) (abi.ExQueryDeviceResp, error) {
	return ask[abi.ExQueryDeviceResp](d, abi.CmdExtended|abi.CmdQueryDevice, abi.ExQueryDevice{}, driver)
}

// ask runs a command that has a response.
func ask[Response, Request any](
	d *Device, command abi.Command, request Request, driver channel.DriverData,
) (response Response, err error) {
	err = channel.Run(d.file, command, abi.Bytes(&request), abi.Bytes(&response), driver)
	return response, err
}

// tell runs a command that has no response.
func tell[Request any](d *Device, command abi.Command, request Request) error {
	return channel.Run(d.file, command, abi.Bytes(&request), nil, channel.DriverData{})
}

// Host returns where the device came from.
func (d *Device) Host() Host { return d.host }

// String returns the device's name.
func (d *Device) String() string { return d.info.Name }

func (d *Device) usable() error {
	switch {
	case d.closed.isSet():
		return ErrClosed
	case d.lost.isSet():
		return ErrDeviceLost
	}
	return nil
}

// do runs f with the command lock, once it has checked that the device and the given resources are usable.
func (d *Device) do(op string, f func() error, needs ...*resource) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.usable(); err != nil {
		return failed(op, err)
	}
	for _, r := range needs {
		switch {
		case r.device != d:
			return failed(op, invalid("%s belongs to another open device", r))
		case r.closed.Load():
			return &OpError{Op: op, Reason: r.name + " is already closed", Err: ErrClosed}
		}
	}
	return failed(op, f())
}

// Close closes the device and all its resources. It always returns nil.
func (d *Device) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed.isSet() {
		return nil
	}
	d.closed.set()
	// What the device will not destroy singly goes with the file. Only then may its memory go.
	var refused []object
	for _, o := range d.openObjects() {
		if d.destroy(o) != nil {
			refused = append(refused, o)
		}
	}
	d.file.Close()
	for _, o := range refused {
		unlock := o.lock()
		d.forget(o)
		unlock()
	}
	if d.context != nil {
		d.context.Close()
	}
	for _, events := range []io.Closer{d.asyncEvents, d.cqEvents} {
		if events != nil {
			events.Close()
		}
	}
	d.readers.Wait()
	return nil
}
