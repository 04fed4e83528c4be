/*
 * usage: workers waits|leaves. Uses librdmacm, and then forks workers that use it too.
 * The parent waits for them and goes on, or leaves before they start.
 */
#include "cm.h"

#include <dlfcn.h>
#include <rdma/rdma_verbs.h>

enum { WORKERS = 2 };

struct connection {
	struct rdma_cm_id *client, *server;
	struct ibv_mr *mr;
	char sent[64], received[64];
};

/* Without a PD of the program's, librdmacm takes the one that it keeps for the device. */
static void equip(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .sq_sig_all = 1, .cap = {4, 4, 1, 1, 0}};
	CHECK(!rdma_create_qp(id, NULL, &init));
}

static void connect_to_itself(struct connection *c)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *listener;
	CHECK(channel && !rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	CHECK(!rdma_bind_addr(listener, LOOPBACK(0)) && !rdma_listen(listener, 1));
	CHECK(!rdma_create_id(channel, &c->client, NULL, RDMA_PS_TCP));
	CHECK(!rdma_resolve_addr(c->client, NULL, rdma_get_local_addr(listener), 1000));
	CHECK(!rdma_resolve_route(expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED), 1000));
	equip(expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED));
	CHECK(!rdma_connect(c->client, NULL));
	equip(c->server = expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST));
	CHECK(!rdma_accept(c->server, NULL));
	expect(channel, RDMA_CM_EVENT_ESTABLISHED);
	expect(channel, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(c->mr = rdma_reg_msgs(c->client, c, sizeof(*c)));
}

/* The provider's own function, which tells the device of a send by nothing but its doorbell. */
static int (*bare_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static void find_bare_post_send(struct ibv_device *device)
{
	__typeof__(&ibv_open_device) open = dlvsym(dlopen("libibverbs.so.1", RTLD_LAZY), "ibv_open_device", "IBVERBS_1.1");
	struct ibv_context *context = open(device);
	CHECK(context);
	bare_post_send = context->ops.post_send;
	CHECK(!ibv_close_device(context));
}

static void transfer(struct connection *c)
{
	static int serial;
	snprintf(c->sent, sizeof(c->sent), "message %d of %d", serial++, getpid());
	CHECK(!rdma_post_recv(c->server, NULL, c->received, sizeof(c->received), c->mr));
	struct ibv_sge from = {(uintptr_t)c->sent, sizeof(c->sent), c->mr->lkey};
	struct ibv_send_wr send = {.sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad;
	CHECK(!bare_post_send(c->client->qp, &send, &bad));
	struct ibv_wc wc;
	CHECK(rdma_get_recv_comp(c->server, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	CHECK(rdma_get_send_comp(c->client, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	CHECK(strcmp(c->sent, c->received) == 0);
}

/* The event of a child's own QP comes on the inherited context's descriptor. */
static void hears_its_events(struct connection *c)
{
	CHECK(!rdma_post_write(c->client, NULL, c->sent, 8, c->mr, 0, (uintptr_t)c->received, c->mr->rkey ^ 0x100));
	struct ibv_async_event event;
	do {
		CHECK(!ibv_get_async_event(c->server->verbs, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type == IBV_EVENT_COMM_EST);
	CHECK(event.element.qp == c->server->qp);
}

static void work(struct connection *parents, int generations)
{
	struct connection *own = calloc(1, sizeof(*own));
	connect_to_itself(own);
	CHECK(own->client->verbs == parents->client->verbs && own->client->pd == parents->client->pd);
	transfer(own);
	CHECK(ibv_dereg_mr(parents->mr) == EACCES);
	if (generations > 1) {
		int status;
		if (fork() == 0) {
			work(own, generations - 1);
			exit(0);
		}
		CHECK(wait(&status) > 0 && status == 0);
	}
	transfer(own);
	hears_its_events(own);
	puts("a worker is done");
}

int main(int argc, char **argv)
{
	static struct connection first;
	connect_to_itself(&first);
	find_bare_post_send(first.client->verbs->device);
	transfer(&first);

	if (argc > 1 && strcmp(argv[1], "leaves") == 0) {
		int alive[2];
		CHECK(!pipe(alive));
		if (fork() > 0)
			return 0;
		close(alive[1]);
		CHECK(read(alive[0], &(char){0}, 1) == 0);
		work(&first, 1);
		return 0;
	}
	for (int i = 0; i < WORKERS; i++)
		if (fork() == 0) {
			work(&first, i + 1);
			return 0;
		}
	for (int i = 0, status; i < WORKERS; i++)
		CHECK(wait(&status) > 0 && status == 0);
	transfer(&first);
	puts("the parent is done");
	return 0;
}
