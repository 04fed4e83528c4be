package attach

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"unsafe"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
)

// mustHold has the C compiler check equations between constant expressions.
func mustHold(t *testing.T, includes string, equations map[string]string) {
	t.Helper()
	source := includes + "\n#define AT(type, member) __builtin_offsetof(struct type, member)\n"
	for left, right := range equations {
		source += fmt.Sprintf("_Static_assert((%s) == (%s), %q);\n", left, right, left+" is not "+right)
	}
	cmd := exec.Command("cc", "-fsyntax-only", "-Ishim", "-xc", "-")
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.Stdin = strings.NewReader(source)
	out, err := cmd.CombinedOutput()
	if strings.Contains(string(out), "infiniband/verbs.h: No such file") {
		t.Skip(`libibverbs-dev is not installed; "make packages" installs it`)
	}
	if err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestShimMirrorsTheProtocol(t *testing.T) {
	var (
		request proto.Request
		reply   proto.Reply
		bell    proto.Bell
	)
	equations := map[string]string{}
	for left, right := range map[string]uintptr{
		"PROTO_VERSION": proto.Version, "MAX_MESSAGE": proto.MaxMessage, "MARKER_MODE": proto.MarkerMode,
		"MAX_QPS":  proto.MaxQPs,
		"OP_HELLO": uintptr(proto.OpHello), "OP_OPEN": uintptr(proto.OpOpen), "OP_WRITE": uintptr(proto.OpWrite),
		"OP_CLOSED": uintptr(proto.OpClosed), "OP_SYNC_COUNTERS": uintptr(proto.OpSyncCounters),
		"OP_NETLINK":    uintptr(proto.OpNetlink),
		"OP_POSTED":     uintptr(proto.OpPosted),
		"OP_SYNC_CLOCK": uintptr(proto.OpSyncClock),
		"OP_REFUSED_QP": uintptr(proto.OpRefusedQP),
		"ACTION_DONE":   uintptr(proto.Done), "ACTION_SEND_FD": uintptr(proto.SendFD),
		"ACTION_WAIT": uintptr(proto.Wait),
		"BELL_SLOW":   uintptr(proto.BellSlow), "BELL_READY": uintptr(proto.BellReady),
		"BELL_FAILED":       uintptr(proto.BellFailed),
		"BELL_BACKLOGGED":   uintptr(proto.BellBacklogged),
		"COMMAND_POST_SEND": uintptr(abi.CmdPostSend), "COMMAND_GET_CM_EVENT": uintptr(abi.CMCmdGetEvent),

		"BELL_ARMED": uintptr(proto.BellArmed), "POST_RECOVERED": uintptr(proto.PostRecovered),
		"sizeof(struct refused_post)": unsafe.Sizeof(proto.RefusedPost{}),

		"OP_PIN": uintptr(proto.OpPin), "OP_MOVED": uintptr(proto.OpMoved), "MAX_MOVES": proto.MaxMoves,
		"MAX_PINNED_MAPPINGS": proto.MaxPinnedMappings, "MOVE_BACK_IN_USE": uintptr(proto.MoveBackInUse),
		"OBSTACLE_FAILURE":     uintptr(proto.ObstacleFailure),
		"AT(shared, moves)":    unsafe.Offsetof(proto.Shared{}.Moves),
		"sizeof(struct moves)": unsafe.Sizeof(proto.Moves{}),
		"AT(move, moved)":      unsafe.Offsetof(proto.Move{}.Moved),

		"sizeof(struct request)": unsafe.Sizeof(request),
		"AT(request, op)":        unsafe.Offsetof(request.Op),
		"AT(request, arg)":       unsafe.Offsetof(request.Arg),
		"AT(request, file)":      unsafe.Offsetof(request.File),
		"sizeof(struct reply)":   unsafe.Sizeof(reply),
		"AT(reply, error)":       unsafe.Offsetof(reply.Errno),
		"AT(reply, action)":      unsafe.Offsetof(reply.Action),
		"AT(reply, addr)":        unsafe.Offsetof(reply.Addr),
		"AT(reply, length)":      unsafe.Offsetof(reply.Length),
		"AT(reply, arg)":         unsafe.Offsetof(reply.Arg),
		"sizeof(struct bell)":    unsafe.Sizeof(bell),
		"AT(bell, watched)":      unsafe.Offsetof(bell.Watched),
		"AT(bell, ring_arms)":    unsafe.Offsetof(bell.RingArms),
		"AT(bell, publishing)":   unsafe.Offsetof(bell.Publishing),
		"AT(bell, summary)":      unsafe.Offsetof(bell.Summary),
		"AT(bell, groups)":       unsafe.Offsetof(bell.Groups),
		"AT(bell, rung)":         unsafe.Offsetof(bell.Rung),
		"AT(bell, states)":       unsafe.Offsetof(bell.States),
	} {
		equations[left] = fmt.Sprint(right)
	}
	for name, text := range map[string]string{
		"ENV_SOCKET": proto.EnvSocket, "ENV_TOKEN": proto.EnvToken, "ENV_SYSFS": envSysfs, "NODE_CM": proto.NodeCM,
		"ENV_PIN": proto.EnvPin,
	} {
		equations[fmt.Sprintf("__builtin_strcmp(%s, %q)", name, text)] = "0"
	}
	mustHold(t, `#include "proto.h"`+"\n"+`#include "verbs_abi.h"`, equations)
}

func TestShimMirrorsLibibverbs(t *testing.T) {
	mustHold(t, "#include <infiniband/verbs.h>\n"+`#include "verbs_abi.h"`, map[string]string{
		"AT(verbs_device, name)":                  "AT(ibv_device, name)",
		"AT(verbs_qp, handle)":                    "AT(ibv_qp, handle)",
		"AT(verbs_qp, number)":                    "AT(ibv_qp, qp_num)",
		"AT(verbs_cq, handle)":                    "AT(ibv_cq, handle)",
		"AT(verbs_public_context, req_notify_cq)": "AT(ibv_context, ops.req_notify_cq)",
		"AT(verbs_srq, handle)":                   "AT(ibv_srq, handle)",
		"AT(verbs_public_context, bind_mw)":       "AT(ibv_context, ops.bind_mw)",
		"AT(verbs_public_context, post_srq_recv)": "AT(ibv_context, ops.post_srq_recv)",
		"AT(verbs_qp_request_ex, comp_mask)":      "AT(ibv_qp_init_attr_ex, comp_mask)",
		"AT(verbs_qp_ex, set_inline)":             "AT(ibv_qp_ex, wr_set_inline_data)",
		"AT(verbs_qp_ex, start)":                  "AT(ibv_qp_ex, wr_start)",
		"AT(verbs_qp_ex, complete)":               "AT(ibv_qp_ex, wr_complete)",
		"AT(verbs_extension, create_qp_ex)":       "AT(verbs_context, create_qp_ex) - AT(verbs_context, query_rt_values)",
		"AT(verbs_extension, create_cq_ex)":       "AT(verbs_context, create_cq_ex) - AT(verbs_context, query_rt_values)",
		"AT(verbs_address, gid_index)":            "AT(ibv_ah_attr, grh.sgid_index)",
		"AT(verbs_address, port)":                 "AT(ibv_ah_attr, port_num)",
		"AT(verbs_pd, context)":                   "AT(ibv_pd, context)",
		"AT(verbs_qp_request, srq)":               "AT(ibv_qp_init_attr, srq)",
		"AT(verbs_qp_request, capacities)":        "AT(ibv_qp_init_attr, cap)",
		"sizeof(struct verbs_capacities)":         "sizeof(struct ibv_qp_cap)",
		"AT(verbs_capacities, receive_depth)":     "AT(ibv_qp_cap, max_recv_wr)",
		"AT(verbs_capacities, receive_sges)":      "AT(ibv_qp_cap, max_recv_sge)",
		"AT(verbs_public_context, cmd_fd)":        "AT(ibv_context, cmd_fd)",
		"AT(verbs_cq_ex, start_poll)":             "AT(ibv_cq_ex, start_poll)",
		"AT(verbs_public_context, poll_cq)":       "AT(ibv_context, ops.poll_cq)",
		"AT(verbs_public_context, post_send)":     "AT(ibv_context, ops.post_send)",
		"AT(verbs_public_context, post_recv)":     "AT(ibv_context, ops.post_recv)",
		"AT(verbs_public_context, abi_compat)":    "AT(ibv_context, abi_compat)",
		"AT(verbs_extension, context)":            "AT(verbs_context, context) - AT(verbs_context, query_rt_values)",
		"sizeof(struct verbs_extension)":          "sizeof(struct verbs_context) - AT(verbs_context, query_rt_values)",
		"sizeof(struct rxe_doorbell)":             "sizeof(struct ib_uverbs_cmd_hdr) + sizeof(struct ib_uverbs_post_send)",
		"AT(rxe_doorbell, qp_handle)":             "sizeof(struct ib_uverbs_cmd_hdr) + AT(ib_uverbs_post_send, qp_handle)",
		"AT(rxe_doorbell, wr_count)":              "sizeof(struct ib_uverbs_cmd_hdr) + AT(ib_uverbs_post_send, wr_count)",
	})
}
