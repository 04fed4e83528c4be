package verbs_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

// behaviour is something that every device must do if it claims the features involved.
// In a scene, a is the requester and b the responder.
type behaviour struct {
	name string
	// config is that of both QPs.
	config verbs.QPConfig
	// a and b say which devices can play each part; nil admits all.
	a, b capability
	// alone runs it on each device with itself, instead of on every pair.
	alone bool
	// manual leaves the peers unconnected.
	manual bool
	// notOnKernel marks what the kernel's Soft-RoCE does not do.
	notOnKernel bool
	tune        func(*verbs.QPAttr)
	run         func(s *scene, a, b *peer)
}

type capability func(verbs.DeviceInfo) bool

func does(ops ...verbs.Op) capability {
	return func(d verbs.DeviceInfo) bool {
		return !slices.ContainsFunc(ops, func(op verbs.Op) bool { return !slices.Contains(d.Ops, op) })
	}
}

func hasSRQ(d verbs.DeviceInfo) bool { return d.MaxSRQDepth > 0 }

func (c capability) admits(d verbs.DeviceInfo, t verbs.QPType) bool {
	return slices.Contains(d.QPTypes, t) && (c == nil || c(d))
}

func behaviours() []behaviour {
	return slices.Concat(operations(), failures(), memory(), queues(), datagrams(), xrc(), corners(), commands(), frames())
}

// TestBehaviour runs each behaviour on every pair of devices that claims it.
func TestBehaviour(t *testing.T) {
	onEachHost(t, func(t *testing.T, host verbs.Host) {
		for _, name := range playAll(t, host, behaviours()) {
			if !outside() {
				t.Errorf("no device claims %q", name)
			}
		}
	})
}

// TestVariants runs the behaviours on the models and the modes that are not among the default devices.
func TestVariants(t *testing.T) {
	if outside() {
		t.Skip("whoever starts the tests chooses the devices")
	}
	for _, spec := range []string{
		"rxe,mtu=1024", "mlx4,mode=infiniband,cqe=32", "erdma,mode=roce,doorbell=shared", "mlx5", "mlx5,mode=infiniband",
	} {
		t.Run(spec, func(t *testing.T) {
			onEachHost(t, func(t *testing.T, host verbs.Host) { playAll(t, host, behaviours()) }, spec)
		})
	}
}

// TestVirtualTime runs the behaviours inside synctest bubbles.
func TestVirtualTime(t *testing.T) {
	if outside() {
		t.Skip("only an emulator in the process has virtual time")
	}
	for _, d := range devicesOf(t, defaultHost(t)) {
		for _, behaviour := range behaviours() {
			if behaviour.suits(d, d) {
				t.Run(behaviour.name+"/"+d.Name, func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) { behaviour.play(t, verbstest.NewFabric(t, d.Model).Host(), "", "") })
				})
			}
		}
	}
}

// playAll returns the names of the behaviours that no pair could play.
func playAll(t *testing.T, host verbs.Host, all []behaviour) (unplayed []string) {
	devices := devicesOf(t, host)
	for _, behaviour := range all {
		played := false
		for _, a := range devices {
			for _, b := range devices {
				if behaviour.suits(a, b) {
					played = true
					t.Run(behaviour.name+"/"+a.Name+"-"+b.Name, func(t *testing.T) { behaviour.play(t, host, a.Name, b.Name) })
				}
			}
		}
		if !played {
			unplayed = append(unplayed, behaviour.name)
		}
	}
	return unplayed
}

func (b behaviour) suits(requester, responder verbs.DeviceInfo) bool {
	if b.alone && requester.Name != responder.Name || b.notOnKernel && *onKernel {
		return false
	}
	return b.a.admits(requester, b.config.Type) && b.b.admits(responder, b.config.Type)
}

func (b behaviour) play(t *testing.T, host verbs.Host, requester, responder string) {
	s := &scene{T: t, ctx: patience(t), fabric: verbstest.Attach(t, host)}
	first, second := s.newPeer(requester, b.config), s.newPeer(responder, b.config)
	switch {
	case b.tune != nil:
		s.fabric.Connect(first.Peer, second.Peer, b.tune)
	case !b.manual:
		s.fabric.Connect(first.Peer, second.Peer)
	}
	b.run(s, first, second)
	first.idle()
	second.idle()
}

type scene struct {
	*testing.T
	ctx    context.Context
	fabric *verbstest.Fabric
}

type peer struct {
	*verbstest.Peer
	s    *scene
	info verbs.DeviceInfo
}

func (s *scene) newPeer(device string, config verbs.QPConfig) *peer {
	s.Helper()
	p := &peer{Peer: s.fabric.NewPeer(device, config), s: s}
	p.info = p.Device.Info()
	s.Cleanup(func() { check(s, p.Device.Close()) }) // with all that the scene added
	return p
}

// with returns the peer with another QP in place of its own.
func (p *peer) with(config verbs.QPConfig) *peer {
	p.s.Helper()
	changed := *p.Peer
	if config.SendCQ == nil {
		config.SendCQ = p.CQ
	}
	changed.CQ, changed.QP = config.SendCQ, must(p.PD.CreateQP(config))(p.s)
	return &peer{&changed, p.s, p.info}
}

func (s *scene) connect(a, b *peer, tune ...func(*verbs.QPAttr)) {
	s.Helper()
	s.fabric.Connect(a.Peer, b.Peer, tune...)
}

func (p *peer) send(wrs ...verbs.SendWR) {
	p.s.Helper()
	for i := range wrs {
		if wrs[i].To == (verbs.Destination{}) {
			wrs[i].To = p.To
		}
	}
	check(p.s, p.QP.PostSend(wrs...))
}

func (p *peer) receive(id uint64, offset, n int) {
	p.s.Helper()
	check(p.s, p.QP.PostRecv(verbs.RecvWR{ID: id, Local: p.MR.SGE(offset, n)}))
}

func (p *peer) next() verbs.Completion {
	p.s.Helper()
	var c [1]verbs.Completion
	must(p.CQ.Wait(p.s.ctx, c[:]))(p.s)
	return c[0]
}

// completes requires the next completion to be a success.
func (p *peer) completes(id uint64, op verbs.Op) verbs.Completion {
	p.s.Helper()
	c := p.next()
	check(p.s, c.Err())
	if c.ID != id || c.Op != op || c.QPN != p.QP.Number() {
		p.s.Fatalf("got %v %d on QP %#x, want %v %d on %v", c.Op, c.ID, c.QPN, op, id, p.QP)
	}
	return c
}

// do posts one request and requires it to succeed.
func (p *peer) do(wr verbs.SendWR) verbs.Completion {
	p.s.Helper()
	wr.ID = rand.Uint64()
	p.send(wr)
	switch wr.Op {
	case verbs.OpSendImm, verbs.OpSendInvalidate:
		return p.completes(wr.ID, verbs.OpSend)
	case verbs.OpWriteImm:
		return p.completes(wr.ID, verbs.OpWrite)
	}
	return p.completes(wr.ID, wr.Op)
}

// erdmaStatuses holds what erdma reports for the statuses that its completion entry cannot express.
var erdmaStatuses = map[verbs.Status]verbs.Status{
	verbs.StatusLocalProtection:  verbs.StatusLocalAccess,
	verbs.StatusBadResponse:      verbs.StatusGeneral,
	verbs.StatusRemoteInvalid:    verbs.StatusGeneral,
	verbs.StatusRemoteOperation:  verbs.StatusGeneral,
	verbs.StatusRNRRetryExceeded: verbs.StatusRetryExceeded,
}

// failsReceive is like fails, for a receive whose buffer was at fault. erdma has one status for all those.
func (p *peer) failsReceive(id uint64, status verbs.Status) {
	p.s.Helper()
	if p.info.Model == "erdma" {
		status = verbs.StatusRemoteAccess
	}
	p.fails(id, orOnKernel(status, verbs.StatusLocalOperation))
}

// fails requires the next completion to have a status.
func (p *peer) fails(id uint64, status verbs.Status) {
	p.s.Helper()
	if substitute, ok := erdmaStatuses[status]; ok && p.info.Model == "erdma" {
		status = substitute
	}
	c := p.next()
	if c.ID != id || c.Status != status || c.QPN != p.QP.Number() {
		p.s.Fatalf("got %v for request %d on QP %#x (%v), want %v for %d on %v", c.Status, c.ID, c.QPN, c.Err(), status, id, p.QP)
	}
}

// refused posts one request and requires it to fail.
func (p *peer) refused(wr verbs.SendWR, status verbs.Status) {
	p.s.Helper()
	wr.ID = rand.Uint64()
	p.send(wr)
	p.fails(wr.ID, status)
}

// idle requires that no completion is waiting.
func (p *peer) idle() {
	p.s.Helper()
	var c [1]verbs.Completion
	if must(p.CQ.Poll(c[:]))(p.s) > 0 {
		p.s.Errorf("unexpected completion %+v", c[0])
	}
}

func (p *peer) moveTo(state verbs.State) {
	p.s.Helper()
	check(p.s, p.QP.Modify(func(attr *verbs.QPAttr) { attr.State = state }))
}

func (p *peer) reachesError() {
	p.s.Helper()
	eventually(p.s, p.QP.String()+" is in ERR", func() bool { return must(p.QP.Query())(p.s).State == verbs.StateError })
}

func (p *peer) hears(t verbs.EventType, about verbs.Resource) {
	p.s.Helper()
	if got, want := must(p.Device.NextEvent(p.s.ctx))(p.s), (verbs.Event{Type: t, Resource: about}); got != want {
		p.s.Fatalf("got the event %q, want %q", got, want)
	}
}

// fill writes bytes that are not zero and depend on their place, and returns a copy.
func (p *peer) fill(offset, n int) []byte {
	data := pattern(uint64(offset+n), n)
	copy(p.MR.Bytes()[offset:], data)
	return data
}

func pattern(seed uint64, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data)
	for i := range data {
		data[i] |= 1
	}
	return data
}

// holds requires data at offset, with an untouched byte after it.
func (p *peer) holds(offset int, data []byte) {
	p.s.Helper()
	sameBytes(p.s, p.MR.Bytes()[offset:offset+len(data)+1], append(slices.Clip(data), 0))
}

func sameBytes(tb testing.TB, got, want []byte) {
	tb.Helper()
	if bytes.Equal(got, want) {
		return
	}
	i := 0
	for i < min(len(got), len(want)) && got[i] == want[i] {
		i++
	}
	tb.Fatalf("%d bytes differ from the %d wanted at %d: got %.8x, want %.8x", len(got), len(want), i, got[i:], want[i:])
}
