/* The verifier's command line. */
#include "verifier.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char usage[] =
	"usage: verifier [options] --listen ADDRESS\n"
	"       verifier [options] ADDRESS\n"
	"Both ends need the same:\n"
	"  --type rc|uc|ud    transport (rc)\n"
	"  --ops NAME,...     only these operations, and send (all that both devices have)\n"
	"  --seed N           (1)\n"
	"  --depth N          of the work queues (64)\n"
	"  --max-size BYTES   of a message (200000)\n"
	"It runs until each end has had its:\n"
	"  --rounds N (40)    --requests N (0)    --seconds N (0), which SIGUSR1 cuts short\n"
	"Each end for itself:\n"
	"  -d, --device NAME  (the first)\n"
	"  -g, --gid INDEX    (the one that matches the TCP connection)\n"
	"  -p, --port PORT    for TCP (18515)\n"
	"  --mtu BYTES        upper bound of the path MTU (4096)\n"
	"  --srq              receive through a shared receive queue\n"
	"  --events           sleep on a completion channel\n"
	"  --ack-timeout N    the QP's time-out exponent (16)\n"
	"  --timeout SECONDS  give up after so long without progress (60)\n"
	"  --kernel-rxe       allow for kernel Soft-RoCE's wrong flag for an invalidation\n"
	"  --sabotage         send one wrong byte, which the peer must notice\n";

const char *const op_names[OP_COUNT] = {
	[OP_SEND] = "send",
	[OP_SEND_IMM] = "send-imm",
	[OP_SEND_INV] = "send-inv",
	[OP_WRITE] = "write",
	[OP_WRITE_IMM] = "write-imm",
	[OP_READ] = "read",
	[OP_COMPARE_SWAP] = "compare-swap",
	[OP_FETCH_ADD] = "fetch-add",
	[OP_ATOMIC_WRITE] = "atomic-write",
	[OP_BIND] = "bind",
	[OP_LOCAL_INV] = "local-inv",
};

void fail(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	fputs("verifier: ", stderr);
	vfprintf(stderr, format, args);
	fputc('\n', stderr);
	va_end(args);
	exit(1);
}

void *allocate(size_t size)
{
	void *p;

	if (posix_memalign(&p, 4096, size))
		fail("cannot allocate %zu bytes", size);
	return memset(p, 0, size);
}

double now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static uint64_t parse_number(const char *option, uint64_t least, uint64_t most)
{
	char *end;

	errno = 0;
	uint64_t n = strtoull(optarg, &end, 0);
	if (errno || end == optarg || *end || n < least || n > most)
		fail("--%s takes a number from %" PRIu64 " to %" PRIu64 ", not \"%s\"", option, least, most, optarg);
	return n;
}

static uint32_t parse_type(void)
{
	if (!strcmp(optarg, "rc"))
		return IBV_QPT_RC;
	if (!strcmp(optarg, "uc"))
		return IBV_QPT_UC;
	if (!strcmp(optarg, "ud"))
		return IBV_QPT_UD;
	fail("--type takes rc, uc or ud, not \"%s\"", optarg);
}

static uint32_t parse_ops(void)
{
	uint32_t ops = BIT(OP_SEND);
	char *rest = optarg;

	for (char *name; (name = strsep(&rest, ","));) {
		int op = 0;
		while (op < OP_COUNT && strcmp(name, op_names[op]))
			op++;
		if (op == OP_COUNT)
			fail("--ops: there is no operation \"%s\"", name);
		ops |= BIT(op);
	}
	return ops;
}

static struct options parse_options(int argc, char **argv)
{
	static const struct option known[] = {
		{"listen", 1, 0, 'l'},	{"type", 1, 0, 't'},	    {"ops", 1, 0, 'o'},	    {"seed", 1, 0, 's'},
		{"depth", 1, 0, 'q'},	{"max-size", 1, 0, 'S'},    {"rounds", 1, 0, 'r'},  {"requests", 1, 0, 'n'},
		{"seconds", 1, 0, 'D'}, {"device", 1, 0, 'd'},	    {"gid", 1, 0, 'g'},	    {"port", 1, 0, 'p'},
		{"mtu", 1, 0, 'm'},	{"srq", 0, 0, 'R'},	    {"events", 0, 0, 'e'},  {"sabotage", 0, 0, 'X'},
		{"timeout", 1, 0, 'T'}, {"ack-timeout", 1, 0, 'u'}, {"kernel-rxe", 0, 0, 'K'}, {0},
	};
	struct options o = {
		.work = {.seed = 1, .qp_type = IBV_QPT_RC, .ops = ~0u, .depth = MAX_ROUND, .max_size = 200000},
		.port = "18515", .gid_index = -1, .mtu = 4096, .ack_timeout = 16, .timeout = 60, .rounds = 40,
	};

	for (int c; (c = getopt_long(argc, argv, "d:g:p:", known, NULL)) != -1;) {
		switch (c) {
		case 'l': o.listen = true; o.address = optarg; break;
		case 't': o.work.qp_type = parse_type(); break;
		case 'o': o.work.ops = parse_ops(); break;
		case 's': o.work.seed = parse_number("seed", 0, UINT64_MAX); break;
		case 'q': o.work.depth = parse_number("depth", 1, 4096); break;
		case 'S': o.work.max_size = parse_number("max-size", 1, 1 << 28); break;
		case 'r': o.rounds = parse_number("rounds", 1, UINT32_MAX); break;
		case 'n': o.requests = parse_number("requests", 0, UINT32_MAX); break;
		case 'D': o.seconds = parse_number("seconds", 0, UINT32_MAX); break;
		case 'd': o.device = optarg; break;
		case 'g': o.gid_index = parse_number("gid", 0, 255); break;
		case 'p': o.port = optarg; break;
		case 'm': o.mtu = parse_number("mtu", 256, 4096); break;
		case 'R': o.srq = true; break;
		case 'e': o.events = true; break;
		case 'K': o.kernel_rxe = true; break;
		case 'X': o.sabotage = true; break;
		case 'T': o.timeout = parse_number("timeout", 1, 86400); break;
		case 'u': o.ack_timeout = parse_number("ack-timeout", 0, 31); break;
		default: fputs(usage, stderr); exit(2);
		}
	}
	if (argc - optind != (o.listen ? 0 : 1)) {
		fputs(usage, stderr);
		exit(2);
	}
	if (!o.listen)
		o.address = argv[optind];
	return o;
}

static volatile sig_atomic_t time_is_up;

static void end_early(int signal)
{
	time_is_up = signal;
}

int main(int argc, char **argv)
{
	static struct plan out, in;
	const struct options opt = parse_options(argc, argv);
	struct connection c;

	setvbuf(stdout, NULL, _IOLBF, 0);
	signal(SIGUSR1, end_early);
	connection_open(&c, &opt);
	plan_init(&out, c.arena_size);
	plan_init(&in, c.arena_size);

	double end = now() + opt.seconds;
	uint32_t round = 0;
	for (bool more = true, peer_more = true; more || peer_more;) {
		plan_round(&out, &c, round, true);
		plan_round(&in, &c, round, false);
		run_round(&c, &out, &in);
		if (round++ == 0)
			printf("running on %s, QP %#x\n", ibv_get_device_name(c.context->device), c.self.qpn);
		more = round < opt.rounds || c.requests < opt.requests || (now() < end && !time_is_up);
		/* After this, no request of the peer's can touch our memory again. */
		socket_exchange(c.socket, &more, &peer_more, sizeof(more));
		check_arenas(&c, &out, &in);
	}

	printf("verified %" PRIu64 " requests, %" PRIu64 " bytes, %u rounds, seed %" PRIu64 ":", c.requests, c.bytes,
	       round, opt.work.seed);
	for (int op = 0; op < OP_COUNT; op++)
		if (c.count[op])
			printf(" %s=%" PRIu64, op_names[op], c.count[op]);
	putchar('\n');
	plan_free(&out);
	plan_free(&in);
	connection_close(&c);
	return 0;
}
