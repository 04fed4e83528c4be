package verbs_test

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rxed-project/rxed/verbs"
)

func TestGoroutinesShareQueues(t *testing.T) {
	const workers, each = 4, 500
	onEachDevice(t, func(s *scene, a, b *peer) {
		var completed [workers * each]atomic.Int32
		var all sync.WaitGroup
		for worker := range workers {
			all.Go(func() {
				for i := range each {
					add := verbs.SendWR{ID: uint64(worker*each + i), Op: verbs.OpFetchAdd, Local: a.MR.SGE(0, 8), Remote: b.MR.Remote(0, 8), Value: 1}
					postErr := a.QP.PostSend(add)
					c, err := a.CQ.Next(s.ctx) // perhaps another worker's
					if err := errors.Join(postErr, err); err != nil {
						s.Error(err)
						return
					}
					completed[c.ID].Add(1)
				}
			})
		}
		all.Wait()
		equal(s, "the sum", b.word(0), workers*each)
		for id := range completed {
			equal(s, "the number of completions of a request", completed[id].Load(), 1)
		}
	})
}

// Only messages order these goroutines. Under -race, the test fails unless the library says so.
func TestMessagesOrderGoroutines(t *testing.T) {
	const rounds = 100
	onEachDevice(t, func(s *scene, a, b *peer) {
		turns := 0
		play := func(p *peer, serves bool) (err error) {
			var c [1]verbs.Completion
			for round := 0; round < rounds && err == nil; round++ {
				for n := 0; (round > 0 || !serves) && (n == 0 || c[0].Op != verbs.OpRecv) && err == nil; {
					if n, err = p.CQ.Poll(c[:]); err == nil {
						err = s.ctx.Err()
					}
				}
				turns++
				err = errors.Join(err, p.QP.PostSend(verbs.SendWR{}))
			}
			return err
		}
		check(s, errors.Join(a.QP.PostRecv(make([]verbs.RecvWR, rounds)...), b.QP.PostRecv(make([]verbs.RecvWR, rounds)...)))
		other := make(chan error)
		go func() { other <- play(b, false) }()
		check(s, errors.Join(play(a, true), <-other))
		equal(s, "the number of turns", turns, 2*rounds)
	})
}

// allocationsOf counts what f allocates on this goroutine's stack of calls, since an emulator shares the process.
func allocationsOf(f func()) (count int64) {
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 1
	before := profiled()
	measured(f)
	return profiled() - before
}

//go:noinline
func measured(f func()) { f() }

func profiled() (count int64) {
	runtime.GC()
	n, _ := runtime.MemProfile(nil, true)
	records := make([]runtime.MemProfileRecord, 2*n+1000)
	n, _ = runtime.MemProfile(records, true)
	for _, record := range records[:n] {
		for _, pc := range record.Stack() {
			if runtime.FuncForPC(pc).Name() == "github.com/rxed-project/rxed/verbs_test.measured" {
				count += record.AllocObjects
			}
		}
	}
	return count
}

var sink []byte

func TestPostingAndPollingDoNotAllocate(t *testing.T) {
	if n := allocationsOf(func() { sink = make([]byte, 1<<20) }); n != 1 {
		t.Fatalf("counted %d allocations for one", n)
	}
	onEachDevice(t, func(s *scene, a, b *peer) {
		a = a.with(verbs.QPConfig{SendSGEs: 2})
		b = b.with(verbs.QPConfig{})
		s.connect(a, b)
		tooMany := make([]verbs.RecvWR, b.QP.Config().RecvDepth+1)
		drain := func(cq *verbs.CQ, want int) {
			var completions [4]verbs.Completion
			for want > 0 && s.ctx.Err() == nil {
				n, err := cq.Poll(completions[:])
				check(s, err)
				for _, c := range completions[:n] {
					check(s, c.Err())
				}
				want -= n
			}
		}
		// Fewer than one a round: the runtime allocates now and then, as for a contended lock.
		const rounds = 100
		n := allocationsOf(func() {
			for range rounds {
				check(s, b.QP.PostRecv(verbs.RecvWR{Local: b.MR.SGE(0, 100)}))
				check(s, a.QP.PostSend(
					verbs.SendWR{Op: verbs.OpWrite, Local: a.MR.SGE(0, 8), More: []verbs.SGE{a.MR.SGE(8, 8)}, Remote: b.MR.Remote(0, 16)},
					verbs.SendWR{Op: verbs.OpFetchAdd, Local: a.MR.SGE(0, 8), Remote: b.MR.Remote(0, 8)},
					verbs.SendWR{Op: verbs.OpSendImm, Inline: []byte{1, 2, 3}},
				))
				if !errors.Is(b.QP.PostRecv(tooMany...), verbs.ErrQueueFull) {
					s.Fatal("too many receives fitted")
				}
				drain(a.CQ, 3)
				drain(b.CQ, 1)
			}
		})
		check(s, s.ctx.Err())
		equal(s, "the number of allocations a round", n/rounds, 0)
	})
}
