/*
 * many serve PORT        accepts for ever, and reports when 1, 21, 41... connections have ended
 * many cycle PORT COUNT  connects and disconnects, one synchronous id after another
 * many crowd PORT COUNT  makes all connections at once, then ends them all
 * many hold PORT         connects and waits to be killed
 *
 * Each connection reads a word of the server's memory. Any unexpected event is fatal.
 */
#include <dirent.h>
#include <rdma/rdma_verbs.h>

#include "cm.h"

#define SECRET 0x0123456789abcdefULL

struct offer {
	uint64_t addr;
	uint32_t rkey;
};

static uint64_t word;
static struct ibv_mr *mr;
static struct ibv_cq *cq;

static void create_qp(struct rdma_cm_id *id)
{
	if (!mr) {
		struct ibv_pd *pd = ibv_alloc_pd(id->verbs);

		CHECK(pd && (cq = ibv_create_cq(id->verbs, 16, NULL, NULL, 0)));
		CHECK(mr = ibv_reg_mr(pd, &word, sizeof word, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ));
	}
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .sq_sig_all = 1 };

	CHECK(!rdma_create_qp(id, mr->pd, &attr));
}

static void destroy(struct rdma_cm_id *id)
{
	CHECK(!ibv_destroy_qp(id->qp));
	id->qp = NULL;
	CHECK(!rdma_destroy_id(id));
}

static void serve(int port)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *listener;
	int open = 0, most = 0, ended = 0;

	word = SECRET;
	CHECK(channel && !rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	CHECK(!rdma_bind_addr(listener, LOOPBACK(port)) && !rdma_listen(listener, 0));
	puts("listening");
	for (;;) {
		struct rdma_cm_event *event;

		CHECK(!rdma_get_cm_event(channel, &event) && !event->status);
		struct rdma_cm_id *id = event->id;
		enum rdma_cm_event_type type = event->event;
		CHECK(!rdma_ack_cm_event(event));

		if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
			create_qp(id);
			struct offer offer = { (uintptr_t)&word, mr->rkey };
			struct rdma_conn_param param = { .private_data = &offer, .private_data_len = sizeof offer, .responder_resources = 1 };
			CHECK(!rdma_accept(id, &param));
		} else if (type == RDMA_CM_EVENT_ESTABLISHED) {
			if (++open > most)
				most = open;
		} else {
			CHECK(type == RDMA_CM_EVENT_DISCONNECTED && !rdma_disconnect(id));
			destroy(id);
			ended++;
			if (--open == 0 && ended % 20 == 1)
				printf("%d ended, at most %d at once\n", ended, most);
		}
	}
}

static void read_secret(struct rdma_cm_id *id, const struct rdma_cm_event *established)
{
	struct offer offer;
	struct ibv_wc wc;
	int n;

	CHECK(established->event == RDMA_CM_EVENT_ESTABLISHED);
	memcpy(&offer, established->param.conn.private_data, sizeof offer);
	word = 0;
	CHECK(!rdma_post_read(id, NULL, &word, sizeof word, mr, 0, offer.addr, offer.rkey));
	while (!(n = ibv_poll_cq(cq, 1, &wc)))
		usleep(20);
	CHECK(n == 1 && wc.status == IBV_WC_SUCCESS && word == SECRET);
}

static struct rdma_cm_id *connect_synchronously(int port)
{
	struct rdma_cm_id *id;

	CHECK(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	CHECK(!rdma_resolve_addr(id, NULL, LOOPBACK(port), 2000) && !rdma_resolve_route(id, 2000));
	create_qp(id);
	CHECK(!rdma_connect(id, NULL));
	read_secret(id, id->event);
	return id;
}

static int count_descriptors(void)
{
	DIR *dir = opendir("/proc/self/fd");
	int n = 0;

	CHECK(dir);
	while (readdir(dir))
		n++;
	closedir(dir);
	return n;
}

static void cycle(int port, int count)
{
	int descriptors = 0;

	for (int i = 0; i < count; i++) {
		struct rdma_cm_id *id = connect_synchronously(port);

		CHECK(!rdma_disconnect(id) && id->event->event == RDMA_CM_EVENT_DISCONNECTED);
		destroy(id);
		if (i == 0)
			descriptors = count_descriptors();
	}
	CHECK(count_descriptors() == descriptors);
}

static void crowd(int port, int count)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *ids[count];
	struct rdma_cm_event *event;

	CHECK(channel);
	for (int i = 0; i < count; i++) {
		CHECK(!rdma_create_id(channel, &ids[i], NULL, RDMA_PS_TCP) && !rdma_resolve_addr(ids[i], NULL, LOOPBACK(port), 2000));
		CHECK(!rdma_resolve_route(expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED), 2000));
		create_qp(expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED));
	}
	for (int i = 0; i < count; i++)
		CHECK(!rdma_connect(ids[i], NULL));
	for (int i = 0; i < count; i++) {
		CHECK(!rdma_get_cm_event(channel, &event));
		read_secret(event->id, event);
		CHECK(!rdma_ack_cm_event(event));
	}
	for (int i = 0; i < count; i++) {
		CHECK(!rdma_disconnect(ids[i]));
		destroy(expect(channel, RDMA_CM_EVENT_DISCONNECTED));
	}
}

int main(int argc, char **argv)
{
	CHECK(argc >= 3);
	int port = atoi(argv[2]), count = argc > 3 ? atoi(argv[3]) : 1;

	setlinebuf(stdout);
	if (!strcmp(argv[1], "serve")) {
		serve(port);
	} else if (!strcmp(argv[1], "cycle")) {
		cycle(port, count);
	} else if (!strcmp(argv[1], "crowd")) {
		crowd(port, count);
	} else {
		connect_synchronously(port);
		puts("connected");
		pause();
	}
	return 0;
}
