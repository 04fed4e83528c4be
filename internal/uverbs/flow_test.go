package uverbs

import (
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/link/ethernet"
	"github.com/rxed-project/rxed/internal/objects"
)

func specOf[T any](t abi.FlowSpecType, value, mask T) []byte {
	header := abi.FlowSpec{Type: t, Size: uint16(abi.Size[abi.FlowSpec]() + 2*abi.Size[T]())}
	return slices.Concat(abi.Bytes(&header), abi.Bytes(&value), abi.Bytes(&mask))
}

func TestFlowSpecifications(t *testing.T) {
	ipv4 := specOf(abi.FlowSpecIPv4, abi.FlowIPv4{SrcIP: [4]byte{10, 0, 0, 1}, TTL: 9}, abi.FlowIPv4{SrcIP: [4]byte{255}})
	tcp := specOf(abi.FlowSpecTCP, abi.FlowPorts{SrcPort: [2]byte{1, 2}}, abi.FlowPorts{SrcPort: [2]byte{255, 255}})
	var r objects.FlowRequest
	err := decodeFlowSpecs(&r, slices.Concat(ipv4, tcp), 2)
	want := ethernet.Fields{SrcIP: 10 << 24, SrcPort: 0x102, Layers: ethernet.IPv4 | ethernet.TCP}
	if got := r.Value.And(r.Mask); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	for name, b := range map[string][]byte{
		"none": nil, "cut short": tcp[:12], "one too many": slices.Concat(tcp, tcp), "IPv6": specOf(0x31, [40]byte{}, [40]byte{}),
	} {
		if err := decodeFlowSpecs(&r, b, 1); !errors.Is(err, syscall.EINVAL) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzFlowSpecifications(f *testing.F) {
	f.Add(specOf(abi.FlowSpecEthernet, abi.FlowEthernet{}, abi.FlowEthernet{}), uint8(1))
	f.Add(specOf(abi.FlowSpecUDP, abi.FlowPorts{}, abi.FlowPorts{}), uint8(2))
	f.Fuzz(func(t *testing.T, b []byte, count uint8) {
		var r objects.FlowRequest
		err := decodeFlowSpecs(&r, slices.Clip(b), int(count))
		if err == nil && r.Value.Layers != r.Mask.Layers || err != nil && !errors.Is(err, syscall.EINVAL) {
			t.Errorf("got %+v, %v", r, err)
		}
	})
}
