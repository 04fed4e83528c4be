/*
 * failover FIRST SECOND [bond]: writes by way of one address until port 1 goes down, and then by way of the other.
 * failover ADDRESS: writes until the device fails.
 */
#include "pair.h"

enum { WRITES = 10 };

static struct rdma_cm_id *connect_on(const char *ip, int port)
{
	struct rdma_cm_id *client = route_to(ip), *server;
	struct ibv_qp_attr attr;

	give_qp(client);
	CHECK(!rdma_connect(client, &(struct rdma_conn_param){ .retry_count = 1 }));
	give_qp(server = expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST));
	CHECK(!rdma_accept(server, NULL));
	expect(clients, RDMA_CM_EVENT_ESTABLISHED);
	expect(servers, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(!ibv_query_qp(client->qp, &attr, IBV_QP_PORT, &(struct ibv_qp_init_attr){ 0 }));
	CHECK(client->port_num == port && server->port_num == port && attr.port_num == port);
	return client;
}

static enum ibv_port_state state_of(struct ibv_context *context, int port)
{
	struct ibv_port_attr attr;

	CHECK(!ibv_query_port(context, port, &attr));
	return attr.state;
}

static void expect_on_both(enum rdma_cm_event_type type)
{
	expect(clients, type);
	expect(servers, type);
}

int main(int argc, char **argv)
{
	struct ibv_async_event event;
	enum ibv_wc_status status;
	long next = 1;

	listen_on_all();
	struct rdma_cm_id *id = connect_on(argv[1], 1);
	while (!(status = write_word(id->qp, next)))
		CHECK(++next <= WRITES);
	printf("write %ld: %s\n", next, ibv_wc_status_str(status));
	CHECK(!ibv_get_async_event(id->verbs, &event));
	ibv_ack_async_event(&event);
	if (argc == 2) {
		CHECK(event.event_type == IBV_EVENT_DEVICE_FATAL);
		expect_on_both(RDMA_CM_EVENT_DEVICE_REMOVAL);
		rdma_destroy_qp(id);
		CHECK(rdma_disconnect(id) && errno == ENXIO && !rdma_destroy_id(id));
		return 0;
	}

	CHECK(event.event_type == IBV_EVENT_PORT_ERR && event.element.port_num == 1);
	CHECK(state_of(id->verbs, 1) == IBV_PORT_DOWN && state_of(id->verbs, 2) == IBV_PORT_ACTIVE);
	if (argc == 4)
		expect_on_both(RDMA_CM_EVENT_ADDR_CHANGE);
	for (id = connect_on(argv[2], 2); next <= WRITES; next++)
		CHECK(!write_word(id->qp, next));
	puts("finished on port 2");
	return 0;
}
