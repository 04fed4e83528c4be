/* What probe.c needs of libibverbs' and librdmacm's stable ABI beyond verbs_abi.h. A test compares it with their headers. */
#pragma once

#include "verbs_abi.h"

struct probe_mr {
	void *reserved[4];
	uint32_t handle, lkey, rkey;
};

struct probe_qp {
	void *reserved[6];
	uint32_t handle, qp_num;
};

struct probe_qp_init_attr {
	void *qp_context, *send_cq, *recv_cq, *srq;
	struct verbs_capacities cap;
	int qp_type, sq_sig_all;
};

struct probe_ah_attr {
	_Alignas(8) uint8_t dgid[16];
	uint32_t flow_label;
	uint8_t sgid_index, hop_limit, traffic_class, padding;
	uint16_t dlid;
	uint8_t sl, src_path_bits, static_rate, is_global, port_num;
};

struct probe_qp_attr {
	uint32_t qp_state, cur_qp_state, path_mtu, path_mig_state, qkey, rq_psn, sq_psn, dest_qp_num, qp_access_flags;
	struct verbs_capacities cap;
	struct probe_ah_attr ah_attr, alt_ah_attr;
	uint16_t pkey_index, alt_pkey_index;
	uint8_t en_sqd_async_notify, sq_draining, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num;
	uint8_t timeout, retry_cnt, rnr_retry, alt_port_num, alt_timeout;
	uint32_t rate_limit;
};

struct probe_sge {
	uint64_t addr;
	uint32_t length, lkey;
};

/* An ibv_send_wr for a SEND, whose opcode lies where an ibv_recv_wr has padding. */
struct probe_wr {
	uint64_t wr_id;
	void *next;
	struct probe_sge *sg_list;
	int num_sge, opcode;
	uint64_t rest[12];
};

struct probe_wc {
	uint64_t wr_id;
	int status;
	uint32_t rest[9];
};

struct probe_cm_event {
	void *id, *listen_id;
	int event, status;
};

struct probe_conn_param {
	const void *private_data;
	uint8_t private_data_len, rest[6];
	uint32_t qp_num;
};

enum {
	PROBE_QPT_RC = 2,
	PROBE_QPS_INIT = 1,
	PROBE_QPS_RTR = 2,
	PROBE_QPS_RTS = 3,
	/* The attributes that an RC QP needs to enter each state. */
	PROBE_INIT_MASK = 0x39,
	PROBE_RTR_MASK = 0x129181,
	PROBE_RTS_MASK = 0x12e01,
	PROBE_MTU_1024 = 3,
	PROBE_ACCESS_LOCAL_WRITE = 1,
	PROBE_WR_SEND = 2,

	PROBE_PS_TCP = 0x106,
	PROBE_ADDR_RESOLVED = 0,
	PROBE_ROUTE_RESOLVED = 2,
	PROBE_CONNECT_REQUEST = 4,
	PROBE_CONNECT_RESPONSE = 5,
	PROBE_ESTABLISHED = 9,
};

/* The variable that asks for a probe, and the exit statuses with which it answers. */
#define ENV_PROBE "RXED_PROBE"
enum { PROBE_PASSED = 80, PROBE_FAILED, PROBE_NO_LIBRARY, PROBE_NO_PROVIDER };
