package proto

import (
	"encoding/binary"
	"encoding/hex"
	"structs"

	"github.com/rxed-project/rxed/emulator/report"
)

// A process that finds [Shared.Strict] set may end each request with the calls that are under way in the thread,
// innermost first. The bits of Op from StackShift up then hold the length of that stack in bytes.
const (
	StackShift = 16
	// MaxStack bounds a stack's bytes, and MaxFrames its calls.
	MaxStack  = 4096
	MaxFrames = 32
)

// Frame starts each call of a stack, at any alignment. Its four strings follow, in the order of their lengths.
type Frame struct {
	_ structs.HostLayout
	// Offset is the call's address in the module's file.
	Offset uint64
	Line   uint64
	// A frame without a module has the module and the build id of the one before it.
	BuildIDLength, ModuleLength uint16
	// Only a program that knows its own symbols, as one in Go does, gives these and Line.
	FunctionLength, FileLength uint16
}

// WithStack returns a request and its payload with a stack added, if there is room for it.
func WithStack(request Request, payload []byte, stack string) (Request, []byte) {
	if stack == "" || binary.Size(request)+len(payload)+len(stack) > MaxMessage {
		return request, payload
	}
	request.Op |= Op(len(stack)) << StackShift
	return request, append(payload[:len(payload):len(payload)], stack...)
}

// CutStack undoes [WithStack]. It leaves alone a request whose stack cannot be there, which no Op then matches.
func CutStack(request Request, payload []byte) (_ Request, _, stack []byte) {
	length := int(request.Op >> StackShift)
	if length > min(len(payload), MaxStack) {
		return request, payload, nil
	}
	request.Op &= 1<<StackShift - 1
	return request, payload[:len(payload)-length], payload[len(payload)-length:]
}

// EncodeStack encodes as many of a Go program's frames as fit.
func EncodeStack(frames []report.Frame) string {
	var stack []byte
	var last string
	for _, f := range frames[:min(len(frames), MaxFrames)] {
		module := f.Module
		if module == last {
			module = ""
		}
		last = f.Module
		header := Frame{
			Offset: f.Offset, Line: uint64(f.Line), ModuleLength: uint16(len(module)),
			FunctionLength: uint16(len(f.Function)), FileLength: uint16(len(f.File)),
		}
		text := module + f.Function + f.File
		if len(stack)+binary.Size(header)+len(text) > MaxStack {
			break
		}
		stack, _ = binary.Append(stack, binary.NativeEndian, header) // fails only for a type without a fixed size
		stack = append(stack, text...)
	}
	return string(stack)
}

// DecodeStack returns the frames up to the first that is malformed.
func DecodeStack(stack []byte) (frames []report.Frame) {
	take := func(n uint16) []byte {
		taken := stack[:n]
		stack = stack[n:]
		return taken
	}
	var f report.Frame
	for len(frames) < MaxFrames {
		var h Frame
		n, err := binary.Decode(stack, binary.NativeEndian, &h)
		if err != nil || n+int(h.BuildIDLength)+int(h.ModuleLength)+int(h.FunctionLength)+int(h.FileLength) > len(stack) {
			break
		}
		stack = stack[n:]
		buildID := take(h.BuildIDLength)
		if h.ModuleLength > 0 {
			f.BuildID, f.Module = hex.EncodeToString(buildID), string(take(h.ModuleLength))
		}
		f.Function = string(take(h.FunctionLength))
		f.File = string(take(h.FileLength))
		f.Offset, f.Line = h.Offset, int(h.Line)
		frames = append(frames, f)
	}
	return frames
}
