package cm

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	defaultDepth = 128
	maxRetries   = 7
)

// Conn is a reliable connection. Data moves by posting work on its QP.
type Conn struct {
	id            *id
	local, remote netip.AddrPort
	at            binding
	port          int
	privateData   []byte

	device *verbs.Device
	pd     *verbs.PD
	qp     *verbs.QP
	// releaseDevice is nil if the device came from the Config. Unless the device is shared, it closes all on it.
	releaseDevice func()
	sharesDevice  bool
	// mu guards closed and own, the resources that go with the connection, in the order of their creation.
	mu     sync.Mutex
	closed bool
	own    []verbs.Resource

	done      chan struct{}
	ending    sync.Once
	closeOnce sync.Once
}

// PD returns the protection domain in which to register the connection's memory.
func (c *Conn) PD() *verbs.PD { return c.pd }

// QP returns the connection's queue pair.
func (c *Conn) QP() *verbs.QP { return c.qp }

// CQ returns where sends complete, and receives too unless the Config gave a RecvCQ.
func (c *Conn) CQ() *verbs.CQ { return c.qp.Config().SendCQ }

// LocalAddr returns this end's address.
func (c *Conn) LocalAddr() netip.AddrPort { return c.local }

// RemoteAddr returns the peer's address.
func (c *Conn) RemoteAddr() netip.AddrPort { return c.remote }

// PrivateData returns what the peer sent in the handshake. A dialler has it once Dial has returned.
func (c *Conn) PrivateData() []byte { return c.privateData }

// Done is closed when either end has disconnected. Outstanding work then completes as [verbs.StatusFlushed].
func (c *Conn) Done() <-chan struct{} { return c.done }

// AllocMR is [verbs.PD.AllocMR] for a region that is closed with the connection, also if its handshake fails.
func (c *Conn) AllocMR(size int, access verbs.Access) (*verbs.MR, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, failed("allocate an MR", verbs.ErrClosed)
	}
	mr, err := c.pd.AllocMR(size, access)
	if err == nil {
		c.own = append(c.own, mr)
	}
	return mr, err
}

// Close disconnects without waiting for posted work, and closes the QP. It also closes the CQ and the PD, unless
// the Config gave them. A device of the connection's own goes too, with all that was created on it.
func (c *Conn) Close() (err error) {
	c.closeOnce.Do(func() {
		c.end()
		c.id.destroy()
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.releaseDevice == nil || c.sharesDevice {
			if c.qp != nil {
				err = c.qp.Close() // first, so that no work is left that uses a region
			}
			for _, resource := range slices.Backward(c.own) {
				err = errors.Join(err, resource.Close())
			}
		}
		c.closed = true
		if c.releaseDevice != nil {
			c.releaseDevice()
		}
	})
	return err
}

// end disconnects. Either step fails only if there is nothing left to end.
func (c *Conn) end() {
	c.ending.Do(func() {
		if c.qp != nil {
			_ = c.qp.Modify(func(attr *verbs.QPAttr) { attr.State = verbs.StateError })
		}
		_ = tell(c.id, abi.CMCmdDisconnect, abi.HandleOnly{Handle: c.id.handle})
		close(c.done)
	})
}

// watch answers the peer's disconnection. Every event of an established connection ends it.
func (c *Conn) watch() {
	select {
	case <-c.id.events:
	case <-c.id.channel.ended:
	case <-c.done:
	}
	c.end()
}

func newConn(id *id) *Conn { return &Conn{id: id, done: make(chan struct{})} }

// locate learns the connection's addresses. It opens the device that they lead to, or checks the one that is chosen.
func (c *Conn) locate(config *Config) (err error) {
	if c.local, c.remote, c.at, err = c.id.route(); err != nil {
		return err
	}
	if c.device == nil {
		if c.device, c.releaseDevice, err = config.openByGUID(c.at); err != nil {
			return err
		}
	}
	c.port, err = portFor(c.device, c.at)
	return err
}

// equip creates the connection's QP, and what that needs.
func (c *Conn) equip(config *Config) (err error) {
	c.pd, c.sharesDevice = config.PD, config.ShareDevice
	if c.pd == nil {
		if c.pd, err = c.device.AllocPD(); err != nil {
			return err
		}
		c.own = append(c.own, c.pd)
	}
	qp := config.QP
	if qp.Type != verbs.RC {
		return channel.Refuse(syscall.EINVAL, "connections have RC queue pairs, not %v", qp.Type)
	}
	if qp.Port != 0 && qp.Port != c.port {
		return channel.Refuse(syscall.EINVAL, "the QP is to be on port %d, and %v is on port %d",
			qp.Port, c.local.Addr(), c.port)
	}
	qp.Port = c.port
	if qp.SendCQ == nil {
		depth := cmp.Or(qp.SendDepth, defaultDepth) + cmp.Or(qp.RecvDepth, defaultDepth)
		if qp.SendCQ, err = c.device.CreateCQ(depth); err != nil {
			return err
		}
		c.own = append(c.own, qp.SendCQ)
	}
	if c.qp, err = c.pd.CreateQP(qp); err != nil || !c.driverConnects() {
		return err
	}
	// As with librdmacm, the QP waits for its driver in RTR, and has no path.
	return c.qp.Modify(func(attr *verbs.QPAttr) {
		attr.State, attr.Address, attr.MTU = verbs.StateRTR, verbs.Address{}, 0
	})
}

// driverConnects reports whether the handshake itself takes the QP to RTS, as on iWARP.
func (c *Conn) driverConnects() bool { return c.id.channel.iWARPRules && c.device.Info().IWARP }

func (c *Conn) prepare(prepare func(*Conn) ([]byte, error)) ([]byte, error) {
	if prepare == nil {
		return nil, nil
	}
	return prepare(c)
}

// param returns this end's half of the handshake.
func (c *Conn) param(data []byte) abi.CMConnParam {
	reads := uint8(c.qp.Endpoint().MaxReads)
	param := abi.CMConnParam{
		Valid: 1, QPNum: uint32(c.qp.Number()), ResponderResources: reads, InitiatorDepth: reads,
		RetryCount: maxRetries, RNRRetryCount: verbs.RetryForever,
	}
	if c.qp.Config().SRQ != nil {
		param.SRQ = 1
	}
	param.PrivateDataLen = uint8(copy(param.PrivateData[:], data))
	return param
}

// connectQP takes the QP to RTS with what the handshake has settled.
func (c *Conn) connectQP() error {
	if c.driverConnects() {
		return nil
	}
	initial, err := askAbout[abi.CMQPAttr](c.id, abi.CMCmdInitQPAttr, uint32(ib.Init))
	if err != nil {
		return err
	}
	rtr, err := askAbout[abi.CMQPAttr](c.id, abi.CMCmdInitQPAttr, uint32(ib.RTR))
	if err != nil {
		return err
	}
	rts, err := askAbout[abi.CMQPAttr](c.id, abi.CMCmdInitQPAttr, uint32(ib.RTS))
	if err != nil {
		return err
	}
	path, err := c.path(&rtr.AHAttr)
	if err != nil {
		return err
	}
	peer := verbs.Endpoint{QPN: verbs.QPN(rtr.DestQPNum), PSN: verbs.PSN(rtr.RQPSN)}
	return c.qp.Connect(peer, func(attr *verbs.QPAttr) {
		attr.Address, attr.PKeyIndex = path, initial.PKeyIndex
		attr.MTU, attr.SendPSN = ib.MTU(rtr.PathMTU).Bytes(), verbs.PSN(rts.SQPSN)
		attr.MaxReads = min(attr.MaxReads, int(rts.MaxRdAtomic))
		attr.Retries, attr.RNRRetries = int(rts.RetryCnt), int(rts.RNRRetry)
		attr.Timeout = 0
		if rts.Timeout != 0 {
			attr.Timeout = roce.Timeout(rts.Timeout).Duration()
		}
	})
}

// path returns the way that rdma_cm has chosen, with its version of RoCE.
func (c *Conn) path(chosen *abi.AHAttr) (verbs.Address, error) {
	to, grh := verbs.Address{LID: chosen.DLID, SL: chosen.SL}, &chosen.GRH
	if chosen.IsGlobal == 0 {
		return to, nil
	}
	to.GID, to.Source = ib.GID(grh.DGID), c.at.gid
	to.HopLimit, to.TrafficClass, to.FlowLabel = grh.HopLimit, grh.TrafficClass, grh.FlowLabel
	port, err := c.device.QueryPort(c.port)
	if index := int(grh.SGIDIndex); index < len(port.GIDs) && c.at.isOn(c.device) {
		to.RoCEv1 = port.GIDTypes[index] == verbs.GIDRoCEv1
	}
	return to, err
}
