package link

import (
	"slices"
	"testing"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// answerer is a receiver that calls itself for each burst.
type answerer func()

func (a answerer) Receive(*Port, *Path, []roce.Packet) { a() }
func (answerer) Locate(roce.QPN) (*ib.Owner, *Port)    { return nil, nil }

func TestAnAnswerWaitsForTheNextRound(t *testing.T) {
	var f *Fabric
	var order []string
	send := func() {
		f.Send(NewPort("a", nil, ib.MTU1024), &Path{}, make([]roce.Packet, 1))
		order = append(order, "sent")
	}
	f = NewFabric(nil, answerer(func() {
		order = append(order, "received")
		f.Defer(send)
	}), nil)
	send()
	if ran := f.RunDeferred(); !ran || !slices.Equal(order, []string{"received", "sent", "received", "sent"}) {
		t.Errorf("one round gave %v", order)
	}
}

func TestSendingWhileReceivingPanics(t *testing.T) {
	var f *Fabric
	send := func() { f.Send(NewPort("a", nil, ib.MTU1024), &Path{}, make([]roce.Packet, 1)) }
	f = NewFabric(nil, answerer(send), nil)
	defer func() {
		if recover() == nil {
			t.Error("it went unnoticed")
		}
	}()
	send()
}
