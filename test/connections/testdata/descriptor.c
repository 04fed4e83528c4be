/* Checks that an event channel's descriptor behaves as the kernel's does. Takes the daemon's pid. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include "cm.h"

static struct rdma_event_channel *channel;
static atomic_int ticks;

/* Returns a new id with one unread event. */
static struct rdma_cm_id *cause_event(void)
{
	struct rdma_cm_id *id;

	CHECK(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) && !rdma_resolve_addr(id, NULL, LOOPBACK(1), 2000));
	return id;
}

static int readable(struct rdma_event_channel *c, int timeout)
{
	return poll(&(struct pollfd){ .fd = c->fd, .events = POLLIN }, 1, timeout);
}

static void check_readiness(void)
{
	struct epoll_event ready = { .events = EPOLLIN | EPOLLET };
	struct rdma_cm_event *event;
	int epoll = epoll_create1(0);

	CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, channel->fd, &ready) && !fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	CHECK(!readable(channel, 0) && rdma_get_cm_event(channel, &event) && errno == EAGAIN);
	for (int i = 0; i < 2; i++) {
		cause_event();
		CHECK(epoll_wait(epoll, &ready, 1, -1) == 1);
	}
	for (int i = 0; i < 2; i++) {
		CHECK(readable(channel, -1) == 1);
		expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	}
	CHECK(!readable(channel, 0) && !fcntl(channel->fd, F_SETFL, 0));

	struct rdma_cm_id *id = cause_event();
	CHECK(readable(channel, -1) == 1 && !rdma_destroy_id(id) && !readable(channel, 0));
}

static void check_migration(void)
{
	struct rdma_event_channel *other = rdma_create_event_channel();
	struct rdma_cm_id *id = cause_event();

	CHECK(other && readable(channel, -1) == 1 && !rdma_migrate_id(id, other));
	CHECK(!readable(channel, 0) && expect(other, RDMA_CM_EVENT_ADDR_RESOLVED) == id);
	CHECK(!rdma_migrate_id(id, NULL) && !rdma_resolve_route(id, 2000) && id->event->event == RDMA_CM_EVENT_ROUTE_RESOLVED);
	CHECK(id->route.num_paths == 1 && id->route.path_rec->mtu == IBV_MTU_4096 && rdma_get_src_port(id) && !rdma_destroy_id(id));
}

/* The channel's port is free as soon as close returns, though its ids were never destroyed. */
static void check_close(void)
{
	for (int i = 0; i < 2; i++) {
		struct rdma_event_channel *other = rdma_create_event_channel();
		struct rdma_cm_id *id;

		CHECK(other && !rdma_create_id(other, &id, NULL, RDMA_PS_TCP) && !rdma_bind_addr(id, LOOPBACK(7471)));
		rdma_destroy_event_channel(other);
	}
}

static void tick(int signal)
{
	(void)signal;
	ticks++;
}

static void *cause_event_after_ticks(void *unused)
{
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	for (int start = ticks; ticks < start + 5;)
		usleep(1000);
	cause_event();
	return unused;
}

static void check_signals(void)
{
	struct rdma_cm_event *event;
	pthread_t thread;

	CHECK(!sigaction(SIGALRM, &(struct sigaction){ .sa_handler = tick }, NULL));
	CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 2000 }, { 0, 2000 } }, NULL));
	CHECK(rdma_get_cm_event(channel, &event) && errno == EINTR);

	CHECK(!sigaction(SIGALRM, &(struct sigaction){ .sa_handler = tick, .sa_flags = SA_RESTART }, NULL));
	CHECK(!pthread_create(&thread, NULL, cause_event_after_ticks, NULL));
	expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!pthread_join(thread, NULL) && !setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));
}

static void *await_event(void *unused)
{
	(void)unused;
	return expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
}

static void check_threads(void)
{
	pthread_t threads[4];
	void *result;

	for (int i = 0; i < 4; i++)
		CHECK(!pthread_create(&threads[i], NULL, await_event, NULL));
	usleep(20000); /* The checks hold whether or not the threads are waiting by now. */
	CHECK(!pthread_cancel(threads[0]) && !pthread_join(threads[0], &result) && result == PTHREAD_CANCELED);
	for (int i = 1; i < 4; i++)
		cause_event();
	for (int i = 1; i < 4; i++)
		CHECK(!pthread_join(threads[i], &result) && !rdma_destroy_id(result));
	CHECK(!readable(channel, 0));
}

static atomic_int waiter;

static void *wait_for_ever(void *unused)
{
	struct rdma_cm_event *event;

	waiter = gettid();
	rdma_get_cm_event(channel, &event);
	return unused;
}

/* Waits until a thread sleeps in a system call, or has ended, and returns the call's number. */
static long settled_call(int thread)
{
	char path[64];
	long call = -1;

	snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", thread);
	for (FILE *file; call < 0 && (file = fopen(path, "r")); fclose(file))
		if (fscanf(file, "%ld", &call) != 1)
			sched_yield();
	return call;
}

static void *resume_once_closed(void *daemon)
{
	while (fcntl(channel->fd, F_GETFD) >= 0)
		sched_yield();
	CHECK(!kill(*(int *)daemon, SIGCONT));
	return NULL;
}

/* rping closes its channel under a thread that exits on any error. The stopped daemon holds that thread in mid-call. */
static void check_close_under_a_waiter(int daemon)
{
	pthread_t thread, resumer;
	void *result;

	CHECK(!kill(daemon, SIGSTOP) && !pthread_create(&thread, NULL, wait_for_ever, NULL));
	while (!waiter || (settled_call(waiter) != SYS_recvmsg && settled_call(waiter) != SYS_read))
		sched_yield();
	CHECK(!pthread_create(&resumer, NULL, resume_once_closed, &daemon) && !close(channel->fd) && !pthread_join(resumer, NULL));
	for (long call; (call = settled_call(waiter)) == SYS_recvmsg || call == SYS_futex;)
		sched_yield();
	CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result) && result == PTHREAD_CANCELED);
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	CHECK(channel = rdma_create_event_channel());
	check_readiness();
	check_migration();
	check_close();
	check_signals();
	check_threads();
	check_close_under_a_waiter(atoi(argv[1]));
	return 0;
}
