/* What copying between two processes costs on this machine, with no RDMA code: ceilings SIZE prints copies a second. */
#define _GNU_SOURCE
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const double SPAN = 1; /* seconds */

static char theirs[1 << 20] __attribute__((aligned(4096)));
static char ours[1 << 20] __attribute__((aligned(4096)));

static double now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

/* Starts a child that owns a private, touched copy of the buffer. */
static pid_t client(void)
{
	int ready[2];
	char byte = 0;
	pid_t pid = pipe(ready) ? -1 : fork();
	if (pid == 0) {
		memset(theirs, 1, sizeof(theirs));
		if (write(ready[1], &byte, 1) == 1)
			pause();
		_exit(1);
	}
	if (pid < 0 || read(ready[0], &byte, 1) != 1)
		err(1, "starting a child");
	return pid;
}

int main(int argc, char **argv)
{
	ssize_t size = argc == 2 ? atol(argv[1]) : 0;
	if (size < 1 || size > (ssize_t)sizeof(ours))
		errx(2, "usage: ceilings SIZE");
	pid_t from = client(), to = client();
	struct iovec local = {ours, size}, remote = {theirs, size};
	long copies = 0;
	double start = now();
	for (; copies % 64 || now() - start < SPAN; copies++)
		if (process_vm_readv(from, &local, 1, &remote, 1, 0) != size ||
			process_vm_writev(to, &local, 1, &remote, 1, 0) != size)
			err(1, "copying");
	printf("%f\n", copies / (now() - start));
	kill(from, SIGKILL);
	kill(to, SIGKILL);
	return wait(NULL) < 0 || wait(NULL) < 0;
}
