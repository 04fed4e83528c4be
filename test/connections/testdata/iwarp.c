/* Uses an RNIC as only iWARP allows. */
#include "pair.h"

static unsigned char data[255];

static struct rdma_cm_id *expect_data(struct rdma_event_channel *channel, enum rdma_cm_event_type type, int status,
				      int length)
{
	struct rdma_cm_event *event;

	CHECK(!rdma_get_cm_event(channel, &event));
	CHECK(event->event == type && event->status == status && event->param.conn.private_data_len == length);
	CHECK(type != RDMA_CM_EVENT_CONNECT_REQUEST || event->param.conn.initiator_depth == 128);
	CHECK(!length || !memcmp(event->param.conn.private_data, data, length));
	struct rdma_cm_id *id = event->id;
	CHECK(!rdma_ack_cm_event(event));
	return id;
}

static struct rdma_cm_id *request(int length)
{
	struct rdma_cm_id *client = route_to("127.0.0.1");

	give_qp(client);
	CHECK(!rdma_connect(client, &(struct rdma_conn_param){ .private_data = data, .private_data_len = length }));
	return expect_data(servers, RDMA_CM_EVENT_CONNECT_REQUEST, 0, length);
}

static void exchange(int length)
{
	CHECK(!rdma_reject(request(length), data, length));
	expect_data(clients, RDMA_CM_EVENT_REJECTED, -ECONNRESET, length);

	struct rdma_cm_id *server = request(length);
	give_qp(server);
	CHECK(!rdma_accept(server, &(struct rdma_conn_param){ .private_data = data, .private_data_len = length }));
	CHECK(!write_word(expect_data(clients, RDMA_CM_EVENT_ESTABLISHED, 0, length)->qp, 1));
	expect(servers, RDMA_CM_EVENT_ESTABLISHED);
}

/* Makes a QP with no more attributes than an RNIC needs. */
static struct ibv_qp *own_qp(struct ibv_pd *pd)
{
	struct ibv_cq *cq = ibv_create_cq(pd->context, 8, NULL, NULL, 0);
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = { 4, 4, 1, 1 } };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE };
	struct ibv_qp *qp;

	CHECK(cq && (qp = ibv_create_qp(pd, &init)));
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
	return qp;
}

static void leave_rts_to_the_driver(void)
{
	struct rdma_cm_id *client = route_to("127.0.0.1"), *server;
	struct ibv_pd *pd = ibv_alloc_pd(client->verbs);
	struct ibv_qp *active = own_qp(pd), *passive = own_qp(pd);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS };
	int mask;

	CHECK(!rdma_init_qp_attr(client, &attr, &mask) && !mask && !ibv_modify_qp(active, &attr, mask));
	CHECK(ibv_modify_qp(active, &attr, IBV_QP_STATE) == EINVAL);
	CHECK(!rdma_connect(client, &(struct rdma_conn_param){ .qp_num = active->qp_num }));
	server = expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
	CHECK(!rdma_accept(server, &(struct rdma_conn_param){ .qp_num = passive->qp_num }));
	expect(clients, RDMA_CM_EVENT_ESTABLISHED);
	expect(servers, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(!write_word(active, 1) && !write_word(passive, 2));
}

int main(void)
{
	for (size_t i = 0; i < sizeof data; i++)
		data[i] = i + 1;
	listen_on_all();
	exchange(0);
	exchange(3);
	exchange(sizeof data);
	leave_rts_to_the_driver();
	return 0;
}
