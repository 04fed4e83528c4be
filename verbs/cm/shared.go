package cm

import (
	"errors"
	"sync"

	"github.com/rxed-project/rxed/verbs"
)

type deviceName struct {
	host verbs.Host
	name string
}

// sharedDevice is a device that is open for as long as it has users.
type sharedDevice struct {
	open  func() (*verbs.Device, error)
	users int
}

// shared holds the devices of [Config.ShareDevice]. They belong to the process, as librdmacm's do.
var shared = struct {
	sync.Mutex
	devices map[deviceName]*sharedDevice
}{devices: map[deviceName]*sharedDevice{}}

// open returns a device for one connection, which must call release when it is done with it.
func (c *Config) open(name string) (device *verbs.Device, release func(), err error) {
	if !c.ShareDevice {
		device, err = c.host().Open(name)
		if err != nil {
			return nil, nil, err
		}
		return device, func() { _ = device.Close() }, nil // always nil
	}
	device, release, err = share(deviceName{c.host(), name})
	if errors.Is(err, verbs.ErrDeviceLost) {
		return share(deviceName{c.host(), name}) // a device that has failed works when it is opened again
	}
	return device, release, err
}

func share(key deviceName) (*verbs.Device, func(), error) {
	shared.Lock()
	s := shared.devices[key]
	if s == nil {
		s = &sharedDevice{open: sync.OnceValues(func() (*verbs.Device, error) { return key.host.Open(key.name) })}
		shared.devices[key] = s
	}
	s.users++
	shared.Unlock()

	device, err := s.open()
	if err == nil {
		_, err = device.Port()
	}
	if err != nil {
		s.leave(key, true)
		return nil, nil, err
	}
	return device, func() { s.leave(key, false) }, nil
}

// leave closes the device after its last user. One that has failed gets no new users.
func (s *sharedDevice) leave(key deviceName, failed bool) {
	shared.Lock()
	s.users--
	last := s.users == 0
	if (last || failed) && shared.devices[key] == s {
		delete(shared.devices, key)
	}
	shared.Unlock()
	if device, err := s.open(); last && err == nil {
		_ = device.Close() // always nil
	}
}
