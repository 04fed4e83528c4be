/* usage: waiter DEVICE. Waits in every way there is, a thread for each, and prints how each wait ends. */
#include "loopback.h"

#include <pthread.h>
#include <rdma/rdma_cma.h>

static struct loopback polled, armed;

static void *poll_completions(void *unused)
{
	for (int found = 0; found >= 0;) {
		struct ibv_wc wc;
		if ((found = ibv_poll_cq(polled.cq, 1, &wc)) > 0)
			printf("completion: %s\n", ibv_wc_status_str(wc.status));
	}
	puts("ibv_poll_cq failed");
	return unused;
}

static void *await_completion_events(void *unused)
{
	struct ibv_cq *cq;
	for (void *context; !ibv_get_cq_event(armed.channel, &cq, &context);)
		puts("completion event");
	puts("ibv_get_cq_event failed");
	return unused;
}

static void *await_async_events(void *unused)
{
	for (struct ibv_async_event event; !ibv_get_async_event(armed.context, &event);)
		printf("async event: %s\n", ibv_event_type_str(event.event_type));
	puts("ibv_get_async_event failed");
	return unused;
}

static void *await_cm_events(void *channel)
{
	for (struct rdma_cm_event *event; !rdma_get_cm_event(channel, &event);)
		rdma_ack_cm_event(event);
	puts("rdma_get_cm_event failed");
	return NULL;
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	setlinebuf(stdout);
	polled = loopback_open(argv[1]);
	armed = loopback_open(argv[1]);
	loopback_post_receive(&polled);
	loopback_post_receive(&armed);
	CHECK(!ibv_req_notify_cq(armed.cq, 0));
	struct rdma_event_channel *channel = rdma_create_event_channel();
	CHECK(channel);

	void *(*waits[])(void *) = {poll_completions, await_completion_events, await_async_events, await_cm_events};
	pthread_t threads[4];
	for (int i = 0; i < 4; i++)
		CHECK(!pthread_create(&threads[i], NULL, waits[i], channel));
	puts("waiting");
	for (int i = 0; i < 4; i++)
		pthread_join(threads[i], NULL);

	CHECK(!ibv_alloc_pd(armed.context));
	printf("ibv_alloc_pd: %m\n");
	return 0;
}
