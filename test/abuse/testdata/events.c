/*
 * usage: events WHAT
 *
 * Destroys objects that have unread events, and requires the other events to be there still.
 */
#include "client.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>

static struct client c;

static bool readable(int fd, int timeout) { return poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout) == 1; }

/* Returns a QP of the SRQ that has raised LAST_WQE_REACHED. */
static struct ibv_qp *failed_qp(struct ibv_srq *srq, uintptr_t label)
{
	struct ibv_qp_init_attr init = {
		.qp_context = (void *)label, .send_cq = c.cq, .recv_cq = c.cq, .srq = srq, .qp_type = IBV_QPT_RC,
		.cap = {1, 1, 1, 1, 0},
	};
	struct client one = c;
	CHECK(one.qp = ibv_create_qp(c.pd, &init));
	one.peer.qpn = one.qp->qp_num;
	client_connect(&one);
	CHECK(!ibv_modify_qp(one.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
	return one.qp;
}

static uintptr_t next_label(void)
{
	struct ibv_async_event event;
	CHECK(!ibv_get_async_event(c.context, &event) && event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED);
	uintptr_t label = (uintptr_t)event.element.qp->qp_context;
	ibv_ack_async_event(&event);
	return label;
}

/* More events than the pipe holds. */
static void backlog(struct ibv_srq *srq)
{
	enum { COUNT = 1500 };
	static struct ibv_qp *qps[COUNT];
	for (int i = 0; i < COUNT; i++)
		qps[i] = failed_qp(srq, i);
	for (int i = 0; i < COUNT; i += 3)
		CHECK(!ibv_destroy_qp(qps[i]));
	for (uintptr_t i = 0; i < COUNT; i++)
		CHECK(i % 3 == 0 || next_label() == i);
	CHECK(!readable(c.context->async_fd, 0));
}

enum { RACERS = 400 };
static struct ibv_qp *racers[RACERS];
static atomic_int destroying;

static void *destroy_the_odd(void *unused)
{
	for (int i = RACERS - 1; i > RACERS / 2; i -= 2) {
		destroying++;
		CHECK(!ibv_destroy_qp(racers[i]));
	}
	destroying = RACERS;
	return unused;
}

/* Reads the older events while newer ones are being withdrawn from the same pipe. */
static void race(struct ibv_srq *srq)
{
	for (int round = 0; round < 3; round++) {
		pthread_t destroyer;
		for (int i = 0; i < RACERS; i++)
			racers[i] = failed_qp(srq, i);
		destroying = 0;
		CHECK(!pthread_create(&destroyer, NULL, destroy_the_odd, NULL));
		for (uintptr_t i = 0; i < RACERS / 2; i++) {
			/* The pipe is empty only while it is being rewritten, which is the moment to read. */
			while (destroying <= (int)i / 2 && readable(c.context->async_fd, 0))
				continue;
			CHECK(next_label() == i);
		}
		CHECK(!pthread_join(destroyer, NULL));
		for (uintptr_t i = RACERS / 2; i < RACERS; i += 2)
			CHECK(next_label() == i);
	}
}

/* With --private, the daemon is our parent. */
static void no_descriptors(void)
{
	client_connect(&c);
	CHECK(!ibv_req_notify_cq(c.cq, 0) && !client_post(&c, 0, 8) && readable(c.channel->fd, -1));
	while (ibv_create_comp_channel(c.context))
		continue;
	struct rlimit limit, lowered;
	CHECK(!prlimit(getppid(), RLIMIT_NOFILE, NULL, &limit));
	lowered = (struct rlimit){limit.rlim_cur / 2, limit.rlim_max};
	CHECK(!prlimit(getppid(), RLIMIT_NOFILE, &lowered, NULL));
	CHECK(!ibv_destroy_qp(c.qp) && !ibv_destroy_cq(c.cq) && !readable(c.channel->fd, 0));
	CHECK(!prlimit(getppid(), RLIMIT_NOFILE, &limit, NULL));
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	c = client_open();
	struct ibv_srq *srq = ibv_create_srq(c.pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}});
	CHECK(srq && !fcntl(c.context->async_fd, F_SETFL, O_NONBLOCK));
	if (!strcmp(argv[1], "backlog"))
		backlog(srq);
	else if (!strcmp(argv[1], "race"))
		race(srq);
	else
		no_descriptors();
	printf("%s: done\n", argv[1]);
	return 0;
}
