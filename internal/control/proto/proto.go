// Package proto defines what clients and the daemon say on the daemon's
// SOCK_SEQPACKET socket. The shim's C source mirrors it.
//
// A process keeps one connection, with one request under way at a time. Every
// request gets one reply, and the daemon never makes a client wait for it.
// Closing the connection destroys all that the process created through it.
package proto

import (
	"net/netip"
	"structs"
	"sync/atomic"
)

// Version changes only if a client of the last version could no longer be served.
const Version = 1

// MaxMessage bounds a request or a reply, header included.
const MaxMessage = 8192

// The environment of a run.
const (
	EnvSocket = "RXED_SOCKET"
	EnvToken  = "RXED_TOKEN"
)

// MarkerMode is the permission bits of every descriptor that stands for a
// device node: a memfd for uverbs, the read end of a pipe for rdma_cm. A real
// write() fails on both, and only then does the shim look for the marker.
const MarkerMode = 0o1613

// MarkerModeNoexec stands in for [MarkerMode] where vm.memfd_noexec forbids execute bits.
const MarkerModeNoexec = 0o1602

// MarkerSignal marks a pipe whose mode cannot be changed, as under gVisor. It is set with F_SETSIG, and never sent.
const MarkerSignal = 61

// GuardAlignment is a multiple of every page size.
//
// A guard page lets the daemon copy to and from a process by its pid. The process maps it privately, with
// MADV_DONTFORK, at a random address between 1/2 and 5/8 of its address space, where the kernel puts
// nothing of its own accord, and stores that address in the page's first eight bytes. Each copy starts with
// those bytes, so it fails at once in the program that the process execs, and in the pid's next owner.
const GuardAlignment = 1 << 16

// Shared is the memory that comes with the reply to [OpHello].
type Shared struct {
	_    structs.HostLayout
	Bell Bell
	// EventEpoch has [EventsWithheld] set while one of the process's event pipes may be empty although events wait,
	// and changes whenever a pipe starts or ends that. If it is set, or has changed during a read
	// that found a pipe empty, [OpRefill] tells whether there is an event.
	EventEpoch atomic.Uint32
	// LastPin counts the registrations whose pages the daemon follows, as it does under --strict.
	// Once it is not 0, the process sends [OpPagesLost] and [OpForking].
	LastPin atomic.Uint64
	// Strict asks for a stack with each request; see [StackShift].
	Strict atomic.Bool
	Moves  Moves
	// Handles is up to date whenever the process has no request under way. A forked child keeps it for [OpInherit].
	Handles HandleCounts
}

// HandleCounts says where a process's handles end, for each kind of object. Only the daemon knows the order.
type HandleCounts [16]uint32

// Inheritance is a context that a forked child has from its parent.
type Inheritance struct {
	_       structs.HostLayout
	Handles HandleCounts
	// Device is a name, padded with zeros.
	Device [64]byte
}

// EventsWithheld is the lowest bit of [Shared.EventEpoch].
const EventsWithheld = 1

// CloseAtOnce is an Arg of [OpClosed].
const CloseAtOnce = 1

// NodeCM is the name under which [OpOpen] finds the connection manager.
const NodeCM = "rdma_cm"

// Op is the kind of a request.
type Op uint32

// The requests.
const (
	// OpHello must come first. Arg is [Version] and the payload is the run's
	// token, if any. File is the address of the process's guard page (see [GuardAlignment]),
	// or 0. It carries descriptors of those of its mem and maps files in /proc that it could
	// open. The reply carries the memfd of [Shared] and the eventfd that wakes the daemon.
	OpHello Op = iota + 1
	// OpAdmin comes first instead of OpHello, with the same Arg. After the reply
	// the connection belongs to package admin.
	OpAdmin
	// OpOpen opens the device that the payload names, or [NodeCM]. The reply
	// carries the descriptor, whose inode number is the File of later requests.
	OpOpen
	// OpWrite is a write() of the payload on File.
	OpWrite
	// OpClosed says that the process closed one descriptor of File. The file goes
	// away once no descriptor and no mapping of it is left, or at once if Arg is [CloseAtOnce].
	OpClosed
	// OpSyncCounters brings the counter files of the sysfs tree up to date.
	OpSyncCounters
	// OpList returns a JSON array of [Device] as the reply's data.
	OpList
	// OpShare carries a memfd, sealed against shrinking, that the process has
	// mapped as the [Range] in the payload. The daemon maps it too.
	OpShare
	// OpUnshare undoes OpShare, given the same Range.
	OpUnshare
	// OpExplain returns, as the reply's text, why the QP with handle Arg last failed.
	OpExplain
	// OpPosted follows a post on the QP with handle Arg, and returns once the daemon has looked at the ring.
	// The payload, if any, is a [RefusedPost], whose call may be on an SRQ.
	OpPosted
	// OpRefusedQP says that ibv_create_qp failed on File. The payload is the struct ibv_qp_cap that was asked for.
	OpRefusedQP
	// OpRefill succeeds if File is an event pipe of the process that has a record in it now, and else gives EAGAIN.
	OpRefill
	// OpClientLimit says that a call in the process failed with Arg, which is EMFILE or ENOMEM, so that the daemon
	// names the limit. The payload is the process's limit on open files or on address space, as a uint64.
	OpClientLimit
	// OpPagesLost says that the process has lost the [LostPages] in the payload. Arg is an ib.PageLoss.
	OpPagesLost
	// OpForking says that the process is about to fork, with libibverbs' fork support on.
	OpForking
	// OpPosting says that the request's stack is about to post sends on the QP with handle Arg,
	// and stands for all of them until the next OpPosting for that QP.
	OpPosting
	// OpEscaped comes instead of OpHello, with the same Arg, and alone has no reply. It says that a
	// process is starting a program that will not see the devices. See [DecodeEscape].
	OpEscaped
	// OpIoctl is RDMA_VERBS_IOCTL on File. The payload is the address of its argument, as a uint64, and then
	// a copy of that. The reply is like that to OpWrite.
	OpIoctl
	// OpInherit opens a context in place of the [Inheritance] in the payload. The reply carries
	// its descriptor, and that of its asynchronous events.
	OpInherit
	// OpNetlink comes instead of OpHello, with the same Arg. File is the socket's netlink address, and the payload is
	// the last element of the process's sysfs tree, a slash and the run's token. After the reply the
	// connection carries RDMA netlink messages.
	OpNetlink
	// OpSyncClock brings the clock that the provider of File has mapped up to date.
	OpSyncClock
	// OpPin asks that the process's regions and rings be pinned. The reply carries its pin file; see [Moves].
	OpPin
	// OpMoved follows [Moves] that no other request does.
	OpMoved
	// OpCounters returns the counters of port Arg of the device that the payload names, as a JSON object.
	OpCounters
	// OpAnnouncing says that the process will ring its bell for the posts on the device File.
	OpAnnouncing
)

// Request starts every message to the daemon. The payload follows.
type Request struct {
	_    structs.HostLayout
	Op   Op
	Arg  uint32
	File uint64
}

// Action is what a client must do about a reply.
type Action uint32

// The actions.
const (
	// Done ends the request, with Errno.
	Done Action = iota
	// SendFD asks for the same request again, carrying the client's descriptor
	// number Arg. The command fails with EBADF if there is no such descriptor.
	SendFD
	// Wait asks the client to read() one byte from the file, which may block or
	// fail as the program arranged, and then to send the same request again.
	Wait
)

// Reply starts every message from the daemon. Length bytes of data follow, then
// text up to the end: the reason for an Errno.
type Reply struct {
	_      structs.HostLayout
	Errno  uint32
	Action Action
	// Addr is where the data of an OpWrite belongs in the client's memory.
	Addr   uint64
	Length uint32
	// Arg depends on the Action. When a Done reply to OpWrite carries a
	// descriptor, it is the offset in the data of the int32 that takes its number.
	// With an Errno, it is the length of the subject that the text starts with, if any.
	Arg int32
}

// Range is a range of a client's addresses.
type Range struct {
	_      structs.HostLayout
	Addr   uint64
	Length uint64
}

// LostPages is a range that no longer has the pages that it had.
type LostPages struct {
	_ structs.HostLayout
	Range
	// LastPin is what [Shared.LastPin] was before the loss.
	LastPin uint64
}

// Device describes a device to a client that does not read sysfs.
type Device struct {
	Name  string `json:"name"`
	Model string `json:"model"`
	// RNIC says that the device presents itself as iWARP.
	RNIC bool `json:"rnic"`
	// GIDs is the table of port 1, in IP notation, for clients that know no other port and only RoCE v2.
	// A slot that is empty, or of RoCE v1, is "".
	GIDs []string `json:"gids"`
	// Ports holds port 1 first.
	Ports []Port `json:"ports"`
}

// Port describes a port of a [Device].
type Port struct {
	GIDs []GID `json:"gids"`
}

// GID is a slot of a port's table. An empty one has an invalid Addr.
type GID struct {
	Addr   netip.Addr `json:"addr"`
	RoCEv1 bool       `json:"roce_v1,omitempty"`
}
