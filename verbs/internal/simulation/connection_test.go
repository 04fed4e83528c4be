package simulation_test

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"testing/synctest"
	"time"

	"github.com/rxed-project/rxed/verbs"
)

const (
	// depth bounds the outstanding requests of a queue, each of which has a slot of its own.
	depth      = 8
	maxMessage = 20_000
	slotSize   = maxMessage + verbs.GRHSize
	targetSize = 2 * maxMessage
	qkey       = 7
)

// connection is two QPs that talk only to each other.
type connection struct {
	kind verbs.QPType
	a, b *end
	// doomed says that something was done which may fail the QPs. Until then, no request may fail.
	doomed bool
	// lossy says that an unreliable message may have been lost or repeated.
	lossy bool
	// flushing says that both ends have been moved to ERR.
	flushing bool
}

// end is one QP, with the model of what it has posted.
type end struct {
	*world
	*connection
	program *program
	peer    *end
	pd      *verbs.PD
	qp      *verbs.QP
	cq      *verbs.CQ
	srq     *verbs.SRQ
	to      verbs.Destination
	// sendSlots and receiveSlots hold local buffers. Only the peer's requests reach target.
	sendSlots, receiveSlots, target *verbs.MR
	// resources is closed from the last to the first.
	resources []io.Closer

	model
	// frozen is the end's memory as its program died.
	frozen []byte
}

func (e *end) String() string { return fmt.Sprintf("%v of %v", e.qp, e.pd.Device()) }

func qpConfig(kind verbs.QPType) verbs.QPConfig {
	return verbs.QPConfig{Type: kind, SendDepth: depth, RecvDepth: depth, SendSGEs: 2, QKey: qkey}
}

func (w *world) createEnd(c *connection, p *program) *end {
	config := qpConfig(c.kind)
	config.SendCQ = must(p.device.CreateCQ(4 * depth))(w)
	resources := []io.Closer{config.SendCQ}
	if p.device.Info().MaxSRQDepth > 0 && c.kind != verbs.UC && w.chance(4) {
		config.SRQ = must(p.pd.CreateSRQ(verbs.SRQConfig{Depth: depth}))(w)
		resources = append(resources, config.SRQ)
	}
	qp := must(p.pd.CreateQP(config))(w)
	return w.newEnd(c, p, p.pd, qp, append(resources, qp)...)
}

func (w *world) newEnd(c *connection, p *program, pd *verbs.PD, qp *verbs.QP, resources ...io.Closer) *end {
	e := &end{world: w, connection: c, program: p, pd: pd, qp: qp, cq: qp.Config().SendCQ, srq: qp.Config().SRQ, model: newModel()}
	w.Cleanup(func() { _ = pd.Device().Close() }) // after a failure, which leaves memory pinned
	register := func(size int) *verbs.MR {
		if w.chance(2) {
			return must(pd.AllocMR(size, verbs.FullAccess))(w)
		}
		return must(pd.RegisterMR(make([]byte, size), verbs.FullAccess))(w)
	}
	e.sendSlots, e.receiveSlots, e.target = register(depth*slotSize), register(depth*slotSize), register(targetSize)
	e.resources = slices.Concat(resources, []io.Closer{e.sendSlots, e.receiveSlots, e.target})
	return e
}

func (e *end) face(peer *end) {
	there := peer.qp.Endpoint()
	if e.kind == verbs.UD {
		e.to = verbs.Destination{AH: must(e.pd.CreateAH(verbs.Address{GID: there.GID}))(e.world), QPN: there.QPN, QKey: qkey}
		e.resources = append(e.resources, e.to.AH)
		return
	}
	reads := pick(e.world, 1, 4, 16)
	e.check(e.qp.Connect(there, func(attr *verbs.QPAttr) { attr.RNRWait, attr.MaxReads = 20*time.Millisecond, reads }))
}

func (e *end) moveTo(state verbs.State) {
	e.check(e.qp.Modify(func(attr *verbs.QPAttr) { attr.State = state }))
}

// disturb does something that must not disturb the traffic.
func (e *end) disturb() {
	switch info := e.pd.Device().Info(); {
	case info.ResizeCQ && e.chance(2):
		e.trace("%v resizes its CQ", e)
		e.check(e.cq.Resize(pick(e.world, 4*depth, 64*depth)))
	case !info.IWARP && !e.doomed && e.kind == verbs.RC:
		e.trace("%v pauses", e)
		e.moveTo(verbs.StateSQD)
		time.Sleep(time.Millisecond)
		e.moveTo(verbs.StateRTS)
	}
}

// doom fails the QP in one of several ways.
func (e *end) doom() {
	e.doomed = true
	switch n := e.IntN(3); {
	case n == 0 && e.kind == verbs.RC:
		e.postBadKey()
	case n == 1:
		e.removeFault(e.addFault(fmt.Sprintf("qp-error,qp=%#x", e.qp.Number())))
	default:
		e.trace("%v moves to ERR", e)
		e.moveTo(verbs.StateError)
	}
}

func (e *end) memory() []byte {
	return slices.Concat(e.sendSlots.Bytes(), e.receiveSlots.Bytes(), e.target.Bytes())
}

func (e *end) freezeIfDead() {
	if e.program.dead {
		e.frozen = e.memory()
	}
}

// settle waits for every request of both ends to finish, and checks their memory.
func (c *connection) settle() {
	living := slices.DeleteFunc([]*end{c.a, c.b}, func(e *end) bool { return e.program.dead })
	await := func(what string, pending func(*end) bool) {
		for start := time.Now(); slices.ContainsFunc(living, pending); time.Sleep(5 * time.Millisecond) {
			if time.Since(start) > time.Minute {
				c.a.Fatalf("%v and %v still wait for %s", c.a, c.b, what)
			}
			for _, e := range living {
				e.poll()
				if e.received+len(e.receives) < len(e.peer.messages) && !c.flushing {
					e.postReceives(depth)
				}
			}
		}
	}
	await("their sends", func(e *end) bool { return len(e.requests) > 0 })
	if !c.doomed && (c.kind == verbs.RC || !c.lossy) {
		await("their messages", func(e *end) bool { return e.received < len(e.peer.messages) })
	}
	c.doomed, c.flushing = true, true
	for _, e := range living {
		e.moveTo(verbs.StateError)
	}
	await("the flush", func(e *end) bool { return len(e.receives) > 0 && e.srq == nil })
	c.a.checkMemory()
	c.b.checkMemory()
}

func (e *end) checkMemory() {
	if e.frozen != nil && !bytes.Equal(e.frozen, e.memory()) {
		e.Fatalf("the memory of %v changed after its program had died", e)
	}
	e.peer.checkTarget(e.target.Bytes())
}

func (e *end) close() {
	// The QP goes first, so that no region is closed under its work.
	e.check(e.qp.Close())
	for _, r := range slices.Backward(e.resources) {
		e.check(r.Close())
	}
	synctest.Wait()
}
