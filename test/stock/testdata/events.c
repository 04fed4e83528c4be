/* Checks one rule of completion events. "unwrapped" opens the device by dlsym, which passes by the shim's wrappers. */
#include "loop.h"

#include <poll.h>

/* Twice round the sequence number of two bits. */
enum { ROUNDS = 9 };

static struct ibv_comp_channel *channel;
static struct ibv_qp *qp;

static void send_one(unsigned flags)
{
	CHECK(!post_receive(qp, (struct ibv_recv_wr){0}));
	CHECK(!post(qp, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .send_flags = flags | IBV_SEND_SIGNALED}));
}

static void poll_both(void) { CHECK(!next_completion().status && !next_completion().status); }

static void take_event(void)
{
	struct ibv_cq *from;
	void *user;
	CHECK(poll(&(struct pollfd){channel->fd, POLLIN, 0}, 1, 20000) == 1);
	CHECK(!ibv_get_cq_event(channel, &from, &user) && from == cq);
	ibv_ack_cq_events(cq, 1);
}

static void expect_no_event(void)
{
	settle(qp);
	CHECK(!poll(&(struct pollfd){channel->fd, POLLIN, 0}, 1, 0));
}

static void wider_stands(void)
{
	CHECK(!ibv_req_notify_cq(cq, 0) && !ibv_req_notify_cq(cq, 1));
	send_one(0);
	take_event();
	poll_both();
}

static void narrow_stays_narrow(void)
{
	wider_stands();
	CHECK(!ibv_req_notify_cq(cq, 1) && !ibv_req_notify_cq(cq, 1));
	send_one(0);
	poll_both();
	expect_no_event();
	send_one(IBV_SEND_SOLICITED);
	take_event();
	poll_both();
}

static void already_there(void)
{
	send_one(0);
	settle(qp);
	CHECK(!ibv_req_notify_cq(cq, 0));
	take_event();
	poll_both();
}

static void only_later_ones(void)
{
	send_one(0);
	settle(qp);
	CHECK(!ibv_req_notify_cq(cq, 0));
	expect_no_event();
	poll_both();
	send_one(0);
	take_event();
	poll_both();
}

int main(int argc, char **argv)
{
	CHECK(argc == 3);
	bool unwrapped = !strcmp(argv[2], "unwrapped");
	open_with(unwrapped ? unwrapped_opener() : ibv_open_device);
	CHECK((channel = ibv_create_comp_channel(context)) && (cq = ibv_create_cq(context, 16, NULL, channel, 0)));
	qp = loop_qp((struct ibv_qp_cap){4, 4, 1, 1, 0}, NULL);
	for (int round = 0; round < ROUNDS; round++)
		RUN_CASE(argv[1], CASE(wider_stands), CASE(narrow_stays_narrow), CASE(already_there), CASE(only_later_ones));
	return 0;
}
