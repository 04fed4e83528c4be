/* Probes that give the same results on the kernel's devices. */
#include "probe.h"

#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>

PROBE(contents)
{
	char *p = map_pages(NULL, 6, 0);
	memset(p, 'a', 3 * PAGE);
	struct ibv_mr *mr = must_register(p + 100, 6 * PAGE - 200);
	CHECK(holds(p, 3 * PAGE, 'a') && holds(p + 3 * PAGE, 3 * PAGE, 0));
	CHECK(device_finds(mr, 0, 3 * PAGE - 100, 'a') && device_finds(mr, 3 * PAGE, 3 * PAGE - 200, 0));
	device_fill(mr, 0, mr->length, 'b');
	CHECK(ibv_dereg_mr(mr) == 0);
	CHECK(holds(p, 100, 'a') && holds(p + 100, 6 * PAGE - 200, 'b') && holds(p + 6 * PAGE - 100, 100, 0));
}

/* A page that one region only touches lies wholly in the other, in either order. */
PROBE(overlapping)
{
	for (int small_first = 0; small_first < 2; small_first++) {
		char *p = map_pages(NULL, 4, 'a');
		struct ibv_mr *small = small_first ? must_register(p + PAGE + 8, 8) : NULL;
		struct ibv_mr *large = must_register(p, 4 * PAGE);
		small = small ? small : must_register(p + PAGE + 8, 8);
		device_fill(small, 0, 8, 'b');
		CHECK(device_finds(large, PAGE + 8, 8, 'b') && holds(p + PAGE + 8, 8, 'b'));
		device_fill(large, 0, 4 * PAGE, 'c');
		CHECK(ibv_dereg_mr(large) == 0 && device_finds(small, 0, 8, 'c'));
		device_fill(small, 0, 8, 'd');
		CHECK(ibv_dereg_mr(small) == 0 && holds(p, PAGE + 8, 'c') && holds(p + PAGE + 8, 8, 'd'));
	}
}

PROBE(stale_key)
{
	char *p = map_pages(NULL, 2, 'a');
	struct ibv_mr *old = must_register(p, 2 * PAGE);
	CHECK(munmap(p, 2 * PAGE) == 0);
	struct ibv_mr *new = must_register(map_pages(p, 2, 'b'), 2 * PAGE);
	CHECK(device_finds(old, 0, 2 * PAGE, 'a') && device_finds(new, 0, 2 * PAGE, 'b'));
	device_fill(old, 0, 2 * PAGE, 'c');
	CHECK(device_finds(old, 0, 2 * PAGE, 'c') && ibv_dereg_mr(old) == 0 && holds(p, 2 * PAGE, 'b'));
	device_fill(new, 0, 2 * PAGE, 'd');
	CHECK(holds(p, 2 * PAGE, 'd'));
}

PROBE(unmapped_for_good)
{
	char *p = map_pages(NULL, 3, 'a');
	struct ibv_mr *mr = must_register(p, 3 * PAGE);
	CHECK(munmap(p + PAGE, PAGE) == 0 && device_finds(mr, 0, 3 * PAGE, 'a'));
	ibv_dereg_mr(mr);
	CHECK(!is_mapped(p + PAGE) && holds(p, PAGE, 'a') && holds(p + 2 * PAGE, PAGE, 'a'));
}

PROBE(advice)
{
	char *p = map_pages(NULL, 4, 'a');
	struct ibv_mr *mr = must_register(p, 4 * PAGE);
	CHECK(madvise(p, PAGE, MADV_DONTNEED) == 0 && syscall(SYS_madvise, p + PAGE, PAGE, MADV_DONTNEED) == 0);
	CHECK(holds(p, 2 * PAGE, 0) && device_finds(mr, 0, 4 * PAGE, 'a'));
	for (int registered = 1; registered >= 0; registered--) {
		CHECK(madvise(p + 2 * PAGE, PAGE, MADV_REMOVE) != 0 && errno == EINVAL);
		CHECK(holds(p + 2 * PAGE, PAGE, 'a'));
		CHECK(madvise(p + 3 * PAGE, PAGE, MADV_FREE) == 0);
		CHECK(!registered || ibv_dereg_mr(mr) == 0);
	}
	CHECK(madvise(p, 4 * PAGE, MADV_DONTNEED) == 0 && holds(p, 4 * PAGE, 0));
}

PROBE(locked)
{
	char *p = map_pages(NULL, 2, 'a');
	CHECK(mlock(p, 2 * PAGE) == 0);
	struct ibv_mr *mr = must_register(p, 2 * PAGE);
	CHECK(madvise(p, PAGE, MADV_DONTNEED) != 0 && errno == EINVAL && ibv_dereg_mr(mr) == 0);
	CHECK(madvise(p, PAGE, MADV_DONTNEED) != 0 && errno == EINVAL && holds(p, 2 * PAGE, 'a'));
}

static bool is_writable(char *page)
{
	int ends[2];
	CHECK(pipe(ends) == 0 && write(ends[1], "w", 1) == 1);
	return read(ends[0], page, 1) == 1;
}

PROBE(protection)
{
	char *p = map_pages(NULL, 3, 'a');
	struct ibv_mr *mr = must_register(p, 3 * PAGE);
	CHECK(mprotect(p, PAGE, PROT_READ) == 0 && mprotect(p + PAGE, PAGE, PROT_NONE) == 0);
	device_fill(mr, 0, 3 * PAGE, 'b');
	CHECK(ibv_dereg_mr(mr) == 0 && holds(p, PAGE, 'b'));
	CHECK(!is_writable(p) && !is_writable(p + PAGE) && is_writable(p + 2 * PAGE));
	CHECK(mprotect(p + PAGE, PAGE, PROT_READ) == 0 && holds(p + PAGE, PAGE, 'b'));
}

PROBE(remapping)
{
	char *p = map_pages(NULL, 8, 'a');
	CHECK(munmap(p + 4 * PAGE, 3 * PAGE) == 0);
	struct ibv_mr *mr = must_register(p + PAGE, 3 * PAGE);
	CHECK(mremap(p, 4 * PAGE, 6 * PAGE, 0) == p && holds(p, 4 * PAGE, 'a') && holds(p + 4 * PAGE, 2 * PAGE, 0));
	CHECK(mremap(p, 6 * PAGE, 9 * PAGE, 0) == MAP_FAILED && errno == ENOMEM);
	char *q = mremap(p, 6 * PAGE, 9 * PAGE, MREMAP_MAYMOVE);
	CHECK(q != MAP_FAILED && q != p && !is_mapped(p + PAGE));
	CHECK(holds(q, 4 * PAGE, 'a') && holds(q + 4 * PAGE, 5 * PAGE, 0));
	device_fill(mr, 0, 3 * PAGE, 'b');
	CHECK(holds(q + PAGE, 3 * PAGE, 'b'));
	/* Cutting off a page and growing again gives a new one. */
	CHECK(mremap(q, 9 * PAGE, 3 * PAGE, 0) == q && mremap(q, 3 * PAGE, 4 * PAGE, 0) == q);
	CHECK(holds(q + 3 * PAGE, PAGE, 0));
	CHECK(device_finds(mr, 0, 3 * PAGE, 'b') && ibv_dereg_mr(mr) == 0);
	q = mremap(q, 4 * PAGE, 400 * PAGE, MREMAP_MAYMOVE);
	CHECK(q != MAP_FAILED && holds(q, PAGE, 'a') && holds(q + PAGE, 2 * PAGE, 'b'));
	CHECK(holds(q + 3 * PAGE, 397 * PAGE, 0));
}

PROBE(remapping_without_unmapping)
{
	char *p = map_pages(NULL, 2, 'a');
	struct ibv_mr *mr = must_register(p, 2 * PAGE);
	char *q = mremap(p, 2 * PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);
	CHECK(q != MAP_FAILED && holds(q, 2 * PAGE, 'a'));
	device_fill(mr, 0, 2 * PAGE, 'b');
	CHECK(ibv_dereg_mr(mr) == 0 && holds(p, 2 * PAGE, 0) && holds(q, 2 * PAGE, 'b'));
}

PROBE(failing_to_map_over)
{
	char *p = map_pages(NULL, 2, 'a'), *q = map_pages(NULL, 2, 0);
	struct ibv_mr *mr = must_register(p, 2 * PAGE);
	CHECK(mremap(p, 2 * PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, q) == q);
	CHECK(mmap(q, 2 * PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, -1, 0) == MAP_FAILED && errno == EBADF);
	CHECK(ibv_dereg_mr(mr) == 0 && holds(q, 2 * PAGE, 'a'));
}

/* Both from the heap and from mappings of their own, and all while they are registered. */
PROBE(reallocated_and_freed)
{
	for (size_t size = 4 * PAGE; size <= 256 * PAGE; size *= 8) {
		char *p = memset(malloc(size), 'a', size);
		struct ibv_mr *before = must_register(p, size);
		CHECK((p = realloc(p, 4 * size)) && holds(p, size, 'a'));
		struct ibv_mr *after = must_register(memset(p, 'b', 4 * size), 4 * size);
		CHECK(device_finds(after, 0, 4 * PAGE, 'b'));
		free(p);
		malloc_trim(0);
		CHECK((p = calloc(4, size)) && holds(p, 4 * size, 0));
		memset(p, 'c', 4 * size);
		CHECK(ibv_dereg_mr(before) == 0 && ibv_dereg_mr(after) == 0 && holds(p, 4 * size, 'c'));
		free(p);
	}
}

PROBE(on_the_stack)
{
	char buffer[3 * PAGE];
	struct ibv_mr *mr = must_register(memset(buffer, 'a', sizeof(buffer)), sizeof(buffer));
	device_fill(mr, 0, sizeof(buffer), 'b');
	CHECK(holds(buffer, sizeof(buffer), 'b') && ibv_dereg_mr(mr) == 0);
}

PROBE(shared_with_a_child)
{
	char *p = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = must_register(p, PAGE);
	IN_CHILD(memset(p, 'a', PAGE));
	CHECK(device_finds(mr, 0, PAGE, 'a'));
}

static pid_t fork_by_number(void) { return syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0); }

PROBE(forking)
{
	pid_t (*const ways[])(void) = {fork, _Fork, fork_by_number};
	char *p = map_pages(NULL, 16, 0);
	struct ibv_mr *mr = must_register(p, 16 * PAGE);
	for (size_t i = 0; i < sizeof(ways) / sizeof(*ways); i++) {
		int go[2];
		memset(p, 'a', 8 * PAGE);
		CHECK(pipe(go) == 0);
		pid_t child = ways[i]();
		if (child == 0) {
			CHECK(read(go[0], &(char){0}, 1) == 1);
			CHECK(holds(p, 8 * PAGE, 'a') && holds(p + 8 * PAGE, 8 * PAGE, 0));
			memset(p, 'c', 16 * PAGE);
			_exit(0);
		}
		memset(p + 7 * PAGE, 'b', PAGE);
		device_fill(mr, 0, 7 * PAGE, 'b');
		CHECK(write(go[1], "", 1) == 1);
		await_success(child);
		CHECK(holds(p, 8 * PAGE, 'b') && device_finds(mr, 8 * PAGE, 8 * PAGE, 0));
	}
}

PROBE(forking_without_descriptors)
{
	int go[2];
	char *p = map_pages(NULL, 2, 'a');
	struct ibv_mr *mr = must_register(p, 2 * PAGE);
	CHECK(pipe(go) == 0 && setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3}) == 0);
	pid_t child = fork();
	if (child == 0) {
		CHECK(read(go[0], &(char){0}, 1) == 1 && holds(p, 2 * PAGE, 'a'));
		memset(p, 'c', 2 * PAGE);
		_exit(0);
	}
	memset(p, 'b', 2 * PAGE);
	CHECK(write(go[1], "", 1) == 1);
	await_success(child);
	CHECK(ibv_dereg_mr(mr) == 0 && holds(p, 2 * PAGE, 'b'));
}

static char *changed_in_child;

static void change_in_child(void)
{
	if (changed_in_child)
		*changed_in_child = 'c';
}

/* Like a library's constructor, this runs before those of a preloaded one. */
static void watch_forks(void) { pthread_atfork(NULL, NULL, change_in_child); }
__attribute__((section(".preinit_array"), used)) static void (*const early)(void) = watch_forks;

PROBE(early_fork_handler)
{
	char *p = changed_in_child = map_pages(NULL, 1, 'a');
	must_register(p, PAGE);
	IN_CHILD(CHECK(*p == 'c'));
	CHECK(holds(p, PAGE, 'a'));
}

static pthread_t main_thread;
static pid_t registrar;

static void *deregister_later(void *argument)
{
	struct ibv_mr *mr = argument;
	char *p = mr->addr;
	while (syscall(SYS_tgkill, getpid(), registrar, 0) == 0)
		sched_yield();
	CHECK(ibv_dereg_mr(mr) == 0 && holds(p, PAGE, 'a'));
	_exit(0);
}

static void *register_and_end(void *unused)
{
	/* The main thread lets go of its memory only after it can be joined. */
	CHECK(pthread_join(main_thread, NULL) == 0);
	while (access("/proc/self/exe", F_OK) == 0)
		sched_yield();
	registrar = gettid();
	open_device();
	CHECK(pthread_create(&(pthread_t){0}, NULL, deregister_later, must_register(map_pages(NULL, 1, 'a'), PAGE)) == 0);
	return unused;
}

PROBE(outliving_threads)
{
	IN_CHILD(main_thread = pthread_self(); CHECK(pthread_create(&(pthread_t){0}, NULL, register_and_end, NULL) == 0);
		 pthread_exit(NULL));
}

static void register_in_child(char *p)
{
	open_device();
	struct ibv_mr *mr = must_register(p, 2 * PAGE);
	CHECK(munmap(p, 2 * PAGE) == 0 && device_finds(mr, 0, 2 * PAGE, 'a'));
	device_fill(mr, 0, 2 * PAGE, 'b');
}

PROBE(child_registers)
{
	char *p = map_pages(NULL, 2, 'a');
	struct ibv_mr *mr = must_register(p, 2 * PAGE);
	IN_CHILD(register_in_child(p));
	CHECK(holds(p, 2 * PAGE, 'a') && ibv_dereg_mr(mr) == 0);
	IN_CHILD(register_in_child(p));
	CHECK(holds(p, 2 * PAGE, 'a'));
}

/* Advice that comes before the registration and advice that comes during it both outlast it. */
PROBE(advice_about_forks)
{
	char *p = map_pages(NULL, 5, 'a');
	CHECK(madvise(p, PAGE, MADV_DONTFORK) == 0 && madvise(p + PAGE, PAGE, MADV_WIPEONFORK) == 0);
	struct ibv_mr *mr = must_register(p, 5 * PAGE);
	CHECK(madvise(p + 2 * PAGE, PAGE, MADV_DONTFORK) == 0 && madvise(p + 3 * PAGE, PAGE, MADV_WIPEONFORK) == 0);
	for (int registered = 1; registered >= 0; registered--) {
		IN_CHILD(CHECK(!is_mapped(p) && holds(p + PAGE, PAGE, 0) && !is_mapped(p + 2 * PAGE) &&
			      holds(p + 3 * PAGE, PAGE, 0) && holds(p + 4 * PAGE, PAGE, 'a')));
		CHECK(!registered || ibv_dereg_mr(mr) == 0);
	}
	CHECK(madvise(p, 5 * PAGE, MADV_DOFORK) == 0 && madvise(p, 5 * PAGE, MADV_KEEPONFORK) == 0);
	IN_CHILD(CHECK(holds(p, 5 * PAGE, 'a')));
}

/* Needs "fork-init", which newer versions of libibverbs ignore. Either way the parent keeps its pages. */
PROBE(forking_with_fork_support)
{
	char *p = map_pages(NULL, 2, 'a');
	struct ibv_mr *mr = must_register(p, 2 * PAGE);
	IN_CHILD(printf("the child %s the region\n", is_mapped(p) && memset(p, 'c', PAGE) ? "has" : "lacks"));
	CHECK(device_finds(mr, 0, 2 * PAGE, 'a'));
	device_fill(mr, 0, 2 * PAGE, 'b');
	CHECK(ibv_dereg_mr(mr) == 0);
	IN_CHILD(CHECK(holds(p, 2 * PAGE, 'b')));
}
