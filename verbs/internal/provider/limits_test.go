//go:build linux

package provider_test

import (
	"bytes"
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

func refused[T any](_ T, err error) bool { return errors.Is(err, syscall.EINVAL) }

// loop is a QP and its far end, which share their CQ and memory.
type loop struct {
	*testing.T
	verbstest.Peer
	far *verbs.QP
}

func newLoop(t *testing.T, fabric *verbstest.Fabric, device string) loop {
	l := loop{T: t, Peer: *fabric.NewPeer(device, verbs.QPConfig{})}
	t.Cleanup(func() { check(t, l.Device.Close()) })
	return l
}

// with returns the loop with new QPs.
func (l loop) with(fabric *verbstest.Fabric, config verbs.QPConfig, tune ...func(*verbs.QPAttr)) loop {
	config.SendCQ = l.CQ
	far := l.Peer
	for _, end := range []*verbstest.Peer{&l.Peer, &far} {
		var err error
		end.QP, err = l.PD.CreateQP(config)
		check(l.T, err)
	}
	fabric.Connect(&l.Peer, &far, tune...)
	l.far = far.QP
	return l
}

// pieces returns n single bytes from an offset on.
func (l loop) pieces(offset, n int) (list []verbs.SGE) {
	for i := range n {
		list = append(list, l.MR.SGE(offset+i, 1))
	}
	return list
}

const sink = 2048

// moves requires some successes, and then the first n bytes at the sink too.
func (l loop) moves(completions, n int) {
	l.Helper()
	for range completions {
		_, err := l.CQ.Next(l.Context())
		check(l.T, err)
	}
	memory := l.MR.Bytes()
	if !bytes.Equal(memory[sink:sink+n], memory[:n]) || memory[sink+n] != 0 {
		l.Errorf("the wrong bytes of %d arrived", n)
	}
	clear(memory[sink:])
}

func TestAdvertisedLimits(t *testing.T) {
	for _, name := range []string{"rxe0", "mlx4_0", "mlx5_0", "erdma_0"} {
		t.Run(name, func(t *testing.T) {
			fabric := verbstest.NewFabric(t, strings.TrimRight(name, "_0"))
			base := newLoop(t, fabric, name)
			info := base.Device.Info()
			copy(base.MR.Bytes(), bytes.Repeat([]byte("limits!"), sink/7))
			var err error
			base.CQ, err = base.Device.CreateCQ(info.MaxCQDepth)
			check(t, err)
			if !refused(base.Device.CreateCQ(info.MaxCQDepth + 1)) {
				t.Error("a CQ beyond the limit was not refused")
			}
			for _, config := range []verbs.QPConfig{
				{SendDepth: info.MaxQueueDepth + 1, RecvDepth: info.MaxQueueDepth + 1},
				{SendSGEs: info.MaxSGEs + 1, RecvSGEs: info.MaxSGEs + 1},
				{Inline: info.MaxInline + 1},
			} {
				config.SendCQ = base.CQ
				if !refused(base.PD.CreateQP(config)) {
					t.Errorf("%+v was not refused", config)
				}
			}

			sendDepth := info.MaxQueueDepth
			if info.Model == "mlx5" {
				sendDepth /= 16 // which counts blocks, and the widest request fills so many
				deeper := verbs.QPConfig{SendCQ: base.CQ, SendDepth: sendDepth + 1, Inline: info.MaxInline}
				if !refused(base.PD.CreateQP(deeper)) {
					t.Error("a send queue of too many blocks was not refused")
				}
			}
			l := base.with(fabric, verbs.QPConfig{
				SendDepth: sendDepth, RecvDepth: info.MaxQueueDepth,
				SendSGEs: info.MaxSGEs, RecvSGEs: info.MaxSGEs, Inline: info.MaxInline,
			}, func(attr *verbs.QPAttr) { attr.MaxReads, attr.MaxDestReads = info.MaxReads, info.MaxReads })
			check(t, l.far.PostRecv(verbs.RecvWR{More: l.pieces(sink, info.MaxSGEs)}))
			check(t, l.QP.PostSend(verbs.SendWR{Op: verbs.OpSend, More: l.pieces(0, info.MaxSGEs)}))
			l.moves(2, info.MaxSGEs)
			read := verbs.SendWR{Op: verbs.OpRead, More: l.pieces(sink, info.MaxReadSGEs), Remote: l.MR.Remote(0, sink)}
			for range 2 * info.MaxReads {
				check(t, l.QP.PostSend(read))
			}
			l.moves(2*info.MaxReads, info.MaxReadSGEs)
			inline := l.MR.Bytes()[:info.MaxInline]
			check(t, l.QP.PostSend(verbs.SendWR{Op: verbs.OpWrite, Inline: inline, Remote: l.MR.Remote(sink, sink)}))
			l.moves(1, info.MaxInline)
			// rxe's queues take too long to fill.
			depth := min(sendDepth, 1<<14)
			check(t, l.far.PostRecv(make([]verbs.RecvWR, depth)...))
			check(t, l.QP.PostSend(make([]verbs.SendWR, depth)...))
			l.moves(2*depth, 0)

			if info.MaxSRQDepth == 0 {
				return
			}
			if !refused(l.PD.CreateSRQ(verbs.SRQConfig{Depth: info.MaxSRQDepth + 1})) ||
				!refused(l.PD.CreateSRQ(verbs.SRQConfig{SGEs: info.MaxSRQSGEs + 1})) {
				t.Error("an SRQ beyond the limits was not refused")
			}
			srq, err := l.PD.CreateSRQ(verbs.SRQConfig{Depth: info.MaxSRQDepth, SGEs: info.MaxSRQSGEs})
			check(t, err)
			l = base.with(fabric, verbs.QPConfig{SRQ: srq})
			check(t, srq.PostRecv(verbs.RecvWR{More: l.pieces(sink, info.MaxSRQSGEs)}))
			check(t, srq.PostRecv(make([]verbs.RecvWR, min(info.MaxSRQDepth, 1<<14)-1)...))
			check(t, l.QP.PostSend(verbs.SendWR{Op: verbs.OpSend, Local: l.MR.SGE(0, info.MaxSRQSGEs)}))
			l.moves(2, info.MaxSRQSGEs)
		})
	}
}

// In a WQE, that length would mean no bytes, inline.
func TestMlx4RefusesAnSGEOf2GiB(t *testing.T) {
	fabric := verbstest.NewFabric(t)
	l := newLoop(t, fabric, "mlx4_0").with(fabric, verbs.QPConfig{})
	vast := l.MR.SGE(0, 1)
	vast.Length = 1 << 31
	if err := l.QP.PostSend(verbs.SendWR{Op: verbs.OpSend, Local: vast}); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("got %v", err)
	}
}
