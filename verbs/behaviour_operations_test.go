package verbs_test

import (
	"encoding/binary"
	"slices"

	"github.com/rxed-project/rxed/verbs"
)

// sizes lie around the edges of packets, for path MTUs of 1024 and 4096.
var sizes = []int{0, 1, 3, 1023, 1024, 1025, 4096, 4097, 12288, 100_001}

const immediate = 0x01020304

func operations() []behaviour {
	all := slices.Concat(connectedOperations(verbs.RC), connectedOperations(verbs.UC), reliableOperations())
	return append(all, ordering()...)
}

func connectedOperations(t verbs.QPType) []behaviour {
	config := verbs.QPConfig{Type: t}
	return []behaviour{
		{name: t.String() + " send", config: config, run: func(s *scene, a, b *peer) {
			for _, n := range sizes {
				data := a.fill(5, n)
				b.receive(1, 3, n+10)
				a.do(verbs.SendWR{Op: verbs.OpSend, Local: a.MR.SGE(5, n)})
				equal(s, "the length received", b.completes(1, verbs.OpRecv).Length, n)
				b.holds(3, data)
			}
		}},
		{name: t.String() + " send with immediate", config: config, run: func(s *scene, a, b *peer) {
			for _, n := range []int{0, 9000} {
				data := a.fill(0, n)
				b.receive(1, 0, n)
				a.do(verbs.SendWR{Op: verbs.OpSendImm, Local: a.MR.SGE(0, n), Imm: immediate})
				c := b.completes(1, verbs.OpRecvImm)
				equal(s, "the immediate", c.Imm, immediate)
				equal(s, "the length", c.Length, n)
				b.holds(0, data)
			}
		}},
		{name: t.String() + " write", config: config, run: func(_ *scene, a, b *peer) {
			for _, n := range sizes {
				data := a.fill(5, n)
				a.do(verbs.SendWR{Op: verbs.OpWrite, Local: a.MR.SGE(5, n), Remote: b.MR.Remote(3, n)})
				// Over UC, only a later message shows that the write has landed.
				b.receive(1, 0, 0)
				a.do(verbs.SendWR{Op: verbs.OpSend})
				b.completes(1, verbs.OpRecv)
				b.holds(3, data)
			}
		}},
		{name: t.String() + " write with immediate", config: config, run: func(s *scene, a, b *peer) {
			for _, n := range []int{0, 100, 9000} {
				data := a.fill(0, n)
				b.receive(1, 50_000, 8)
				a.do(verbs.SendWR{Op: verbs.OpWriteImm, Local: a.MR.SGE(0, n), Remote: b.MR.Remote(0, n), Imm: immediate})
				c := b.completes(1, verbs.OpRecvWriteImm)
				equal(s, "the immediate", c.Imm, immediate)
				equal(s, "the length", c.Length, n)
				b.holds(0, data)
				b.holds(50_000, nil)
			}
		}},
		{name: t.String() + " inline", config: verbs.QPConfig{Type: t, Inline: 96}, run: func(s *scene, a, b *peer) {
			for n := 1; n <= a.QP.Config().Inline; n++ {
				data := pattern(uint64(n), n)
				scratch := slices.Clone(data)
				b.receive(1, 0, n)
				a.send(verbs.SendWR{Op: verbs.OpWrite, Inline: scratch, Remote: b.MR.Remote(5000, n), Flags: verbs.Unsignaled},
					verbs.SendWR{ID: 2, Op: verbs.OpSend, Inline: scratch})
				clear(scratch)
				a.completes(2, verbs.OpSend)
				equal(s, "the length", b.completes(1, verbs.OpRecv).Length, n)
				b.holds(0, data)
				b.holds(5000, data)
			}
		}},
		{name: t.String() + " gather", config: config, manual: true, run: func(s *scene, a, b *peer) {
			a = a.with(verbs.QPConfig{Type: t, SendSGEs: 3})
			s.connect(a, b)
			data := slices.Concat(a.fill(90_000, 5000), a.fill(7, 1), a.fill(20_000, 4100))
			b.receive(1, 0, len(data))
			a.do(verbs.SendWR{Local: a.MR.SGE(90_000, 5000), More: []verbs.SGE{a.MR.SGE(7, 1), a.MR.SGE(0, 0), a.MR.SGE(20_000, 4100)}})
			b.completes(1, verbs.OpRecv)
			b.holds(0, data)
		}},
		{
			name: t.String() + " scatter", config: config, manual: true, b: func(d verbs.DeviceInfo) bool { return d.MaxReadSGEs >= 3 },
			run: func(s *scene, a, b *peer) {
				b = b.with(verbs.QPConfig{Type: t, RecvSGEs: 3})
				s.connect(a, b)
				data := a.fill(0, 9000)
				check(s, b.QP.PostRecv(verbs.RecvWR{Local: b.MR.SGE(90_000, 5000), More: []verbs.SGE{b.MR.SGE(7, 1), b.MR.SGE(20_000, 8000)}}))
				a.do(verbs.SendWR{Local: a.MR.SGE(0, 9000)})
				b.completes(0, verbs.OpRecv)
				b.holds(90_000, data[:5000])
				b.holds(7, data[5000:5001])
				b.holds(20_000, data[5001:])
			},
		},
	}
}

func (p *peer) word(offset int) uint64 { return binary.NativeEndian.Uint64(p.MR.Bytes()[offset:]) }

func (p *peer) setWord(offset int, v uint64) { binary.NativeEndian.PutUint64(p.MR.Bytes()[offset:], v) }

func reliableOperations() []behaviour {
	return []behaviour{
		{name: "read", run: func(s *scene, a, b *peer) {
			for _, n := range sizes {
				data := b.fill(5, n)
				c := a.do(verbs.SendWR{Op: verbs.OpRead, Local: a.MR.SGE(3, n), Remote: b.MR.Remote(5, n)})
				equal(s, "the length read", c.Length, n)
				a.holds(3, data)
			}
		}},
		{name: "read into several ranges", manual: true, a: func(d verbs.DeviceInfo) bool { return d.MaxReadSGEs >= 2 }, run: func(s *scene, a, b *peer) {
			a = a.with(verbs.QPConfig{SendSGEs: 2})
			s.connect(a, b)
			data := b.fill(0, 9000)
			a.do(verbs.SendWR{Op: verbs.OpRead, Local: a.MR.SGE(50_000, 4097), More: []verbs.SGE{a.MR.SGE(1, 4903)}, Remote: b.MR.Remote(0, 9000)})
			a.holds(50_000, data[:4097])
			a.holds(1, data[4097:])
		}},
		{name: "compare and swap", run: func(s *scene, a, b *peer) {
			const old, next = 0x0102030405060708, 0x1112131415161718
			b.setWord(64, old)
			swap := verbs.SendWR{Op: verbs.OpCompareSwap, Local: a.MR.SGE(8, 8), Remote: b.MR.Remote(64, 8), Compare: old + 1, Value: next}
			a.do(swap)
			equal(s, "the value fetched by a miss", a.word(8), old)
			equal(s, "the value after a miss", b.word(64), old)
			a.setWord(8, 0)
			swap.Compare = old
			a.do(swap)
			equal(s, "the value fetched by a hit", a.word(8), old)
			equal(s, "the value after a hit", b.word(64), next)
		}},
		{name: "fetch and add", run: func(s *scene, a, b *peer) {
			b.setWord(64, 1<<64-1)
			a.do(verbs.SendWR{Op: verbs.OpFetchAdd, Local: a.MR.SGE(8, 8), Remote: b.MR.Remote(64, 8), Value: 1<<32 + 3})
			equal(s, "the value fetched", a.word(8), 1<<64-1)
			equal(s, "the sum", b.word(64), 1<<32+2)
		}},
		{name: "atomic write", a: does(verbs.OpAtomicWrite), b: does(verbs.OpAtomicWrite), run: func(s *scene, a, b *peer) {
			a.do(verbs.SendWR{Op: verbs.OpAtomicWrite, Remote: b.MR.Remote(64, 8), Value: 0x0102030405060708})
			equal(s, "the value written", b.word(64), 0x0102030405060708)
		}},
		{name: "flush", a: does(verbs.OpFlush), b: does(verbs.OpFlush), run: func(_ *scene, a, b *peer) {
			data := a.fill(0, 9000)
			a.send(verbs.SendWR{Op: verbs.OpWrite, Local: a.MR.SGE(0, 9000), Remote: b.MR.Remote(0, 9000), Flags: verbs.Unsignaled})
			a.do(verbs.SendWR{Op: verbs.OpFlush, Remote: b.MR.Remote(0, 9000)})
			b.holds(0, data)
			a.do(verbs.SendWR{Op: verbs.OpFlush, Remote: b.MR.Remote(0, 0)})
			a.refused(verbs.SendWR{Op: verbs.OpFlush, Remote: b.MR.Remote(0, 8), Access: verbs.FlushPersistent}, verbs.StatusRemoteAccess)
		}},
		{name: "empty write and read need no key", run: func(_ *scene, a, _ *peer) {
			a.do(verbs.SendWR{Op: verbs.OpWrite})
			a.do(verbs.SendWR{Op: verbs.OpRead})
		}},
	}
}

func ordering() []behaviour {
	return []behaviour{
		{name: "a batch completes in order", run: func(s *scene, a, b *peer) {
			data := a.fill(0, 20_000)
			b.receive(9, 100_000, 8)
			a.send(
				verbs.SendWR{ID: 1, Op: verbs.OpWrite, Local: a.MR.SGE(0, 20_000), Remote: b.MR.Remote(0, 20_000)},
				verbs.SendWR{ID: 2, Op: verbs.OpRead, Local: a.MR.SGE(50_000, 20_000), Remote: b.MR.Remote(0, 20_000)},
				verbs.SendWR{ID: 3, Op: verbs.OpFetchAdd, Local: a.MR.SGE(80_000, 8), Remote: b.MR.Remote(80_000, 8), Value: 7, Flags: verbs.Unsignaled},
				verbs.SendWR{ID: 4, Op: verbs.OpSend, Local: a.MR.SGE(0, 8)},
			)
			a.completes(1, verbs.OpWrite)
			a.completes(2, verbs.OpRead)
			a.completes(4, verbs.OpSend)
			b.completes(9, verbs.OpRecv)
			a.holds(50_000, data)
			equal(s, "the sum", b.word(80_000), 7)
		}},
		{name: "a fence waits for a read", run: func(_ *scene, a, b *peer) {
			data := b.fill(0, 100_000)
			a.send(verbs.SendWR{Op: verbs.OpRead, Local: a.MR.SGE(0, 100_000), Remote: b.MR.Remote(0, 100_000), Flags: verbs.Unsignaled},
				verbs.SendWR{ID: 1, Op: verbs.OpWrite, Local: a.MR.SGE(0, 100_000), Remote: b.MR.Remote(200_000, 100_000), Flags: verbs.Fence})
			a.completes(1, verbs.OpWrite)
			b.holds(200_000, data)
		}},
		{name: "more reads than may be outstanding", tune: func(attr *verbs.QPAttr) { attr.MaxReads, attr.MaxDestReads = 2, 2 }, run: func(s *scene, a, b *peer) {
			var batch []verbs.SendWR
			for i := range 50 {
				batch = append(batch, verbs.SendWR{ID: uint64(i), Op: verbs.OpFetchAdd, Local: a.MR.SGE(8*i, 8), Remote: b.MR.Remote(0, 8), Value: 1})
			}
			a.send(batch...)
			for i := range batch {
				a.completes(uint64(i), verbs.OpFetchAdd)
				equal(s, "the value fetched", a.word(8*i), uint64(i))
			}
		}},
		{
			name: "sequence numbers wrap",
			tune: func(attr *verbs.QPAttr) { attr.SendPSN, attr.RecvPSN, attr.MTU = 1<<24-3, 1<<24-3, 256 },
			run: func(_ *scene, a, b *peer) {
				data := a.fill(0, 3000)
				a.do(verbs.SendWR{Op: verbs.OpWrite, Local: a.MR.SGE(0, 3000), Remote: b.MR.Remote(0, 3000)})
				b.do(verbs.SendWR{Op: verbs.OpRead, Local: b.MR.SGE(5000, 3000), Remote: a.MR.Remote(0, 3000)})
				b.holds(0, data)
				b.holds(5000, data)
			},
		},
		{name: "a send waits for a receive", run: func(s *scene, a, b *peer) {
			data := a.fill(0, 100)
			a.send(verbs.SendWR{ID: 1, Local: a.MR.SGE(0, 100)})
			// The answer to a read that b makes follows the send, so b has seen that.
			b.do(verbs.SendWR{Op: verbs.OpRead, Local: b.MR.SGE(500, 1), Remote: a.MR.Remote(0, 1)})
			a.idle()
			b.receive(2, 0, 100)
			a.completes(1, verbs.OpSend)
			equal(s, "the length", b.completes(2, verbs.OpRecv).Length, 100)
			b.holds(0, data)
		}},
	}
}
