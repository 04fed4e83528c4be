package nldev

import (
	"strings"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
)

// getStatistics answers as the drivers do, which count for whole ports only.
func (q *request) getStatistics() error {
	const noCounterMode = 0
	about, given := q.number(abi.NldevAttrStatRes)
	switch {
	case !given:
		return q.getCounters()
	case about == abi.NldevAttrResMR:
		kind, _ := resourceKindOf(abi.NldevResMRGet)
		return q.list(kind)
	case about != abi.NldevAttrResQP:
		return syscall.EINVAL
	case q.isDump():
		_, err := q.device()
		return err
	case !q.has(abi.NldevAttrStatMode):
		return syscall.EINVAL
	}
	d, port, err := q.port()
	if err != nil {
		return err
	}
	q.answer(d, func(e *encoder) {
		e.Uint32(abi.NldevAttrPortIndex, uint32(port.Number))
		e.Uint32(abi.NldevAttrStatMode, noCounterMode)
	})
	return nil
}

// getCounters gives the counters that sysfs has in a port's hw_counters.
func (q *request) getCounters() error {
	d, port, err := q.port()
	if err != nil {
		return err
	}
	counters := func(e *encoder) {
		for i, counter := range d.Model.Counters(&port.Counters) {
			if name, ok := strings.CutPrefix(counter.Path, "hw_counters/"); ok {
				nest(e, abi.NldevAttrStatHWCounterEntry, func(e *encoder) {
					e.String(abi.NldevAttrStatHWCounterEntryName, name)
					e.Uint32(abi.NldevAttrStatHWCounterIndex, uint32(i))
					e.Uint64(abi.NldevAttrStatHWCounterEntryValue, counter.Value)
				})
			}
		}
	}
	q.answer(d, func(e *encoder) {
		e.Uint32(abi.NldevAttrPortIndex, uint32(port.Number))
		nest(e, abi.NldevAttrStatHWCounters, counters)
	})
	return nil
}
