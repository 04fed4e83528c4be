/*
 * usage: vandal deaf|scribble|truncate|babble
 *
 * A client that mistreats its own events, shared memory or command descriptor.
 */
#include "client.h"

#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <sys/mman.h>

enum { MAX_MAPPINGS = 16, PAGE = 4096 };

static struct mapping {
	uint8_t *start, *end;
} mappings[MAX_MAPPINGS];

/* Finds the memory that the process shares with the daemon and may write. */
static int find_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512], mode[5];
	int n = 0;

	CHECK(maps);
	while (n < MAX_MAPPINGS && fgets(line, sizeof(line), maps))
		if (strstr(line, "/memfd:rxed") && sscanf(line, "%p-%p %4s", (void **)&mappings[n].start, (void **)&mappings[n].end, mode) == 3)
			n += mode[1] == 'w' && mode[3] == 's';
	fclose(maps);
	CHECK(n >= 2);
	return n;
}

/* The daemon looks at all of a client's rings before it serves a command. */
static enum ibv_qp_state state_of(struct client *c)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	CHECK(!ibv_query_qp(c->qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}

/* Asks for more completion events than a pipe holds, and reads none. */
static void be_deaf(struct client *c, unsigned seed)
{
	struct ibv_wc wc;

	for (unsigned i = seed; i < 10000; i++) {
		CHECK(!ibv_req_notify_cq(c->cq, 0) && !client_post(c, i, 8));
		while (state_of(c) == IBV_QPS_RTS && !ibv_poll_cq(c->cq, 1, &wc))
			;
		CHECK(wc.status == IBV_WC_SUCCESS);
	}
	client_close(c);
}

/* A few bytes between requests, so that entries are nearly right; then all of them. */
static void scribble(struct client *c, unsigned seed)
{
	int n = find_mappings();
	struct ibv_wc wc[DEPTH];

	srandom(seed);
	for (int i = 0; i < 40; i++) {
		client_post(c, i, 1 + random() % BUFFER);
		for (int j = 0; j < 8; j++)
			mappings[random() % n].start[random() % (random() % 2 ? PAGE : 1024)] = random() % 2 ? random() : random() % 8;
		state_of(c);
		ibv_poll_cq(c->cq, DEPTH, wc);
	}
	for (int i = 0; i < n; i++)
		for (uint8_t *p = mappings[i].start; p < mappings[i].end; p++)
			*p = random();
	state_of(c);
}

static void truncate_memory(struct client *c, unsigned seed)
{
	int fd = c->context->cmd_fd, n = find_mappings();

	CHECK(!client_post(c, seed, BUFFER));
	CHECK(ftruncate(fd, 0) < 0 && errno == EPERM);
	CHECK(fcntl(fd, F_ADD_SEALS, F_SEAL_GROW) < 0 && errno == EPERM);
	/* It can still take the pages away, and make the file longer. */
	for (int i = 0; i < n; i++)
		CHECK(!madvise(mappings[i].start, mappings[i].end - mappings[i].start, MADV_REMOVE) ||
			(getenv("RXED_PIN")[0] && errno == EINVAL)); /* Pinned pages pass for private ones. */
	CHECK(!ftruncate(fd, 1l << 32));
	state_of(c);
	CHECK(ibv_create_cq(c->context, 50000, NULL, NULL, 0));
}

/* Commands whose headers mostly add up, and whose fields are mostly small. */
static void babble(struct client *c, unsigned seed)
{
	static uint8_t response[1 << 18];
	int accepted = 0, refused = 0;

	srandom(seed);
	for (int i = 0; i < 600; i++) {
		union {
			uint32_t words[48];
			struct {
				struct ib_uverbs_cmd_hdr header;
				struct ib_uverbs_ex_cmd_hdr extended;
			};
		} m;
		for (int j = 0; j < 48; j++)
			m.words[j] = random() % 2 ? 0 : random() % 8 ? random() % 4 : random() % 2 ? random() : -1;
		size_t length = 8 * (3 + random() % 22);
		m.header = (struct ib_uverbs_cmd_hdr){random() % 48, length / 4, random() % 128};
		if (random() % 4 == 0) {
			m.header.command |= IB_USER_VERBS_CMD_FLAG_EXTENDED;
			m.header.in_words = length / 8 - 3;
			m.extended.provider_in_words = 0;
		}
		if (random() % 4)
			m.extended.response = (uintptr_t)response;
		else
			m.header.out_words = 0;
		if (random() % 16 == 0)
			length = 1 + random() % length;
		if (write(c->context->cmd_fd, &m, length) == (ssize_t)length) {
			accepted++;
		} else {
			CHECK(errno != EIO); /* which would mean that the daemon has gone */
			refused++;
		}
	}
	CHECK(accepted && refused);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(struct client *, unsigned seed);
		unsigned times;
		bool may_crash;
	} acts[] = {{"deaf", be_deaf, 1, false}, {"scribble", scribble, 20, true}, {"truncate", truncate_memory, 2, false}, {"babble", babble, 6, true}};
	unsigned act = 0, survivors = 0;

	CHECK(argc == 2);
	while (strcmp(acts[act].name, argv[1]))
		CHECK(++act < sizeof(acts) / sizeof(*acts));
	for (unsigned seed = 1; seed <= acts[act].times; seed++) {
		int status;
		if (fork() == 0) {
			struct client c = client_open();
			client_connect(&c);
			CHECK(!client_post(&c, 0, BUFFER) && client_wait(&c) == IBV_WC_SUCCESS);
			acts[act].run(&c, seed);
			_exit(0);
		}
		CHECK(wait(&status) > 0 && (status == 0 || (WIFSIGNALED(status) && acts[act].may_crash)));
		survivors += status == 0;
	}
	printf("done; %u of %u survived\n", survivors, acts[act].times);
	return 0;
}
