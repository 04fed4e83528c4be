package proto

import "structs"

// PostCall is a function of libibverbs that posts work requests.
type PostCall uint32

// The calls.
const (
	PostSend PostCall = iota
	PostRecv
	PostSRQRecv
	PostBind
	// PostBatch ends a run of ibv_wr_ calls.
	PostBatch
	// PostRecovered is none. It says that, since meeting a full queue, the process has polled or posted with success.
	PostRecovered
)

func (c PostCall) String() string {
	names := [...]string{"ibv_post_send", "ibv_post_recv", "ibv_post_srq_recv", "ibv_bind_mw", "ibv_wr_complete"}
	if int(c) >= len(names) {
		return "a post"
	}
	return names[c]
}

// RefusedPost is the payload of [OpPosted] for a call that the provider refused.
type RefusedPost struct {
	_ structs.HostLayout
	// Request is the address of the struct ibv_send_wr or ibv_recv_wr, if the call has one.
	Request uint64
	Call    PostCall
	// Errno is Linux's number, and positive.
	Errno int32
	// SGEs and Inline are the longest list and the most inline bytes of a batch.
	SGEs, Inline uint32
}

// QueueFull reports whether the errno is one that providers give for a full queue. Some give it for other causes too.
func (p RefusedPost) QueueFull() bool {
	const enomem, enospc = 12, 28
	return p.Errno == enomem || p.Errno == enospc
}
