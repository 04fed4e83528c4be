package verbs_test

import (
	"errors"
	"net"
	"testing"
	"testing/synctest"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

// Only in a bubble can a test know that a waiter is asleep.
func TestWaitWorksBesideWaitSolicited(t *testing.T) {
	for _, model := range []string{"rxe", "mlx4", "mlx5", "erdma"} {
		t.Run(model, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a, b := verbstest.NewFabric(t, model).Pair("", verbs.RC)
				ctx := patience(t)
				start := func(wait func([]verbs.Completion) (int, error)) <-chan uint64 {
					got := make(chan uint64, 1)
					go func() {
						var c [1]verbs.Completion
						if _, err := wait(c[:]); err != nil {
							t.Error(err)
						}
						got <- c[0].ID
					}()
					synctest.Wait()
					return got
				}
				check(t, b.QP.PostRecv(verbs.RecvWR{ID: 1}, verbs.RecvWR{ID: 2}))
				solicited := start(func(dst []verbs.Completion) (int, error) { return b.CQ.WaitSolicited(ctx, dst) })
				plain := start(func(dst []verbs.Completion) (int, error) { return b.CQ.Wait(ctx, dst) })

				check(t, a.QP.PostSend(verbs.SendWR{}))
				equal(t, "what Wait got", <-plain, 1)
				synctest.Wait()
				check(t, a.QP.PostSend(verbs.SendWR{Flags: verbs.Solicited}))
				equal(t, "what WaitSolicited got", <-solicited, 2)
			})
		})
	}
}

func TestClosingAResourceDiscardsOnlyItsEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := verbstest.NewFabric(t, "rxe").NewPeer("", verbs.QPConfig{})
		var qps []*verbs.QP
		for range 9 {
			qp := must(p.PD.CreateQP(verbs.QPConfig{SendCQ: p.CQ}))(t)
			defer qp.Close()
			check(t, qp.Connect(qp.Endpoint()))
			check(t, qp.Modify(func(attr *verbs.QPAttr) { attr.State = verbs.StateSQD }))
			qps = append(qps, qp)
		}
		synctest.Wait()
		for _, i := range []int{0, 1, 3, 4, 6, 8} {
			check(t, qps[i].Close())
		}
		for _, i := range []int{2, 5, 7} {
			equal(t, "the event", must(p.Device.NextEvent(patience(t)))(t), verbs.Event{Type: verbs.EventSQDrained, Resource: qps[i]})
		}
	})
}

func TestErrClosedIsPackageNets(t *testing.T) {
	equal(t, "whether it matches", errors.Is(verbs.ErrClosed, net.ErrClosed), true)
}
