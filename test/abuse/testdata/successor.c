/*
 * usage: successor [socket-lives-on]
 *
 * Children exec while a peer writes to their static buffer, which the new program must find empty.
 * Build it without PIE, so that the buffer keeps its address.
 */
#include "client.h"

#include <fcntl.h>

enum { ROUNDS = 6, LARGE = 1 << 20 };
static char target[LARGE], source[LARGE];

static void be_written_to(int out, struct address writer, char *program, bool socket_lives_on)
{
	struct client c = client_open();
	struct ibv_mr *mr = ibv_reg_mr(c.pd, target, LARGE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	CHECK(mr);
	c.peer = writer;
	client_connect(&c);
	struct address self = {(uintptr_t)target, mr->rkey, c.qp->qp_num};
	CHECK(write(out, &self, sizeof(self)) == sizeof(self));
	/* Then no hang-up tells the daemon of the exec. */
	for (int fd = 3; socket_lives_on && fd < 1100; fd++)
		fcntl(fd, F_SETFD, 0);
	while (!*(volatile char *)target)
		usleep(100);
	CHECK(!execl(program, program, "successor", NULL));
}

int main(int argc, char **argv)
{
	if (argc > 1 && !strcmp(argv[1], "successor")) {
		while (read(STDIN_FILENO, source, 1) > 0) /* until the writer has given up */
			continue;
		return memchr(target, 0xaa, LARGE) != NULL;
	}
	memset(source, 0xaa, LARGE);
	for (int round = 0; round < ROUNDS; round++) {
		struct client c = client_open();
		int up[2], down[2], status;
		CHECK(!pipe(up) && !pipe(down));
		pid_t child = fork();
		if (!child) {
			CHECK(dup2(down[0], STDIN_FILENO) == STDIN_FILENO && !close(down[1]));
			be_written_to(up[1], c.self, argv[0], argc > 1);
		}
		CHECK(read(up[0], &c.peer, sizeof(c.peer)) == sizeof(c.peer));
		client_connect(&c);
		CHECK(c.mr = ibv_reg_mr(c.pd, source, LARGE, 0));
		c.self.buffer = (uintptr_t)source;
		for (int i = 1; i < DEPTH; i++)
			CHECK(!client_post(&c, 0, LARGE));
		for (int writes = 0; !client_post(&c, 0, LARGE) && client_wait(&c) == IBV_WC_SUCCESS; writes++)
			CHECK(writes < 100000);
		close(down[1]);
		CHECK(waitpid(child, &status, 0) == child && status == 0);
	}
	puts("no successor was written to");
	return 0;
}
