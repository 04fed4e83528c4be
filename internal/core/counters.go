package core

import (
	"path"
	"syscall"

	"github.com/rxed-project/rxed/internal/ib"
)

// Counters returns what sysfs would show of a port's counters, by the names of their files.
func (c *Client) Counters(name string, number uint8) (map[string]uint64, error) {
	d := c.core.deviceNamed(ib.DeviceName{Host: c.Owner().Host, Name: name})
	if d == nil || !d.VisibleTo(c.Owner()) || d.Port(number) == nil {
		return nil, ib.Refuse(syscall.ENOENT, "the daemon has no port %d on a device %q", number, name)
	}
	counters := map[string]uint64{}
	for _, counter := range d.Model.Counters(&d.Port(number).Counters) {
		counters[path.Base(counter.Path)] = counter.Value
	}
	return counters, nil
}
