/* What the programs share that check one habit of a device, which their argument names. */
#pragma once
#include "loop.h"

#include <arpa/inet.h>
#include <time.h>

enum { QKEY = 0x1234, GRH = 40, EVERY_ACCESS = ACCESS | IBV_ACCESS_REMOTE_ATOMIC };

static _Alignas(8) unsigned char buffer[8192];
static struct ibv_mr *mr;
/* The way to the first port, from itself. */
static struct ibv_ah_attr route;
static const struct ibv_qp_cap plain = {16, 16, 1, 1, 0};

static inline void open_device(device_opener *opener)
{
	struct ibv_port_attr port;
	open_with(opener);
	CHECK(mr = ibv_reg_mr(pd, buffer, sizeof(buffer), EVERY_ACCESS));
	CHECK(cq = ibv_create_cq(context, 255, NULL, NULL, 0));
	CHECK(!ibv_query_port(context, 1, &port));
	route = route_to_self(context, is_mlx5() && !port.lid ? 3 : 1);
	route.dlid = port.lid;
	route.is_global = !port.lid;
}

static inline int move(struct ibv_qp *qp, enum ibv_qp_state state)
{
	return ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE);
}

/* Takes a QP of any type to RTS, along the route. */
static inline struct ibv_qp *connect_to(struct ibv_qp *qp, uint32_t qpn)
{
	CHECK(qp);
	struct ibv_qp_attr attr = {
		.qp_access_flags = EVERY_ACCESS, .qkey = QKEY,
		.ah_attr = route, .path_mtu = IBV_MTU_1024, .dest_qp_num = qpn, .max_rd_atomic = 2,
		.max_dest_rd_atomic = 2, .min_rnr_timer = 1, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7,
	};
	CHECK(!connect_qp(qp, attr));
	return qp;
}

/* Returns a QP on the PD and the CQ that is connected to itself. */
static inline struct ibv_qp *looped(struct ibv_qp_init_attr_ex init)
{
	init.comp_mask |= IBV_QP_INIT_ATTR_PD;
	init.pd = pd;
	init.send_cq = init.recv_cq = cq;
	struct ibv_qp *qp = ibv_create_qp_ex(context, &init);
	return connect_to(qp, qp ? qp->qp_num : 0);
}

static inline struct ibv_qp *plain_qp(enum ibv_qp_type type)
{
	return looped((struct ibv_qp_init_attr_ex){.qp_type = type, .cap = plain});
}

/* Returns an RC QP that is connected to another. */
static inline struct ibv_qp *paired(struct ibv_qp **peer)
{
	struct ibv_qp *qp = create_qp(plain, NULL);
	CHECK(qp);
	*peer = connect_to(create_qp(plain, NULL), qp->qp_num);
	return connect_to(qp, (*peer)->qp_num);
}

static inline struct ibv_qp_attr query(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;
	CHECK(!ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_CAP, &(struct ibv_qp_init_attr){0}));
	return attr;
}

#define RANGE(offset, length) (&(struct ibv_sge){(uintptr_t)buffer + (offset), length, mr->lkey})

static inline int post_write(struct ibv_qp *qp, uint64_t id, unsigned flags)
{
	return post(qp, (struct ibv_send_wr){.wr_id = id, .opcode = IBV_WR_RDMA_WRITE, .send_flags = flags});
}

/* Posts a signalled write or read. */
static inline void post_rdma(struct ibv_qp *qp, enum ibv_wr_opcode opcode, struct ibv_sge *sge, uint64_t addr,
	uint32_t rkey)
{
	struct ibv_send_wr wr = {.opcode = opcode, .send_flags = IBV_SEND_SIGNALED, .sg_list = sge, .num_sge = 1,
				 .wr.rdma = {addr, rkey}};
	CHECK(!post(qp, wr));
}

/* Posts an unsignalled send. A datagram goes along the route, to the QP itself or to a group. */
static inline void post_send(struct ibv_qp *qp, uint64_t id, struct ibv_sge *sge)
{
	struct ibv_send_wr wr = {.wr_id = id, .opcode = IBV_WR_SEND, .sg_list = sge, .num_sge = 1};
	if (qp->qp_type == IBV_QPT_UD) {
		uint32_t qpn = route.grh.dgid.raw[0] == 0xff ? 0xffffff : qp->qp_num;
		wr.wr.ud = (typeof(wr.wr.ud)){ibv_create_ah(pd, &route), qpn, QKEY};
		CHECK(wr.wr.ud.ah);
	}
	CHECK(!post(qp, wr));
}

/* Posts a receive into the first 64 bytes of the buffer. */
static inline void stock(struct ibv_qp *qp, uint64_t id)
{
	CHECK(!post_receive(qp, (struct ibv_recv_wr){.wr_id = id, .sg_list = RANGE(0, 64), .num_sge = 1}));
}

static inline struct ibv_wc expect(uint64_t id, enum ibv_wc_status status)
{
	struct ibv_wc wc = next_completion();
	if (wc.status != status || wc.wr_id != id) {
		fprintf(stderr, "got %s for %d, want %s for %d\n", ibv_wc_status_str(wc.status), (int)wc.wr_id,
			ibv_wc_status_str(status), (int)id);
		exit(1);
	}
	return wc;
}

static inline void expect_nothing(void) { CHECK(!ibv_poll_cq(cq, 1, &(struct ibv_wc){0})); }

static inline struct ibv_cq *next_event(struct ibv_comp_channel *channel)
{
	struct ibv_cq *from;
	CHECK(!ibv_get_cq_event(channel, &from, &(void *){0}));
	ibv_ack_cq_events(from, 1);
	return from;
}

static inline union ibv_gid gid_of(const char *address)
{
	union ibv_gid gid;
	CHECK(inet_pton(AF_INET6, address, gid.raw) == 1);
	return gid;
}

static inline int64_t nanoseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

#define MAIN(...)                                      \
	int main(int argc, char **argv)                \
	{                                              \
		open_device(ibv_open_device);          \
		RUN_CASE(argv[argc - 1], __VA_ARGS__); \
	}
