package transport

import (
	"net/netip"
	"slices"

	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// group is a multicast group on one port.
type group struct {
	port *link.Port
	addr netip.Addr
}

// Join makes a port's link listen to a group until as many calls of Leave.
func (e *Engine) Join(port *link.Port, addr netip.Addr) error {
	g := group{port, addr}
	if e.members[g] == 0 && port.Link != nil {
		if err := port.Link.Join(port, addr); err != nil {
			return err
		}
	}
	e.members[g]++
	return nil
}

// Leave undoes one Join.
func (e *Engine) Leave(port *link.Port, addr netip.Addr) {
	g := group{port, addr}
	e.members[g]--
	if e.members[g] > 0 {
		return
	}
	delete(e.members, g)
	if port.Link != nil {
		port.Link.Leave(port, addr)
	}
}

// Groups returns how many groups the QP is attached to.
func (qp *QP) Groups() int { return len(qp.groups) }

// Members returns how many QPs of the port are attached to a group.
func (qp *QP) Members(addr netip.Addr) int { return len(qp.engine.groups[group{qp.Port, addr}]) }

// Attach delivers a group's datagrams to the QP. Attaching twice is the same as once.
func (qp *QP) Attach(addr netip.Addr) error {
	e, g := qp.engine, group{qp.Port, addr}
	if slices.Contains(qp.groups, g) {
		return nil
	}
	if err := e.Join(qp.Port, addr); err != nil {
		return err
	}
	qp.enter(g)
	return nil
}

// Detach undoes Attach, and reports whether the QP was attached.
func (qp *QP) Detach(addr netip.Addr) bool {
	e, g := qp.engine, group{qp.Port, addr}
	i := slices.Index(qp.groups, g)
	if i < 0 {
		return false
	}
	qp.groups = slices.Delete(qp.groups, i, i+1)
	e.groups[g] = slices.DeleteFunc(e.groups[g], func(member *QP) bool { return member == qp })
	if len(e.groups[g]) == 0 {
		delete(e.groups, g)
	}
	e.Leave(qp.Port, addr)
	return true
}

// MoveTo puts a QP that is not yet in RTR on another port, with its groups. If that fails, it stays as it is.
func (qp *QP) MoveTo(port *link.Port) error {
	from := qp.Port
	if port == from {
		return nil
	}
	groups := slices.Clone(qp.groups)
	for i, g := range groups {
		if err := qp.engine.Join(port, g.addr); err != nil {
			for _, joined := range groups[:i] {
				qp.engine.Leave(port, joined.addr)
			}
			return err
		}
	}
	for _, g := range groups {
		qp.Detach(g.addr)
	}
	qp.Port = port
	for _, g := range groups {
		qp.enter(group{port, g.addr})
	}
	return nil
}

func (qp *QP) enter(g group) {
	qp.groups, qp.engine.groups[g] = append(qp.groups, g), append(qp.engine.groups[g], qp)
}

func (e *Engine) receiveMulticast(via *link.Port, path *link.Path, run []roce.Packet) {
	for _, port := range e.config.Fabric.Ports {
		members := e.groups[group{port, path.Dst}]
		if len(members) == 0 || !port.Accepts(via, path) || !port.Up() || !port.Hears(via) {
			continue
		}
		port.Counters.Received.Count(path, run)
		for _, qp := range members {
			if qp.BlockOwnMulticast && path.SenderQP == qp.QPN {
				continue
			}
			if cause, ok := qp.take(path, run); !ok {
				port.Counters.Drops[cause] += uint64(len(run))
			}
		}
	}
}
