// Package proto defines what clients and the daemon say on the daemon's
// SOCK_SEQPACKET socket. The shim's C source mirrors it.
//
// A process keeps one connection, with one request under way at a time. Every
// request gets one reply, and the daemon never makes a client wait for it.
// Closing the connection destroys all that the process created through it.
package proto

import "structs"

// Version changes whenever a message or the bell page does.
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

// NodeCM is the name under which [OpOpen] finds the connection manager.
const NodeCM = "rdma_cm"

// Op is the kind of a request.
type Op uint32

// The requests.
const (
	// OpHello must come first. Arg is [Version] and the payload is the run's
	// token, if any. It carries descriptors of /proc/self/mem and
	// /proc/self/maps, or none if they cannot be opened. The reply carries the
	// memfd of the [Bell] and the eventfd that wakes the daemon.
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
	// away once no descriptor and no mapping of it is left, or at once if Arg is 1.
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
	// The payload, if any, is the address of a struct ibv_send_wr that the provider refused.
	OpPosted
	// OpRefusedQP says that ibv_create_qp failed on File. The payload is the struct ibv_qp_cap that was asked for.
	OpRefusedQP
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

// Device describes a device to a client that does not read sysfs.
type Device struct {
	Name  string `json:"name"`
	Model string `json:"model"`
	// RNIC says that the device presents itself as iWARP.
	RNIC bool `json:"rnic"`
	// GIDs is the port's table, in IP notation; an empty slot is "".
	GIDs []string `json:"gids"`
}
