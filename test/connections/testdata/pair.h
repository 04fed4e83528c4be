/* Both ends of a connection, in one thread. */
#include "cm.h"

enum { PORT = 7471 };

static struct rdma_event_channel *servers, *clients;

static inline void listen_on_all(void)
{
	struct rdma_cm_id *listener;

	CHECK((servers = rdma_create_event_channel()) && (clients = rdma_create_event_channel()));
	CHECK(!rdma_create_id(servers, &listener, NULL, RDMA_PS_TCP));
	CHECK(!rdma_bind_addr(listener, IPV4("0.0.0.0", PORT)) && !rdma_listen(listener, 0));
}

static inline struct rdma_cm_id *route_to(const char *ip)
{
	struct rdma_cm_id *id;

	CHECK(!rdma_create_id(clients, &id, NULL, RDMA_PS_TCP));
	CHECK(!rdma_resolve_addr(id, NULL, IPV4(ip, PORT), 1000));
	expect(clients, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!rdma_resolve_route(id, 1000));
	return expect(clients, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

static inline void give_qp(struct rdma_cm_id *id)
{
	CHECK(!rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){ .qp_type = IBV_QPT_RC, .cap = { 4, 4, 1, 1 } }));
}

/* Writes a number from one word of the PD to another, and returns the status. */
static inline enum ibv_wc_status write_word(struct ibv_qp *qp, long value)
{
	long words[2] = { value, 0 };
	struct ibv_mr *mr = ibv_reg_mr(qp->pd, words, sizeof words, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	struct ibv_wc wc;
	int found;

	CHECK(mr);
	struct ibv_send_wr wr = {
		.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED, .num_sge = 1,
		.sg_list = &(struct ibv_sge){ (uintptr_t)words, sizeof *words, mr->lkey },
		.wr.rdma = { (uintptr_t)&words[1], mr->rkey },
	}, *bad;
	CHECK(!ibv_post_send(qp, &wr, &bad));
	while (!(found = ibv_poll_cq(qp->send_cq, 1, &wc)))
		usleep(100);
	CHECK(found == 1 && !ibv_dereg_mr(mr));
	CHECK(wc.status != IBV_WC_SUCCESS || words[1] == value);
	return wc.status;
}
