package uverbs

import (
	"errors"
	"math"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/node"
)

func TestTheLongestIoctlIsParsedUnlessItRepeatsAnAttribute(t *testing.T) {
	count := (math.MaxUint16 - attrOffset(0)) / abi.Size[abi.IoctlAttr]()
	data := abi.Bytes(&abi.IoctlHeader{Length: uint16(attrOffset(count)), NumAttrs: uint16(count)})
	for i := range count {
		data = append(data, abi.Bytes(&abi.IoctlAttr{AttrID: abi.IoctlAttrID(count - i), Data: uint64(i)})...)
	}
	_, b, err := parseIoctl(&node.Call{Data: data}, nil)
	if err != nil {
		t.Fatal(err)
	}
	if last, absent := b.find(1), b.find(0); last == nil || last.Data != uint64(count-1) || absent != nil {
		t.Errorf("found %+v for the last attribute, and %+v for one that is absent", last, absent)
	}

	copy(data[attrOffset(count-1):], data[attrOffset(0):])
	if _, _, err := parseIoctl(&node.Call{Data: data}, nil); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("a repeated attribute gave %v", err)
	}
}
