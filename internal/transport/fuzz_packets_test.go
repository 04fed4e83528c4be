package transport_test

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/device/nic/nictest"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

// The victim's memory is slots. Odd ones are registered for some use, and even ones guard them.
const (
	slotSize = 1024

	openSlot     = 1 // for every remote access
	readOnlySlot = 3
	localSlot    = 5 // for receives and the results of reads
	foreignSlot  = 7 // open, but in another PD
	slotCount    = 9

	victimMTU  = 256
	victimQKey = 0x11
	victimSRQ  = 0x40
	// victimPSN makes sequence numbers wrap early.
	victimPSN = roce.MaxPSN - 3
)

var (
	victimAddr, peerAddr = netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2")
	victimTypes          = []ib.QPType{ib.RC, ib.UC, ib.UD, ib.XRCTarget, ib.XRCInitiator}
)

func slotAddr(slot int) uint64 { return nictest.Base + uint64(slot)*slotSize }

// victim is a process with work under way on a QP of each type, and the link that a hostile peer is on.
type victim struct {
	link.Link
	t         *testing.T
	clock     *clock.Clock
	fabric    *link.Fabric
	port      *link.Port
	engine    *transport.Engine
	memory    nictest.Memory
	keys      [slotCount]roce.Key
	qps       []*transport.QP
	bystander *transport.QP
	// unfinished holds the IDs of the requests that the transport has taken and not completed.
	unfinished map[uint64]bool
	lastID     uint64
}

// victimQueues has a few sends, and a few receives.
type victimQueues struct {
	*victim
	sends    []ib.Opcode
	receives uint32
}

func (v *victim) takeID() uint64 {
	v.lastID++
	v.unfinished[v.lastID] = true
	return v.lastID
}

func (q *victimQueues) NextSend(r *ib.SendRequest) bool {
	if len(q.sends) == 0 {
		return false
	}
	r.ID, r.Opcode, r.Signaled, q.sends = q.takeID(), q.sends[0], true, q.sends[1:]
	sge := ib.SGE{Addr: slotAddr(localSlot), Length: victimMTU + 8, Key: q.keys[localSlot]}
	if r.Opcode == ib.FetchAdd {
		sge.Length = 8
	}
	r.SGEs = append(r.SGEs, sge)
	return true
}

func (*victimQueues) ReleaseSends(uint32) {}

func (q *victimQueues) NextReceive(r *ib.ReceiveRequest) bool {
	if q.receives == 0 {
		return false
	}
	q.receives--
	r.ID = q.takeID()
	r.SGEs = append(r.SGEs,
		ib.SGE{Addr: slotAddr(localSlot), Length: 33, Key: q.keys[localSlot]},
		ib.SGE{Addr: slotAddr(localSlot+1) - 500, Length: 500, Key: q.keys[localSlot]})
	return true
}

func (q *victimQueues) Waiting() uint32 { return q.receives }

func (v *victim) Push(c *ib.Completion) bool {
	if !v.unfinished[c.ID] {
		v.t.Errorf("a completion for no unfinished request: %+v", *c)
	}
	delete(v.unfinished, c.ID)
	return true
}

func (*victim) Publish() bool { return false }

func (*victim) Budget() int { return 64 << 10 }

// Send checks what goes to the peer.
func (v *victim) Send(_ *link.Port, _ *link.Path, packets []roce.Packet) {
	for _, p := range packets {
		if err := new(roce.Packet).Decode(p.Append(nil)); err != nil || len(p.Payload) > victimMTU {
			v.t.Errorf("sent a malformed packet, %+v: %v", p, err)
		}
	}
}

// guardedMemory fails the test when the transport touches what no key of its PD opens.
type guardedMemory struct {
	*nictest.Memory
	t *testing.T
}

func (m guardedMemory) check(spans []memory.Span, slots ...int) {
	for _, s := range spans {
		if len(s.Data) > 0 && !slices.ContainsFunc(slots, func(slot int) bool {
			return s.Addr >= slotAddr(slot) && s.Addr < slotAddr(slot+1) &&
				s.Addr+uint64(len(s.Data)) <= slotAddr(slot+1)
		}) {
			m.t.Errorf("touched %d bytes at %#x, outside the slots %v", len(s.Data), s.Addr, slots)
		}
	}
}

func (m guardedMemory) Read(spans []memory.Span) (int, error) {
	m.check(spans, openSlot, readOnlySlot, localSlot)
	return m.Memory.Read(spans)
}

func (m guardedMemory) Write(spans []memory.Span) (int, error) {
	m.check(spans, openSlot, localSlot)
	return m.Memory.Write(spans)
}

func newVictim(t *testing.T) *victim {
	v := &victim{t: t, unfinished: map[uint64]bool{}, memory: nictest.Memory{Bytes: make([]byte, slotCount*slotSize)}}
	v.port = link.NewPort("rxe0", []link.GID{{Addr: victimAddr}}, ib.MTU256)
	s := newSim(t, 0)
	v.clock, v.fabric, v.engine = s.clock, s.fabric, s.engine
	v.port.Link, v.fabric.Ports = v, []*link.Port{v.port}

	const open = ib.LocalWrite | ib.RemoteWrite | ib.RemoteRead | ib.RemoteAtomic | ib.FlushGlobal
	owner, space := &ib.Owner{}, guardedMemory{&v.memory, t}
	domain, xrc := &transport.Domain{Owner: owner, Space: space}, &transport.XRCDomain{}
	register := func(slot int, d *transport.Domain, access ib.Access) {
		extent := transport.Extent{Domain: d, Start: slotAddr(slot), Addr: slotAddr(slot), Length: slotSize,
			Access: access}
		region, err := v.engine.NewRegion(extent, 0)
		if err != nil {
			t.Fatal(err)
		}
		v.keys[slot] = region.Key()
	}
	register(openSlot, domain, open)
	register(readOnlySlot, domain, ib.RemoteRead)
	register(localSlot, domain, ib.LocalWrite)
	register(foreignSlot, &transport.Domain{Owner: owner, Space: space}, open)

	cq := v.engine.NewCQ(transport.CQConfig{Owner: owner, Port: v.port, Ring: v})
	v.engine.AddSRQ(&transport.SRQ{
		Number: victimSRQ, Domain: domain, Ring: &victimQueues{victim: v, receives: 3}, XRC: xrc, CQ: cq,
		Raise: func(ib.Event) {},
	})
	connect := func(kind ib.QPType, peer netip.Addr, sends ...ib.Opcode) *transport.QP {
		queues := &victimQueues{victim: v, sends: sends, receives: 3}
		config := transport.QPConfig{
			QPN: roce.QPN(0x20 + len(v.qps)), Type: kind, Owner: owner, Port: v.port, Domain: domain,
			Sends: queues, Receives: queues, SendCQ: cq, ReceiveCQ: cq, Raise: func(ib.Event) {},
			Changed: func(ib.QPState) {},
		}
		switch kind {
		case ib.XRCTarget:
			config.Domain, config.XRC, config.Sends, config.Receives, config.SendCQ, config.ReceiveCQ = nil, xrc, nil,
				nil, nil, nil
		case ib.XRCInitiator:
			config.Receives, config.ReceiveCQ = nil, nil
		}
		qp := v.engine.NewQP(config)
		for _, state := range []ib.QPState{ib.Init, ib.RTR, ib.RTS} {
			qp.Modify(ib.Attributes{
				State: state, Access: open, QKey: victimQKey, PathMTU: ib.MTU256, DestQPN: 9, ReceivePSN: victimPSN,
				SendPSN: victimPSN,
				Timeout: 14, RetryCount: 3, RNRRetry: 2, MinRNRTimer: 1, MaxReads: 2, MaxDestReads: 2,
			}, &link.Path{Src: victimAddr, Dst: peer})
		}
		qp.Ring()
		return qp
	}
	for _, kind := range victimTypes {
		var sends []ib.Opcode
		if kind == ib.RC || kind == ib.XRCInitiator {
			sends = []ib.Opcode{ib.Send, ib.Read, ib.FetchAdd, ib.Write}
		}
		v.qps = append(v.qps, connect(kind, peerAddr, sends...))
	}
	v.bystander = connect(ib.RC, peerAddr.Next())
	v.qps = append(v.qps, v.bystander)
	v.settle()
	return v
}

func (v *victim) settle() {
	for turns := 0; v.engine.Work(); turns++ {
		if turns == 1000 {
			v.t.Fatal("the transport does not come to rest")
		}
	}
}

// aim maps a packet's fields onto the victim's numbers, which a fuzzer would never guess.
func (v *victim) aim(p *roce.Packet) {
	p.DestQP = 0x20 + p.DestQP%8
	p.PSN = victimPSN.Add(int(p.PSN))
	if p.RKey < slotCount {
		p.VA, p.RKey = p.VA+slotAddr(int(p.RKey)), v.keys[p.RKey]
	}
	if p.Invalidate < slotCount {
		p.Invalidate = v.keys[p.Invalidate]
	}
}

// A script is steps: a pause, a length, and a packet of that length. A pause of 0 continues the burst.
func appendStep(script []byte, pause uint8, p roce.Packet) []byte {
	p.PKey = roce.DefaultPKey
	return p.Append(binary.BigEndian.AppendUint16(append(script, pause), uint16(p.Len())))
}

func (v *victim) play(script []byte) {
	var burst []roce.Packet
	for len(script) >= 3 {
		pause, length := int(script[0]), min(int(binary.BigEndian.Uint16(script[1:])), len(script)-3)
		var p roce.Packet
		if p.Decode(script[3:3+length]) == nil {
			v.aim(&p)
			burst = append(burst, p)
		}
		script = script[3+length:]
		if len(burst) > 0 && (pause > 0 || len(script) < 3) {
			v.fabric.Arrive(v.port, &link.Path{Src: peerAddr, Dst: victimAddr}, burst)
			burst = nil
			v.clock.Advance(v.clock.Now().Add(time.Duration(pause*pause) * 10 * time.Microsecond))
			v.settle()
		}
	}
}

// conversations returns a valid script for each QP: requests of every kind, and the answers to its own.
func conversations() (scripts [][]byte) {
	full, short := bytes.Repeat([]byte{1}, victimMTU), []byte{2, 2, 2, 2, 2, 2, 2, 2}
	type step struct {
		operation roce.Operation
		psn       roce.PSN
		length    uint32
		payload   []byte
	}
	steps := []step{
		{roce.SendOnly, 0, 0, short}, {roce.SendFirst, 1, 0, full}, {roce.SendLastImmediate, 2, 0, short},
		{roce.WriteFirst, 3, victimMTU + 8, full}, {roce.WriteLast, 4, 0, short},
		{roce.WriteOnlyImmediate, 5, 8, short},
		{roce.ReadRequest, 6, 2 * victimMTU, nil}, {roce.ReadRequest, 7, victimMTU, nil}, {roce.FetchAdd, 8, 0, nil},
		{roce.CompareSwap, 9, 0, nil}, {roce.FetchAdd, 8, 0, nil}, {roce.AtomicWrite, 10, 8, short},
		{roce.Flush, 11, 8, nil},
		{roce.Acknowledge, 1, 0, nil}, {roce.ReadResponseFirst, 2, 0, full}, {roce.ReadResponseLast, 3, 0, short},
		{roce.AtomicAcknowledge, 4, 0, nil}, {roce.Acknowledge, 6, 0, nil},
	}
	for i, service := range []roce.Service{roce.RC, roce.UC, roce.UD, roce.XRC, roce.XRC, roce.RC} {
		var script []byte
		for _, s := range steps {
			if opcode := service.Opcode(s.operation); opcode.Valid() {
				script = appendStep(script, uint8(1-len(s.payload)/victimMTU), roce.Packet{
					Opcode: opcode, DestQP: roce.QPN(i), PSN: s.psn, AckReq: true, RKey: openSlot, Length: s.length,
					Payload: s.payload,
					QKey:    victimQKey, SRQ: victimSRQ, Placement: 1, SwapAdd: 1, Syndrome: roce.Ack,
				})
			}
		}
		scripts = append(scripts, script)
	}
	return scripts
}

// The seeds must get past the checks, or the fuzzer would explore only refusals.
func TestFuzzSeedsReachTheirQPs(t *testing.T) {
	v := newVictim(t)
	for _, script := range conversations() {
		v.play(script)
	}
	if c := &v.port.Counters; c.Sends[ib.Success] != 8 || c.Receives[ib.Success] != 10 {
		t.Errorf("completed the sends %v and the receives %v", c.Sends, c.Receives)
	}
}

// FuzzPacketsIntoLiveQPs plays a connected peer that sends what it likes.
func FuzzPacketsIntoLiveQPs(f *testing.F) {
	for _, script := range conversations() {
		f.Add(script)
	}
	for _, syndrome := range []roce.Syndrome{roce.NakSequence, roce.NakRNR(1), roce.NakRemoteAccess} {
		f.Add(appendStep(nil, 9, roce.Packet{Opcode: roce.RC.Opcode(roce.Acknowledge), PSN: 1, Syndrome: syndrome}))
	}
	for slot := range roce.Key(slotCount) {
		write := roce.Packet{Opcode: roce.RC.Opcode(roce.WriteOnly), RKey: slot, VA: slotSize - 8, Length: 8,
			Payload: make([]byte, 8)}
		read := roce.Packet{Opcode: roce.XRC.Opcode(roce.ReadRequest), DestQP: 3, SRQ: victimSRQ, RKey: slot, VA: 1,
			Length: slotSize}
		f.Add(appendStep(appendStep(nil, 1, write), 1, read))
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		v := newVictim(t)
		v.play(script)
		if got := v.bystander.Snapshot(); got.Attributes.State != ib.RTS || got.Received.Packets != 0 {
			t.Errorf("a QP with another peer was reached: %+v", got)
		}
		for _, qp := range v.qps {
			qp.Modify(ib.Attributes{State: ib.Error}, nil)
		}
		v.settle()
		if len(v.unfinished) > 0 {
			t.Errorf("the requests %v never completed", v.unfinished)
		}
	})
}
