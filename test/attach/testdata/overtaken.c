/* usage: overtaken DEVICE. A completion arrives while an empty poll gives way. Needs -rdynamic. */
#include "loopback.h"

#include <sched.h>

static struct loopback l;
static int pauses;

/* Stands in for libc's, and ends only when a completion is there. */
int sched_yield(void)
{
	if (!l.qp || pauses++)
		return 0;
	struct ibv_cq *cq;
	void *context;
	CHECK(!ibv_req_notify_cq(l.cq, 0));
	CHECK(!ibv_modify_qp(l.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
	CHECK(!ibv_get_cq_event(l.channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	return 0;
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	struct loopback opened = loopback_open(argv[1]);
	loopback_post_receive(&opened);
	l = opened;
	struct ibv_wc wc;
	int found = ibv_poll_cq(l.cq, 1, &wc);
	printf("%d pause, %d completion\n", pauses, found);
}
