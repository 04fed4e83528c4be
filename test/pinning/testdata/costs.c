/* Probes of what is particular to --pin: its costs, limits and races. */
#include "probe.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/stat.h>

enum { MIB = 1 << 20 };

static int pin_file(void)
{
	DIR *fds = opendir("/proc/self/fd");
	for (struct dirent *entry; fds && (entry = readdir(fds));) {
		char target[64] = "";
		ssize_t length = readlinkat(dirfd(fds), entry->d_name, target, sizeof(target) - 1);
		if (length > 0 && strstr(target, "rxed-pinned"))
			return atoi(entry->d_name);
	}
	give_up("the process has a pin file", __FILE__, __LINE__);
}

static long mib_in_file(void)
{
	struct stat st;
	CHECK(fstat(pin_file(), &st) == 0);
	return st.st_blocks * 512 / MIB;
}

static long anonymous_mib(void)
{
	char line[128];
	long kib = -1;
	FILE *status = fopen("/proc/self/status", "r");
	while (status && fgets(line, sizeof(line), status) && sscanf(line, "RssAnon: %ld", &kib) != 1)
		continue;
	CHECK(kib >= 0);
	return kib >> 10;
}

static int count_mappings(const char *with)
{
	char line[512];
	int count = 0;
	FILE *maps = fopen("/proc/self/maps", "r");
	while (maps && fgets(line, sizeof(line), maps))
		count += strstr(line, with) != NULL;
	return count;
}

PROBE(held_once)
{
	const size_t size = 512 * MIB, touched = 24 * MIB;
	char *p = map_pages(NULL, size / PAGE, 0);
	madvise(p, size, MADV_NOHUGEPAGE);
	long others = anonymous_mib() + 2;
	struct ibv_mr *mr = must_register(memset(p, 'a', touched), size);
	CHECK(mib_in_file() == 24 && anonymous_mib() < others);
	CHECK(ibv_dereg_mr(mr) == 0 && mib_in_file() == 0 && anonymous_mib() < others + 24 && holds(p, touched, 'a'));
	mr = must_register(p, size);
	CHECK(munmap(p, size) == 0 && mib_in_file() == 24 && ibv_dereg_mr(mr) == 0 && mib_in_file() == 0);
}

/* For a process with one thread. */
PROBE(no_trace_left)
{
	char *p = map_pages(NULL, 64, 'a');
	int before = count_mappings("");
	for (size_t i = 1; i < 60; i += 2)
		CHECK(ibv_dereg_mr(must_register(p + i * PAGE, PAGE)) == 0);
	/* The shim may have mapped a table. */
	CHECK(count_mappings("") <= before + 2);
}

/* More regions than one list of moves holds. */
PROBE(context_closed)
{
	enum { COUNT = 300 };
	char *p = map_pages(NULL, COUNT, 'a');
	for (size_t i = 0; i < COUNT; i++)
		must_register(p + i * PAGE, PAGE);
	CHECK(mib_in_file() > 0);
	close_device();
	CHECK(mib_in_file() == 0 && count_mappings(" rw-s ") <= 1 && holds(p, COUNT * PAGE, 'a'));
}

/* Needs a model that can re-register. */
PROBE(reregistered)
{
	char *p = map_pages(NULL, 3, 'a');
	struct ibv_mr *mr = must_register(p, 2 * PAGE);
	int shared = count_mappings(" rw-s ");
	CHECK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, p + PAGE, 2 * PAGE, 0) == 0);
	device_fill(mr, 0, 2 * PAGE, 'b');
	CHECK(holds(p, PAGE, 'a') && holds(p + PAGE, 2 * PAGE, 'b'));
	CHECK(munmap(p + PAGE, 2 * PAGE) == 0 && device_finds(mr, 0, 2 * PAGE, 'b'));
	CHECK(count_mappings(" rw-s ") == shared - 1);
}

/* Needs a PCI model. */
PROBE(rings_shared)
{
	/* The scratch buffer, the CQ, the QP and their records. */
	CHECK(count_mappings("rxed-pinned") >= 4);
}

enum { COUNTERS = 64, STRIDE = 4096 / sizeof(uint64_t) };
static atomic_bool stop;
static atomic_ulong laps;

static void *count_on_every_page(void *counters)
{
	for (; !stop; laps++) {
		for (size_t i = 0; i < COUNTERS; i++)
			atomic_fetch_add((_Atomic uint64_t *)counters + i * STRIDE, 1);
	}
	return NULL;
}

static pthread_t start_counting(uint64_t *counters)
{
	pthread_t thread;
	CHECK(pthread_create(&thread, NULL, count_on_every_page, counters) == 0);
	while (!laps)
		sched_yield();
	return thread;
}

static void check_counts(pthread_t thread, const uint64_t *counters, uint64_t more_in_first)
{
	stop = true;
	CHECK(pthread_join(thread, NULL) == 0 && counters[0] == laps + more_in_first);
	for (size_t i = 1; i < COUNTERS; i++)
		CHECK(counters[i * STRIDE] == laps);
}

/* Needs userfaultfd. */
PROBE(written_while_registering)
{
	uint64_t *counters = (uint64_t *)map_pages(NULL, COUNTERS, 0);
	pthread_t thread = start_counting(counters);
	for (int i = 0; i < 30; i++)
		CHECK(ibv_dereg_mr(must_register(counters, COUNTERS * PAGE)) == 0);
	check_counts(thread, counters, 0);
}

PROBE(written_while_deregistering)
{
	uint64_t *counters = (uint64_t *)map_pages(NULL, COUNTERS, 0);
	struct ibv_mr *regions[COUNTERS / 4];
	for (size_t i = 0; i < COUNTERS / 4; i++)
		regions[i] = must_register((char *)counters + 4 * i * PAGE, 4 * PAGE);
	pthread_t thread = start_counting(counters);
	for (size_t i = 0; i < COUNTERS / 4; i++)
		CHECK(ibv_dereg_mr(regions[i]) == 0);
	check_counts(thread, counters, 0);
}

PROBE(atomic_with_the_processor)
{
	enum { INCREMENTS = 300 };
	uint64_t *counters = (uint64_t *)map_pages(NULL, COUNTERS, 0);
	struct ibv_mr *mr = must_register(counters, COUNTERS * PAGE);
	pthread_t thread = start_counting(counters);
	for (int i = 0; i < INCREMENTS; i++)
		device_increment(mr, 0);
	check_counts(thread, counters, INCREMENTS);
}

PROBE(past_the_limit)
{
	enum { COUNT = 8192 + 8 };
	char *p = map_pages(NULL, COUNT, 0);
	struct ibv_mr *last = NULL;
	for (size_t i = 0; i < COUNT; i++)
		last = must_register(p + i * PAGE, PAGE);
	device_fill(last, 0, PAGE, 'a');
	CHECK(holds(last->addr, PAGE, 'a') && count_mappings("rxed-pinned") == 8192);
}

/* The daemon has the file mapped, and must not fault on it. */
PROBE(file_abused)
{
	struct ibv_mr *mr = must_register(map_pages(NULL, 2, 'a'), 2 * PAGE);
	int file = pin_file();
	CHECK(ftruncate(file, 0) != 0 && fcntl(file, F_ADD_SEALS, F_SEAL_FUTURE_WRITE) != 0);
	CHECK(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, INT64_MAX / 2) == 0);
	CHECK(device_finds(mr, 0, 2 * PAGE, 0));
}

/* The test replaces the daemon, and then makes the file "replaced". */
PROBE(daemon_dies)
{
	char *p = map_pages(NULL, 3, 'a');
	struct ibv_mr *mr = must_register(p, 3 * PAGE);
	puts("registered");
	while (access("replaced", F_OK) != 0)
		usleep(1000);
	CHECK(ibv_dereg_mr(mr) != 0 && holds(p, 3 * PAGE, 'a'));
	IN_CHILD(memset(p, 'b', 3 * PAGE));
	CHECK(madvise(p, PAGE, MADV_DONTNEED) == 0 && holds(p, PAGE, 0) && holds(p + PAGE, 2 * PAGE, 'a'));
	open_device();
	mr = must_register(p + PAGE, 2 * PAGE);
	CHECK(munmap(p, 3 * PAGE) == 0 && device_finds(mr, 0, 2 * PAGE, 'a'));
}

/* Every other region outlives its buffer, as in a registration cache. */
static void *churn_heap(void *seed)
{
	for (int i = 0; i < 40; i++) {
		size_t size = PAGE * (1 + rand_r(seed) % 48);
		char value = rand_r(seed), *p = memset(aligned_alloc(PAGE, size), value, size);
		struct ibv_mr *mr = must_register(p, size);
		if (i % 8 == 0)
			IN_CHILD(CHECK(holds(p, size, value)); memset(p, 0, size));
		CHECK(i % 2 || ibv_dereg_mr(mr) == 0);
		CHECK((p = realloc(p, 2 * size)) && holds(p, size, value));
		free(p);
		CHECK(i % 2 == 0 || ibv_dereg_mr(mr) == 0);
	}
	return NULL;
}

PROBE(threads_at_once)
{
	unsigned seeds[] = {1, 2, 3, 4};
	pthread_t threads[4];
	for (size_t i = 0; i < 4; i++)
		CHECK(pthread_create(&threads[i], NULL, churn_heap, &seeds[i]) == 0);
	for (size_t i = 0; i < 4; i++)
		CHECK(pthread_join(threads[i], NULL) == 0);
}
