package cm

import "github.com/rxed-project/rxed/internal/host/linux/server"

// Node returns what serves /dev/infiniband/rdma_cm.
func (m *Manager) Node() server.Node {
	return func(p *server.Process) (server.File, int, error) {
		if m.clients[p.Owner] == nil {
			m.clients[p.Owner] = m.clientFor(p)
			p.OnExit(func() {
				m.clients[p.Owner].exit()
				delete(m.clients, p.Owner)
			})
		}
		pipe, fd, err := p.NewPipe(1, p.CloseAbandoned)
		if err != nil {
			return nil, -1, err
		}
		return m.clients[p.Owner].newChannel(pipe), fd, nil
	}
}

func (m *Manager) clientFor(p *server.Process) *client {
	return &client{
		m: m, owner: p.Owner, memory: p.Memory, progressed: p.Progressed,
		fileOf: func(call *server.Call, number int32) (server.File, error) {
			fd, err := call.FD(number)
			if err != nil {
				return nil, err
			}
			return p.FileOf(fd), nil
		},
	}
}
