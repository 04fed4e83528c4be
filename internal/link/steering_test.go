package link

import (
	"slices"
	"testing"

	"github.com/rxed-project/rxed/internal/link/ethernet"
	"github.com/rxed-project/rxed/wire/roce"
)

func TestMasksAndEqualFlowsAreLimited(t *testing.T) {
	var s Steering
	var flows []*Flow
	for i := range 2 * MaxFlowMasks {
		f := &Flow{Value: ethernet.Fields{DstIP: uint32(i)}, Mask: ethernet.Fields{DstIP: uint32(i % MaxFlowMasks)}}
		if !s.HasRoom(f) {
			t.Fatalf("there is no room for flow %d", i)
		}
		s.Add(f)
		flows = append(flows, f)
	}
	if s.HasRoom(&Flow{Mask: ethernet.Fields{SrcIP: 1}}) {
		t.Error("there is room for one mask too many")
	}
	for i := 0; i < 2*MaxEqualFlows && s.HasRoom(flows[0]); i++ {
		twin := *flows[0]
		s.Add(&twin)
		flows = append(flows, &twin)
	}
	if got := len(s.tables[0].flows[ethernet.Fields{}]); got != MaxEqualFlows {
		t.Errorf("%d flows have one filter", got)
	}
	for _, f := range flows {
		s.Remove(f)
	}
	if len(s.tables) != 0 {
		t.Errorf("%d tables are left", len(s.tables))
	}
}

func TestFramesReachThePortsOfTheirLinkWithoutAllocating(t *testing.T) {
	elsewhere := struct{ Link }{}
	f := &Fabric{Ports: []*Port{{}, {}, {Link: elsewhere}}}
	for i, port := range f.Ports {
		port.Steering.Add(&Flow{Rank: AllDefault, QPN: roce.QPN(10 + i)})
		port.Steering.Add(&Flow{Rank: Sniffer, QPN: roce.QPN(20 + i)})
	}
	var got []Recipient
	path, frame := &Path{Raw: true, SenderQP: 10}, make([]byte, ethernet.MinFrame)
	allocations := testing.AllocsPerRun(10, func() { got = f.AppendRecipients(got[:0], f.Ports[0], path, frame) })
	if want := []Recipient{{f.Ports[0], 20}, {f.Ports[1], 11}, {f.Ports[1], 21}}; !slices.Equal(got, want) || allocations > 0 {
		t.Errorf("got %v with %v allocations, want %v", got, allocations, want)
	}
}
