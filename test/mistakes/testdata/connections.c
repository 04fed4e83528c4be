/* Connections that rdma_cm refuses. */
#include "mistake.h"

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

static struct rdma_event_channel *channel;

/* Returns the type of the next event, and its id if asked. */
static enum rdma_cm_event_type next_event(struct rdma_cm_id **id)
{
	struct rdma_cm_event *event;
	CHECK(rdma_get_cm_event(channel, &event) == 0);
	enum rdma_cm_event_type type = event->event;
	if (id)
		*id = event->id;
	rdma_ack_cm_event(event);
	return type;
}

static struct rdma_cm_id *bound_id(struct sockaddr_in *address)
{
	struct rdma_cm_id *id;
	*address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	CHECK(channel = rdma_create_event_channel());
	CHECK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0 && rdma_bind_addr(id, (struct sockaddr *)address) == 0);
	address->sin_port = rdma_get_src_port(id);
	return id;
}

static void give_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1, 0}};
	CHECK(rdma_create_qp(id, NULL, &init) == 0);
}

static void discard(struct rdma_cm_id *id)
{
	if (id && id->qp)
		rdma_destroy_qp(id);
	CHECK(!id || rdma_destroy_id(id) == 0);
}

/* Connects, answers the request if one comes, and prints how that ends. */
static void connect_to(struct sockaddr_in *address, bool accept)
{
	struct rdma_cm_id *client, *server = NULL, *id;
	CHECK(rdma_create_id(channel, &client, NULL, RDMA_PS_TCP) == 0);
	CHECK(rdma_resolve_addr(client, NULL, (struct sockaddr *)address, 1000) == 0 && next_event(NULL) == RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(rdma_resolve_route(client, 1000) == 0 && next_event(NULL) == RDMA_CM_EVENT_ROUTE_RESOLVED);
	give_qp(client);
	CHECK(rdma_connect(client, NULL) == 0);
	enum rdma_cm_event_type type = next_event(&id);
	if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		give_qp(server = id);
		CHECK((accept ? rdma_accept(server, NULL) : rdma_reject(server, NULL, 0)) == 0);
		type = next_event(NULL);
	}
	puts(type == RDMA_CM_EVENT_ESTABLISHED ? "ok" : rdma_event_str(type) + strlen("RDMA_CM_EVENT_"));
	discard(client);
	discard(server);
}

PROGRAM(no_listener)
{
	struct sockaddr_in address;
	struct rdma_cm_id *listener = bound_id(&address);
	CHECK(rdma_listen(listener, 1) == 0);
	if (wrong)
		address.sin_port = htons(1);
	connect_to(&address, true);
	discard(listener);
}

/* A client that tries again until its server listens makes no mistake. */
PROGRAM(not_yet_listening)
{
	struct sockaddr_in address;
	struct rdma_cm_id *listener = bound_id(&address);
	connect_to(&address, true);
	if (!wrong) {
		CHECK(rdma_listen(listener, 1) == 0);
		connect_to(&address, true);
	}
	discard(listener);
}

PROGRAM(server_rejects)
{
	struct sockaddr_in address;
	struct rdma_cm_id *listener = bound_id(&address);
	CHECK(rdma_listen(listener, 1) == 0);
	connect_to(&address, !wrong);
	discard(listener);
}
