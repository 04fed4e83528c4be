package daemon

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
)

func FuzzIoctl(f *testing.F) {
	ioctl := func(object abi.IoctlObject, method abi.IoctlMethod, attrs ...abi.IoctlAttr) []byte {
		header := abi.IoctlHeader{
			Length:   uint16(abi.Size[abi.IoctlHeader]() + len(attrs)*abi.Size[abi.IoctlAttr]()),
			ObjectID: object, MethodID: method, NumAttrs: uint16(len(attrs)),
		}
		data := abi.Bytes(&header)
		for _, attr := range attrs {
			data = slices.Concat(data, abi.Bytes(&attr))
		}
		return data
	}
	f.Add([]byte{})
	f.Add(ioctl(abi.ObjectAsyncEvent, abi.MethodAsyncEventAlloc, abi.IoctlAttr{}))
	f.Add(ioctl(abi.ObjectDevice, abi.MethodGetContext, abi.IoctlAttr{AttrID: abi.AttrDriverIn, Len: 8}))
	f.Add(ioctl(abi.ObjectMR, abi.MethodAdviseMR, abi.IoctlAttr{}, abi.IoctlAttr{AttrID: abi.AttrAdviseAdvice},
		abi.IoctlAttr{AttrID: abi.AttrAdviseFlags, Len: 4}, abi.IoctlAttr{AttrID: abi.AttrAdviseList, Len: 16, Data: bufferAddr}))
	e := startSealedOff(f)
	f.Fuzz(func(t *testing.T, argument []byte) {
		c := newRig(t, e).rawClient
		payload := append(binary.NativeEndian.AppendUint64(nil, anyResponse), argument...)
		// The context exists, and has no on-demand region, so no ioctl can succeed.
		answer := c.ask(proto.Request{Op: proto.OpIoctl, File: c.inodeOf(c.node)}, payload[:min(len(payload), proto.MaxMessage/2)])
		if answer.Errno == 0 || answer.Text == "" {
			t.Errorf("%x was not refused with a reason", argument)
		}
		c.must(c.write(encode(abi.CmdQueryPort, abi.QueryPort{Response: anyResponse, PortNum: 1})))
	})
}
