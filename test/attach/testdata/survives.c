/*
 * usage: survives WHAT
 *
 * Does to its own process what the shim must put up with.
 */
#include "loopback.h"

#include <fcntl.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>

enum { FDS = 256 };

/* Reads the state letter of a process or a thread. */
static char state_of(pid_t pid)
{
	char path[64], state = 0;
	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	FILE *stat = fopen(path, "r");
	CHECK(stat && fscanf(stat, "%*d (%*[^)]) %c", &state) == 1 && !fclose(stat));
	return state;
}

/* Opens a loopback with all of the shim's descriptors below FDS, and returns the first number above the context's. */
static int open_below_limit(struct loopback *l)
{
	CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){FDS, FDS}));
	*l = loopback_open("rxe0");
	int highest = l->channel->fd > l->context->async_fd ? l->channel->fd : l->context->async_fd;
	return 1 + (highest > l->context->cmd_fd ? highest : l->context->cmd_fd);
}

/* Gives every free number to one file, as a busy server would to its own. */
static int take_all_numbers(void)
{
	int file = memfd_create("bystander", 0);
	CHECK(file >= 0);
	while (dup(file) >= 0)
		continue;
	return file;
}

static void must_be_untouched(int file, int first, int last)
{
	CHECK(lseek(file, 0, SEEK_END) == 0);
	for (int fd = first; fd <= last; fd++)
		CHECK(lseek(fd, 0, SEEK_CUR) == 0);
}

static void closes(const char *how)
{
	struct loopback l;
	int first = open_below_limit(&l);
	if (!strcmp(how, "closefrom"))
		closefrom(first);
	else
		CHECK(!close_range(first, ~0U, 0));
	int file = take_all_numbers();
	loopback_transfer(&l);
	CHECK(file == first);
	must_be_untouched(file, first, FDS - 17);
}

static void replaces(void)
{
	struct loopback l;
	int first = open_below_limit(&l), file = memfd_create("bystander", 0);
	for (int fd = FDS / 2; fd < FDS; fd++)
		CHECK((fd % 2 ? dup2(file, fd) : dup3(file, fd, 0)) == fd && first < FDS / 2);
	loopback_transfer(&l);
	must_be_untouched(file, FDS / 2, FDS - 1);
}

/* The connection cannot outlive this, but the program must hear so, and keep its files. */
static void closes_unseen(void)
{
	struct loopback l;
	int first = open_below_limit(&l);
	for (int fd = first; fd < FDS; fd++)
		syscall(SYS_close, fd);
	int file = take_all_numbers(), found = 0;
	struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
	for (struct ibv_wc wc; !ibv_post_send(l.qp, &wr, &bad) && !found;)
		while (!(found = ibv_poll_cq(l.cq, 1, &wc)))
			continue;
	CHECK(!ibv_alloc_pd(l.context) && errno == EIO);
	must_be_untouched(file, first, FDS - 1);
}

static struct ibv_pd *spare_pd;
static pid_t daemon_pid;
static volatile sig_atomic_t handled;

static void resume_and_clean_up(int number)
{
	(void)number;
	handled = !kill(daemon_pid, SIGCONT) && !ibv_dealloc_pd(spare_pd);
}

/* Only the handler resumes the daemon, so it runs while a command waits. With --private, the daemon is our parent. */
static void handles_a_signal_in_a_stall(void)
{
	struct ibv_context *context = open_context("rxe0");
	CHECK(spare_pd = ibv_alloc_pd(context));
	daemon_pid = getppid();
	signal(SIGALRM, resume_and_clean_up);
	CHECK(!kill(daemon_pid, SIGSTOP));
	while (state_of(daemon_pid) != 'T')
		usleep(1000);
	CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 100 * 1000}, NULL));
	do {
		struct ibv_port_attr port;
		CHECK(!ibv_query_port(context, 1, &port) && port.state == IBV_PORT_ACTIVE);
	} while (!handled);
	transfer_once("rxe0");
}

static void *open_first(void *unused)
{
	while (state_of(getpid()) != 'Z')
		usleep(1000);
	CHECK(open_context("mlx4_0"));
	return unused;
}

static void *outlive_the_opener(void *unused)
{
	pthread_t opener;
	CHECK(!pthread_create(&opener, NULL, open_first, NULL) && !pthread_join(opener, &unused));
	transfer_once("rxe0");
	transfer_once("mlx4_0");
	puts("main-thread-ends: done");
	exit(0);
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	const char *what = argv[1];
	if (!strcmp(what, "closefrom") || !strcmp(what, "close_range")) {
		closes(what);
	} else if (!strcmp(what, "dup2")) {
		replaces();
	} else if (!strcmp(what, "raw-close")) {
		closes_unseen();
	} else if (!strcmp(what, "handler")) {
		handles_a_signal_in_a_stall();
	} else if (!strcmp(what, "main-thread-ends")) {
		pthread_t thread;
		CHECK(!pthread_create(&thread, NULL, outlive_the_opener, NULL));
		pthread_exit(NULL);
	} else {
		CHECK(!strcmp(what, "plain"));
		transfer_once("rxe0");
		CHECK(rdma_create_event_channel());
	}
	printf("%s: done\n", what);
	return 0;
}
