package uverbs

import (
	"encoding/binary"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link/ethernet"
	"github.com/rxed-project/rxed/internal/objects"
	"github.com/rxed-project/rxed/wire/roce"
)

func createFlow(x *exchange, in *abi.CreateFlow, out *abi.FlowHandle) error {
	attr, specs := &in.FlowAttr, x.request[abi.Size[abi.CreateFlow]():]
	switch {
	case in.CompMask != 0:
		return ib.Refuse(syscall.EINVAL, "comp_mask must be 0")
	case attr.Flags&^abi.FlowDontTrap != 0:
		return x.Unsupported("flows with these flags")
	case int(attr.Size) > len(specs):
		return ib.Refuse(syscall.EINVAL, "the flow's specifications have %d bytes, and its size says %d",
			len(specs), attr.Size)
	}
	request := objects.FlowRequest{
		QP: in.QPHandle, Port: attr.Port, Type: attr.Type, Priority: attr.Priority, DontTrap: attr.Flags != 0,
	}
	if err := decodeFlowSpecs(&request, specs[:attr.Size], int(attr.NumOfSpecs)); err != nil {
		return err
	}
	flow, err := x.CreateFlow(request)
	if err == nil {
		out.FlowHandle = flow.Handle()
	}
	return err
}

func destroyFlow(x *exchange, in *abi.FlowHandle, _ *none) error { return x.DestroyFlow(in.FlowHandle) }

// decodeFlowSpecs enters the filters of count specifications, which must fill b.
func decodeFlowSpecs(r *objects.FlowRequest, b []byte, count int) error {
	start := abi.Size[abi.FlowSpec]()
	for i := range count {
		spec := abi.Decode[abi.FlowSpec](b)
		size := int(spec.Size)
		if size < start || size > len(b) || size%8 != 0 {
			return ib.Refuse(syscall.EINVAL, "specification %d of the flow has a size of %d, with %d bytes left",
				i, size, len(b))
		}
		middle := (start + size) / 2
		mask := b[middle:size]
		known := decodeFilter(&r.Mask, spec.Type, mask)
		if known == 0 || slices.ContainsFunc(mask[min(known, len(mask)):], func(c byte) bool { return c != 0 }) {
			return ib.Refuse(syscall.EINVAL, "specification %d of the flow, of type %#x, cannot be matched",
				i, uint32(spec.Type)).Hint("Filter by Ethernet fields, IPv4 addresses, and TCP or UDP ports.")
		}
		decodeFilter(&r.Value, spec.Type, b[start:middle])
		b = b[size:]
	}
	if len(b) > 0 {
		return ib.Refuse(syscall.EINVAL, "%d bytes follow the flow's %d specifications", len(b), count)
	}
	return nil
}

// decodeFilter enters a value or a mask. It returns how many bytes of such a filter can be matched.
func decodeFilter(into *ethernet.Fields, t abi.FlowSpecType, b []byte) (known int) {
	be := binary.BigEndian
	switch t {
	case abi.FlowSpecEthernet:
		f := abi.Decode[abi.FlowEthernet](b)
		into.Dst, into.Src = f.DstMAC, f.SrcMAC
		into.EtherType, into.Tag = be.Uint16(f.EtherType[:]), roce.Tag(be.Uint16(f.VLANTag[:]))
		return abi.Size[abi.FlowEthernet]()
	case abi.FlowSpecIPv4:
		f := abi.Decode[abi.FlowIPv4](b)
		into.Layers |= ethernet.IPv4
		into.SrcIP, into.DstIP = be.Uint32(f.SrcIP[:]), be.Uint32(f.DstIP[:])
		return len(f.SrcIP) + len(f.DstIP)
	case abi.FlowSpecTCP:
		into.Layers |= ethernet.TCP
	case abi.FlowSpecUDP:
		into.Layers |= ethernet.UDP
	default:
		return 0
	}
	f := abi.Decode[abi.FlowPorts](b)
	into.SrcPort, into.DstPort = be.Uint16(f.SrcPort[:]), be.Uint16(f.DstPort[:])
	return abi.Size[abi.FlowPorts]()
}
