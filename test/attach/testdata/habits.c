/* usage: habits HABIT [DEVICE]. Uses a device while doing what real programs do to their process. */
#include "loopback.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/time.h>

static const char *device = "rxe0";

static void plain(void) { transfer_once(device); }

static atomic_bool finished;

static void *issue_commands(void *context)
{
	while (!finished) {
		struct ibv_pd *pd = ibv_alloc_pd(context);
		CHECK(pd && !ibv_dealloc_pd(pd));
	}
	return NULL;
}

/* Another thread is most likely in the middle of a command at each fork. */
static void forks(void)
{
	struct loopback l = loopback_open(device);
	pthread_t busy;
	CHECK(!pthread_create(&busy, NULL, issue_commands, l.context));
	for (int i = 0; i < 5; i++) {
		pid_t child = fork();
		if (child == 0) {
			plain();
			_exit(0);
		}
		await_success(child);
		loopback_transfer(&l);
	}
	finished = true;
	pthread_join(busy, NULL);
	loopback_close(&l);
}

static void close_one_by_one(void)
{
	for (int fd = 3; fd < 1024; fd++)
		close(fd);
}

/* As Python's subprocess does. */
static void spawns(void)
{
	struct loopback l = loopback_open(device);
	pid_t child = vfork();
	if (child == 0) {
		close_one_by_one();
		execlp("true", "true", NULL);
		_exit(1);
	}
	await_success(child);
	loopback_transfer(&l);
	loopback_close(&l);
}

static void daemonises(void)
{
	plain();
	CHECK(!daemon(0, 1) && !clearenv());
	close_one_by_one();
	plain();
	puts("the daemon is done");
}

/* Files take over the numbers of all that was closed, and must stay untouched. */
static void closes_all(void)
{
	plain();
	close_one_by_one();
	plain();
	CHECK(!close_range(3, ~0U, 0));
	int file = open("bystander", O_RDWR | O_CREAT | O_TRUNC, 0600);
	for (int fd = 100; fd < 1024; fd++)
		dup2(file, fd);
	plain();
	CHECK(lseek(file, 0, SEEK_END) == 0);
	for (int fd = 100; fd < 1024; fd++)
		CHECK(!close(fd));
}

static void duplicates(void)
{
	struct loopback l = loopback_open(device);
	int copy = fcntl(l.context->cmd_fd, F_DUPFD, 200);
	CHECK(copy >= 0 && !close(l.context->cmd_fd));
	l.context->cmd_fd = copy;
	loopback_transfer(&l);
	loopback_close(&l);
}

static struct ibv_context *handlers_context;
static atomic_int ticks;

static void query_in_handler(int signal)
{
	(void)signal;
	struct ibv_port_attr port;
	int saved = errno;
	CHECK(!ibv_query_port(handlers_context, 1, &port) && port.state == IBV_PORT_ACTIVE);
	errno = saved;
	if (++ticks < 50)
		setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 300}, NULL);
	else
		finished = true;
}

static void *transfer_until_finished(void *unused)
{
	do
		plain();
	while (!finished);
	return unused;
}

static void threads_and_signals(void)
{
	handlers_context = open_context(device);
	CHECK(!sigaction(SIGALRM, &(struct sigaction){.sa_handler = query_in_handler}, NULL));
	pthread_t threads[3];
	for (int i = 0; i < 3; i++)
		CHECK(!pthread_create(&threads[i], NULL, transfer_until_finished, NULL));
	raise(SIGALRM);
	issue_commands(handlers_context);
	for (int i = 0; i < 3; i++)
		pthread_join(threads[i], NULL);
	ibv_close_device(handlers_context);
}

static void polls_extended(void)
{
	struct ibv_context *context = open_context(device);
	struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = 4});
	CHECK(cq && ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == ENOENT);
	CHECK(!ibv_destroy_cq(ibv_cq_ex_to_cq(cq)) && !ibv_close_device(context));
}

static void errs(void)
{
	struct loopback l = loopback_open(device);
	for (int i = 0; i < 3; i++)
		CHECK(ibv_dealloc_pd(l.pd) == EBUSY);
	loopback_close(&l);
}

/* The query makes sure that the device has the send, which cannot complete without a receive. */
static void scribbles(void)
{
	struct loopback l = loopback_open(device);
	struct ibv_sge from = {(uintptr_t)l.mr->addr, 64, l.mr->lkey};
	struct ibv_send_wr send = {.sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad;
	struct ibv_port_attr port;
	CHECK(!ibv_post_send(l.qp, &send, &bad) && !ibv_query_port(l.context, 1, &port));
	memset(l.mr->addr, 1, 64);
	loopback_post_receive(&l);
	struct ibv_wc wc;
	for (int done = 0; done < 2;)
		done += ibv_poll_cq(l.cq, 1, &wc);
	loopback_close(&l);
}

static void hides_its_memory(void)
{
	CHECK(!prctl(PR_SET_DUMPABLE, 0));
	plain();
}

int main(int argc, char **argv)
{
	CHECK(argc > 1);
	if (argc > 2)
		device = argv[2];
	RUN_CASE(argv[1], CASE(plain), CASE(forks), CASE(spawns), CASE(daemonises), CASE(closes_all), CASE(duplicates),
		 CASE(threads_and_signals), CASE(polls_extended), CASE(errs), CASE(scribbles), CASE(hides_its_memory));
	printf("%s: done\n", argv[1]);
	return 0;
}
