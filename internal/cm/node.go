package cm

import "github.com/rxed-project/rxed/internal/node"

// Open opens /dev/infiniband/rdma_cm for a process.
func (m *Manager) Open(p *node.Process) (node.File, node.Descriptor, error) {
	if m.clients[p.Owner] == nil {
		m.clients[p.Owner] = m.clientFor(p)
		p.OnExit(func() {
			m.clients[p.Owner].exit()
			delete(m.clients, p.Owner)
		})
	}
	readiness, descriptor, err := p.NewReadiness(p.CloseAbandoned)
	if err != nil {
		return nil, nil, err
	}
	return m.clients[p.Owner].newChannel(readiness), descriptor, nil
}

func (m *Manager) clientFor(p *node.Process) *client {
	return &client{
		m: m, owner: p.Owner, memory: p.Memory(), progressed: p.Progressed,
		awaitAcks: func(w node.AckWait) { p.ExplainAckWait(w, m.Clock, m.Scale(p.Owner, node.Patience)) },
		fileOf: func(call *node.Call, number int32) (node.File, error) {
			descriptor, err := call.Descriptor(number)
			if err != nil {
				return nil, err
			}
			return p.File(descriptor.ID().Inode), nil
		},
	}
}
