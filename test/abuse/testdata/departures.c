/*
 * usage: departures exit|exec|kill COUNT
 *
 * So many children leave in that way, while writes and reads are under way in
 * both directions. Their peer must get the error that hardware would give it.
 */
#include "client.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

enum { AT_ONCE = 20 };

static void exchange(int socket, const void *mine, void *theirs, ssize_t size)
{
	CHECK(write(socket, mine, size) == size && read(socket, theirs, size) == size);
}

static struct client meet(int socket)
{
	struct client c = client_open();
	char ready = 0;

	exchange(socket, &c.self, &c.peer, sizeof(c.self));
	client_connect(&c);
	exchange(socket, &ready, &ready, 1);
	for (int i = 0; i < DEPTH; i++)
		CHECK(!client_post(&c, i, BUFFER));
	return c;
}

static void be_child(const char *how, int socket, int transfers)
{
	CHECK(!prctl(PR_SET_PDEATHSIG, SIGKILL));
	struct client c = meet(socket);

	for (int i = 0; i < transfers; i++)
		CHECK(client_wait(&c) == IBV_WC_SUCCESS && !client_post(&c, i, BUFFER));
	if (!strcmp(how, "kill"))
		raise(SIGKILL);
	/* The process lives on, at the same id, until its peer has seen the error. */
	if (!strcmp(how, "exec"))
		execlp("sleep", "sleep", "1000", NULL);
	_exit(0);
}

/* Keeps the queue full, and returns whether it has failed. */
static bool advance(struct client *c, unsigned n)
{
	struct ibv_wc wc;
	int found = ibv_poll_cq(c->cq, 1, &wc);

	CHECK(found >= 0);
	if (found && wc.status == IBV_WC_SUCCESS)
		client_post(c, n, BUFFER);
	if (!found || wc.status == IBV_WC_SUCCESS)
		return false;
	if (wc.status != IBV_WC_RETRY_EXC_ERR) {
		fprintf(stderr, "the peer got: %s\n", ibv_wc_status_str(wc.status));
		exit(1);
	}
	for (int i = 1; i < DEPTH; i++)
		CHECK(client_wait(c) == IBV_WC_WR_FLUSH_ERR);
	return true;
}

static void run_wave(const char *how, int count)
{
	struct client peers[AT_ONCE];
	pid_t children[AT_ONCE];
	int sockets[AT_ONCE][2];

	for (int i = 0; i < count; i++) {
		CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets[i]) && (children[i] = fork()) >= 0);
		if (!children[i])
			be_child(how, sockets[i][1], 1 + 3 * i);
		close(sockets[i][1]);
	}
	for (int i = 0; i < count; i++) {
		peers[i] = meet(sockets[i][0]);
		close(sockets[i][0]);
	}
	for (int left = count, n = 0; left; n++, usleep(100)) {
		for (int i = 0, status; i < count; i++) {
			if (!children[i] || !advance(&peers[i], n))
				continue;
			if (!strcmp(how, "exec"))
				CHECK(waitpid(children[i], &status, WNOHANG) == 0 && !kill(children[i], SIGKILL));
			CHECK(waitpid(children[i], &status, 0) > 0 && status == (strcmp(how, "exit") ? SIGKILL : 0));
			client_close(&peers[i]);
			children[i] = 0;
			left--;
		}
	}
}

int main(int argc, char **argv)
{
	CHECK(argc == 3);
	for (int left = atoi(argv[2]); left > 0; left -= AT_ONCE)
		run_wave(argv[1], left < AT_ONCE ? left : AT_ONCE);
	printf("%s peers failed as they should\n", argv[2]);
	return 0;
}
