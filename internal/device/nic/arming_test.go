package nic_test

import (
	"testing"

	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/ib"
)

// publish adds unsolicited entries in one batch, and reports whether they raise an event.
func publish(a *nic.Arming, n int) bool {
	for range n {
		a.Add(false)
	}
	return a.Fire()
}

func TestArming(t *testing.T) {
	wide, narrow := ib.Arm{Requested: true}, ib.Arm{Requested: true, SolicitedOnly: true}
	for _, c := range []struct {
		name      string
		solicited []bool
		arms      []ib.Arm
		fires     bool
	}{
		{"armed", []bool{false}, []ib.Arm{wide}, true},
		{"not armed", []bool{true}, []ib.Arm{{}}, false},
		{"no entry", nil, []ib.Arm{wide}, false},
		{"the last event is unread", []bool{false}, []ib.Arm{{Requested: true, Sequence: 3}}, false},
		{"polled before arming", []bool{false}, []ib.Arm{{Requested: true, Consumer: 1}}, false},
		{"partly polled", []bool{false, false}, []ib.Arm{{Requested: true, Consumer: 1}}, true},
		{"unsolicited", []bool{false}, []ib.Arm{narrow}, false},
		{"solicited", []bool{true, false}, []ib.Arm{narrow}, true},
		{"solicited, and polled", []bool{true, false}, []ib.Arm{{Requested: true, SolicitedOnly: true, Consumer: 1}},
			false},
		{"wide, then narrow", []bool{false}, []ib.Arm{wide, narrow}, true},
		{"narrow, then wide", []bool{false}, []ib.Arm{narrow, wide}, true},
	} {
		var a nic.Arming
		for _, solicited := range c.solicited {
			a.Add(solicited)
		}
		for _, arm := range c.arms {
			a.Request(arm)
		}
		if got := a.Fire(); got != c.fires {
			t.Errorf("%s: Fire = %v", c.name, got)
		}
	}
}

func TestEachRequestFiresOnceAcrossTheWraps(t *testing.T) {
	const start = 1<<24 - 9
	var a nic.Arming
	publish(&a, start)
	for event := range uint32(9) {
		for _, want := range []bool{true, false} {
			a.Request(ib.Arm{Requested: true, Sequence: uint8(event % 4), Consumer: (start + 2*event) % (1 << 24)})
			if publish(&a, 1) != want {
				t.Fatalf("request %d: Fire = %v", event, !want)
			}
		}
	}
}

func TestARequestOutlastsAWrapOfTheIndex(t *testing.T) {
	for _, unsolicited := range []int{1 << 23, 1<<24 - 1, 1 << 24} {
		var a nic.Arming
		arm := ib.Arm{Requested: true, SolicitedOnly: true}
		a.Request(arm)
		if publish(&a, unsolicited) {
			t.Fatal("an unsolicited entry raised an event")
		}
		a.Add(true)
		a.Request(arm)
		if !a.Fire() {
			t.Errorf("no event after %d unsolicited entries", unsolicited)
		}
	}
}

func TestOnlyARetroactiveRequestMeetsEarlierEntries(t *testing.T) {
	for _, retroactive := range []bool{false, true} {
		a := nic.Arming{Retroactive: retroactive}
		publish(&a, 2)
		a.Shift()
		a.Request(ib.Arm{Requested: true, Consumer: 2})
		if a.Pending() != retroactive || a.Fire() != retroactive || a.Pending() {
			t.Errorf("retroactive: %v: got the opposite", retroactive)
		}
	}
}
