// Package verbs does RDMA from Go, without cgo. It drives the devices of the
// rxed emulator and the kernel's Soft-RoCE through the same commands and rings
// as the C providers. With cgo and the build tag libibverbs, it drives any NIC
// through that library. Package verbstest runs the emulator inside a test.
//
// A program opens a [Device], allocates a [PD], registers memory as an [MR],
// and creates a [CQ] and a [QP]. It swaps [Endpoint]s with its peer by any
// means, calls [QP.Connect], posts work and waits for [Completion]s.
//
// # Memory
//
// [PD.AllocMR] returns memory outside Go's heap that is shared with the daemon,
// which is fastest. [PD.RegisterMR] pins a slice of yours instead. Either way, a
// range belongs to the device from the moment it is posted until its completion.
//
// # Concurrency
//
// Every method may be called from any goroutine at any time, Close included.
// Each send queue, receive queue and CQ has a lock of its own. The race detector
// is told that posting work happens before polling any later completion.
//
// # Closing
//
// Every resource has a Close that may be repeated. It fails with EBUSY while
// another resource depends on it; [Device.Close] closes them all in order. After
// Close, methods return [ErrClosed], and so do calls that were waiting. No
// finalizer closes anything.
//
// # Errors
//
// Errors are [*OpError]s that carry the daemon's reason in words, except that a
// wait which its context ends returns the context's error. Test them with
// [errors.Is] against a [syscall.Errno], a [Status], this package's Err values,
// or [errors.ErrUnsupported] for what a device or system lacks.
package verbs
