package verbs

import (
	"cmp"
	"net/netip"
	"time"
)

const (
	defaultReads   = 16
	defaultTimeout = 60 * time.Millisecond
	defaultRNRWait = 640 * time.Microsecond
)

// Endpoint is what a peer must know to connect to a QP. It suits encoding/json and encoding/gob.
type Endpoint struct {
	GID netip.Addr
	LID uint16
	QPN QPN
	// PSN is that of the QP's first packet.
	PSN PSN
	// MTU and MaxReads are the QP's limits. A connection takes the lower of each; 0 sets no limit.
	MTU, MaxReads int
}

// Endpoint returns what a peer passes to [QP.Connect].
func (qp *QP) Endpoint() Endpoint { return qp.endpoint }

// Connect takes a new or reset QP to [StateRTS], facing the peer, which must do
// the same. The peer gets every remote right that a region grants, lost packets
// are resent 7 times after 67 ms, and a send waits for a receive for ever.
// Each tune function may change these or any other attributes first.
// A UD or raw packet QP has no peer; after a reset, pass the zero Endpoint.
func (qp *QP) Connect(peer Endpoint, tune ...func(*QPAttr)) error {
	current, err := qp.Query()
	if err != nil {
		return err
	}
	if current.State > StateInit {
		return failed("connect "+qp.name, invalid("it is already in %s; move it to RESET first", current.State))
	}
	attr := qp.defaults()
	if current.State == StateInit {
		attr.Access, attr.QKey, attr.PKeyIndex = current.Access, current.QKey, current.PKeyIndex
	}
	attr.Address = Address{GID: peer.GID, LID: peer.LID}
	if qp.endpoint.GID.BitLen() == plain(peer.GID).BitLen() {
		attr.Address.Source = qp.endpoint.GID
	}
	attr.DestQPN, attr.RecvPSN = peer.QPN, peer.PSN
	attr.MTU = min(attr.MTU, cmp.Or(peer.MTU, attr.MTU))
	attr.MaxReads = min(attr.MaxReads, cmp.Or(peer.MaxReads, attr.MaxReads))
	for _, f := range tune {
		f(&attr)
	}
	return qp.advance(current, attr, StateRTS)
}

func (qp *QP) defaults() QPAttr {
	attr := QPAttr{
		SendPSN: qp.endpoint.PSN, MTU: qp.endpoint.MTU, MaxReads: qp.endpoint.MaxReads,
		MaxDestReads: qp.endpoint.MaxReads, Timeout: defaultTimeout, Retries: 7, RNRWait: defaultRNRWait,
		RNRRetries: RetryForever,
	}
	if !qp.config.Type.connected() {
		attr.QKey = qp.config.QKey
		return attr
	}
	attr.Access = RemoteWrite | RemoteRead
	if qp.device.atomics {
		attr.Access |= RemoteAtomic
	}
	if qp.device.ops&(1<<OpFlush) != 0 {
		attr.Access |= FlushGlobal | FlushPersistent
	}
	return attr
}

// advance moves the QP state by state to last, setting at each step the attributes that belong to it.
func (qp *QP) advance(current, wanted QPAttr, last State) error {
	mask := changes(&current, &wanted) & settableInInit
	for from := current.State; from < last; from++ {
		wanted.State = from + 1
		if err := qp.modify(from, &wanted, mask); err != nil {
			return err
		}
		mask = 0
	}
	return nil
}
