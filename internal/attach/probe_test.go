package attach

import (
	"fmt"
	"strings"
	"testing"
)

func TestProbeMirrorsTheLibraries(t *testing.T) {
	const state = "IBV_QP_STATE | IBV_QP_"
	masks := func(names string) string { return state + strings.Join(strings.Fields(names), " | IBV_QP_") }
	equations := map[string]string{
		"PROBE_INIT_MASK": masks("PKEY_INDEX PORT ACCESS_FLAGS"),
		"PROBE_RTR_MASK":  masks("AV PATH_MTU DEST_QPN RQ_PSN MAX_DEST_RD_ATOMIC MIN_RNR_TIMER"),
		"PROBE_RTS_MASK":  masks("SQ_PSN TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC"),
		"PROBE_PS_TCP":    "(int)RDMA_PS_TCP",

		"AT(probe_ah_attr, sgid_index)": "AT(ibv_ah_attr, grh.sgid_index)",
		"AT(probe_ah_attr, hop_limit)":  "AT(ibv_ah_attr, grh.hop_limit)",
		"sizeof(struct probe_wr)":       "sizeof(struct ibv_send_wr)",
		"AT(probe_wr, opcode)":          "AT(ibv_send_wr, opcode)",
		"AT(probe_wr, num_sge)":         "AT(ibv_recv_wr, num_sge)",

		"PROBE_PASSED": fmt.Sprint(ProbePassed), "PROBE_FAILED": fmt.Sprint(ProbeFailed),
		"PROBE_NO_LIBRARY": fmt.Sprint(ProbeNoLibrary), "PROBE_NO_PROVIDER": fmt.Sprint(ProbeNoProvider),
		fmt.Sprintf("__builtin_strcmp(ENV_PROBE, %q)", envProbe): "0",
	}
	for name := range strings.FieldsSeq("QPT_RC QPS_INIT QPS_RTR QPS_RTS MTU_1024 ACCESS_LOCAL_WRITE WR_SEND") {
		equations["PROBE_"+name] = "(int)IBV_" + name
	}
	for name := range strings.FieldsSeq("ADDR_RESOLVED ROUTE_RESOLVED CONNECT_REQUEST CONNECT_RESPONSE ESTABLISHED") {
		equations["PROBE_"+name] = "(int)RDMA_CM_EVENT_" + name
	}
	for theirs, members := range map[string]string{
		"ibv_mr":           "lkey",
		"ibv_qp":           "qp_num",
		"ibv_qp_init_attr": "send_cq recv_cq cap qp_type sq_sig_all",
		"ibv_ah_attr":      "is_global port_num",
		"ibv_qp_attr":      "path_mtu dest_qp_num ah_attr max_rd_atomic port_num timeout rnr_retry rate_limit",
		"ibv_sge":          "length lkey",
		"ibv_wc":           "status",
		"rdma_cm_event":    "id event",
		"rdma_conn_param":  "qp_num",
	} {
		_, name, _ := strings.Cut(theirs, "_")
		for member := range strings.FieldsSeq(members) {
			equations[fmt.Sprintf("AT(probe_%s, %s)", name, member)] = fmt.Sprintf("AT(%s, %s)", theirs, member)
		}
	}
	equations["sizeof(struct probe_wc)"] = "sizeof(struct ibv_wc)"
	mustHold(t, "#include <rdma/rdma_cma.h>\n"+`#include "probe_abi.h"`, equations)
}
