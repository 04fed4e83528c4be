/*
 * burst N
 *
 * Connects to itself N times at once with rdma_cm, and then ends all the connections.
 * Prints the time of each step for one connection.
 */
#include "stopwatch.h"

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

enum { TIMEOUT_MS = 2000 };

static struct rdma_event_channel *channel;
static struct ibv_cq *cq;
static struct stopwatch watch;

static struct rdma_cm_event next_event(void)
{
	struct rdma_cm_event *event, copy;
	MUST(rdma_get_cm_event(channel, &event));
	copy = *event;
	MUST(rdma_ack_cm_event(event));
	if (copy.status)
		errx(1, "%s, with the status %d", rdma_event_str(copy.event), copy.status);
	keep_pace(&watch);
	return copy;
}

static void create_qp(struct rdma_cm_id *id)
{
	if (!cq)
		cq = NEED(ibv_create_cq(id->verbs, DEPTH, NULL, NULL, 0));
	struct ibv_qp_init_attr init = small_qp(cq);
	MUST(rdma_create_qp(id, NULL, &init));
}

static struct rdma_cm_id *resolve(struct sockaddr *to)
{
	struct rdma_cm_id *id;
	MUST(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) || rdma_resolve_addr(id, NULL, to, TIMEOUT_MS));
	MUST(rdma_resolve_route(next_event().id, TIMEOUT_MS));
	create_qp(next_event().id);
	return id;
}

static void connect_all(struct rdma_cm_id **ids, long count)
{
	for (long i = 0; i < count; i++) {
		MUST(rdma_connect(ids[i], NULL));
		keep_pace(&watch);
	}
	for (long established = 0; established < 2 * count;) {
		struct rdma_cm_event event = next_event();
		if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
			create_qp(event.id);
			MUST(rdma_accept(event.id, NULL));
		}
		established += event.event == RDMA_CM_EVENT_ESTABLISHED;
	}
}

static void end_all(struct rdma_cm_id **ids, long count)
{
	for (long i = 0; i < count; i++) {
		MUST(rdma_disconnect(ids[i]));
		keep_pace(&watch);
	}
	for (long ended = 0; ended < 2 * count;) {
		struct rdma_cm_event event = next_event();
		if (event.event == RDMA_CM_EVENT_DISCONNECTED) {
			rdma_destroy_qp(event.id);
			MUST(rdma_destroy_id(event.id));
			ended++;
		}
	}
}

int main(int argc, char **argv)
{
	long count = argc == 2 ? atol(argv[1]) : 0;
	if (count < 1)
		errx(2, "usage: burst N");
	struct rdma_cm_id *listener, **ids = NEED(calloc(count, sizeof(*ids)));
	struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	channel = NEED(rdma_create_event_channel());
	MUST(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	MUST(rdma_bind_addr(listener, (struct sockaddr *)&loopback) || rdma_listen(listener, count));
	loopback.sin_port = rdma_get_src_port(listener);

	watch = started();
	for (long i = 0; i < count; i++)
		ids[i] = resolve((struct sockaddr *)&loopback);
	finish("resolving", &watch, count);
	connect_all(ids, count);
	finish("connecting", &watch, count);
	end_all(ids, count);
	finish("ending", &watch, count);
	return 0;
}
