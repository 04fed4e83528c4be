package uverbs

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/node"
)

// bundle is the attributes of one ioctl.
type bundle struct {
	attrs []abi.IoctlAttr
	// places holds the index of each in attrs.
	places map[abi.IoctlAttrID]int
	call   *node.Call
	memory memory.Space
}

func parseIoctl(call *node.Call, space memory.Space) (abi.IoctlHeader, *bundle, error) {
	header := abi.Decode[abi.IoctlHeader](call.Data)
	length := attrOffset(int(header.NumAttrs))
	switch {
	case int(header.Length) != length || len(call.Data) != length:
		return header, nil, ib.Refuse(syscall.EINVAL, "an ioctl with %d attributes needs %d bytes, and has %d",
			header.NumAttrs, length, len(call.Data))
	case header.Reserved1 != 0 || header.Reserved2 != 0:
		return header, nil, ib.Refuse(syscall.EPROTONOSUPPORT, "an ioctl has reserved fields set").Blamed(ib.Normal)
	}
	b := &bundle{places: map[abi.IoctlAttrID]int{}, call: call, memory: space}
	for i := range int(header.NumAttrs) {
		attr := abi.Decode[abi.IoctlAttr](call.Data[attrOffset(i):])
		if b.find(attr.AttrID) != nil {
			return header, nil, ib.Refuse(syscall.EINVAL, "an ioctl has the attribute %#x twice", attr.AttrID)
		}
		b.attrs, b.places[attr.AttrID] = append(b.attrs, attr), i
	}
	return header, b, nil
}

func attrOffset(index int) int { return abi.Size[abi.IoctlHeader]() + index*abi.Size[abi.IoctlAttr]() }

// find returns an attribute, or nil.
func (b *bundle) find(id abi.IoctlAttrID) *abi.IoctlAttr {
	if i, given := b.places[id]; given {
		return &b.attrs[i]
	}
	return nil
}

// reachable reports whether the memory that attributes point to can be used, as that of the header can.
func (b *bundle) reachable() bool {
	_, err := b.memory.Read([]memory.Span{{Addr: b.call.Ioctl, Data: make([]byte, 1)}})
	return err == nil
}

// input returns the bytes of an attribute, or none if it is absent.
func (b *bundle) input(id abi.IoctlAttrID) ([]byte, error) {
	attr := b.find(id)
	if attr == nil {
		return nil, nil
	}
	if inline := abi.Bytes(&attr.Data); int(attr.Len) <= len(inline) {
		return inline[:attr.Len], nil
	}
	data := make([]byte, attr.Len)
	_, err := b.memory.Read([]memory.Span{{Addr: attr.Data, Data: data}})
	return data, unreachable(attr, err)
}

// output stores as much of a result as the client has room for, and marks it as valid.
func (b *bundle) output(id abi.IoctlAttrID, data []byte) error {
	attr := b.find(id)
	if attr == nil || attr.Len == 0 || len(data) == 0 {
		return nil
	}
	attr.Flags |= abi.AttrValidOutput
	b.call.ResponseAddr, b.call.Response = b.call.Ioctl+uint64(attrOffset(0)), nil
	for i := range b.attrs {
		b.call.Response = append(b.call.Response, abi.Bytes(&b.attrs[i])...)
	}
	_, err := b.memory.Write([]memory.Span{{Addr: attr.Data, Data: data[:min(len(data), int(attr.Len))]}})
	return unreachable(attr, err)
}

// outputDescriptor puts a descriptor's number in the last field of a required attribute. It must be the only result.
func (b *bundle) outputDescriptor(id abi.IoctlAttrID, descriptor node.Descriptor) {
	field := make([]byte, abi.Size[uint64]())
	b.call.ResponseAddr = b.call.Ioctl + uint64(attrOffset(b.places[id]+1)-len(field))
	b.call.Response, b.call.Made = field, descriptor
}

func unreachable(attr *abi.IoctlAttr, err error) error {
	if err == nil {
		return nil
	}
	return ib.Refuse(syscall.EFAULT, "cannot reach the %d bytes at %#x that the attribute %#x names: %v", attr.Len,
		attr.Data, attr.AttrID, err)
}
