package verbstest

import (
	"cmp"
	"slices"
	"testing"

	"github.com/rxed-project/rxed/verbs"
)

const (
	regionSize = 1 << 20
	// cqDepth holds the completions of two queues of the default depth, as any device rounds it.
	cqDepth = 1024
)

// Peer is one end of a conversation, on an open device of its own. The fabric closes its resources.
type Peer struct {
	Device *verbs.Device
	PD     *verbs.PD
	// CQ takes the completions of both sends and receives.
	CQ *verbs.CQ
	QP *verbs.QP
	// MR is 1 MiB of zeros, with every right that the device has.
	MR *verbs.MR
	// To is the other end, for the work requests of a connected UD peer.
	To verbs.Destination

	own []verbs.Resource
}

// Pair returns two connected RC peers on an rxe device of a new fabric.
func Pair(tb testing.TB) (a, b *Peer) {
	tb.Helper()
	return NewFabric(tb, "rxe").Pair("", verbs.RC)
}

// Pair returns two connected peers of type RC, UC or UD on a device, or on the first if its name is empty.
func (f *Fabric) Pair(device string, t verbs.QPType) (a, b *Peer) {
	f.tb.Helper()
	a, b = f.NewPeer(device, verbs.QPConfig{Type: t}), f.NewPeer(device, verbs.QPConfig{Type: t})
	f.Connect(a, b)
	return a, b
}

// NewPeer returns a peer that is not yet connected. Leave the queues in config nil.
func (f *Fabric) NewPeer(device string, config verbs.QPConfig) *Peer {
	f.tb.Helper()
	p := new(Peer)
	p.Device = f.open(device, &p.own)
	info := p.Device.Info()

	var err error
	p.PD, err = p.Device.AllocPD()
	f.check(err)
	// Devices round each depth up, to less than twice what was asked.
	depth := min(cqDepth+2*(config.SendDepth+config.RecvDepth), info.MaxCQDepth)
	p.CQ, err = p.Device.CreateCQ(depth)
	f.check(err)
	config.SendCQ = cmp.Or(config.SendCQ, p.CQ)
	p.QP, err = p.PD.CreateQP(config)
	f.check(err)

	access := verbs.FullAccess
	if slices.Contains(info.Ops, verbs.OpBind) {
		access |= verbs.WindowBind
	}
	if slices.Contains(info.Ops, verbs.OpFlush) {
		access |= verbs.FlushGlobal
	}
	p.MR, err = p.PD.AllocMR(regionSize, access)
	f.check(err)
	p.own = p.Device.Resources()
	return p
}

// Connect connects two peers, passing tune to [verbs.QP.Connect]. For UD peers it sets To instead.
func (f *Fabric) Connect(a, b *Peer, tune ...func(*verbs.QPAttr)) {
	f.tb.Helper()
	f.check(a.connect(b, tune))
	f.check(b.connect(a, tune))
}

func (p *Peer) connect(other *Peer, tune []func(*verbs.QPAttr)) error {
	there := other.QP.Endpoint()
	if p.QP.Config().Type != verbs.UD {
		return p.QP.Connect(there, tune...)
	}
	ah, err := p.PD.CreateAH(verbs.Address{GID: there.GID, LID: there.LID, Source: p.QP.Endpoint().GID})
	if err == nil {
		p.own = append(p.own, ah)
		p.To = verbs.Destination{AH: ah, QPN: there.QPN, QKey: other.QP.Config().QKey}
	}
	return err
}
