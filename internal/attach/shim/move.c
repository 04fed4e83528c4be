/*
 * Moves pages into the pin file and back. The kernel does all copying, so sanitizers see none of it.
 *
 * A move in copies the pages that exist, and then maps the file over them. A write between the two
 * would be lost, so a userfaultfd makes other threads wait, where the process may have one.
 */
#include "pin.h"

#include <fcntl.h>

/* How much is copied before the originals go, and so the most that is held twice. */
enum { CHUNK = 16 << 20 };

/* From <linux/userfaultfd.h>, whose older versions lack some. */
#define UFFD_REQUEST_API 0xc018aa3fL
#define UFFD_REQUEST_REGISTER 0xc020aa00L
#define UFFD_REQUEST_UNREGISTER 0x8010aa01L
#define UFFD_REQUEST_WAKE 0x8010aa02L
#define UFFD_REQUEST_PROTECT 0xc018aa06L
enum { UFFD_VERSION = 0xaa, UFFD_USER_FAULTS_ONLY = 1, UFFD_ON_MISSING = 1, UFFD_ON_WRITE = 2, UFFD_PROTECT = 1 };

bool alone(void)
{
	/* A folder has two links, and one for each folder in it. */
	struct stat tasks;
	return syscall(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &tasks, 0) == 0 && tasks.st_nlink == 3;
}

/* Returns -1 if the process may have none. Without privilege, system calls fail with EFAULT instead of waiting. */
static int barrier_fd(void)
{
	if (own_fd(OWN_BARRIER) >= 0)
		return own_fd(OWN_BARRIER);
	int fd = syscall(SYS_userfaultfd, O_CLOEXEC);
	if (fd < 0)
		fd = syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_FAULTS_ONLY);
	uint64_t api[3] = {UFFD_VERSION};
	if (fd >= 0 && syscall(SYS_ioctl, fd, UFFD_REQUEST_API, api) == 0)
		adopt_fd(OWN_BARRIER, fd);
	else if (fd >= 0)
		raw_close(fd);
	return own_fd(OWN_BARRIER);
}

static bool ask_barrier(int barrier, long request, struct range r, uint64_t mode)
{
	uint64_t argument[4] = {r.start, length_of(r), mode};
	return barrier >= 0 && length_of(r) && syscall(SYS_ioctl, barrier, request, argument) == 0;
}

bool is_locked(struct range r)
{
	return syscall(SYS_msync, r.start, length_of(r), MS_INVALIDATE) != 0 && errno == EBUSY;
}

static void advise_marked(enum mark mark, struct range r, long advice)
{
	for (struct range run; next_marked(mark, &r, &run);)
		syscall(SYS_madvise, run.start, length_of(run), advice);
}

/* Maps the pin file, or with MAP_ANONYMOUS zeros, over a range. It keeps what the program has asked for it. */
static bool map_over(struct range r, long protection, long flags, uint64_t offset)
{
	enum { LOCK_ON_FAULT = 1 };
	bool locked = is_locked(r), anonymous = flags & MAP_ANONYMOUS;
	long fd = anonymous ? -1 : own_fd(OWN_PIN_FILE);
	if (syscall(SYS_mmap, r.start, length_of(r), protection, flags | MAP_FIXED, fd, offset) == -1)
		return false;
	if (locked)
		syscall(SYS_mlock2, r.start, length_of(r), LOCK_ON_FAULT);
	advise_marked(MARK_DONTFORK, r, MADV_DONTFORK);
	if (anonymous)
		advise_marked(MARK_WIPEONFORK, r, ADVICE_WIPEONFORK);
	return true;
}

/* call is pread64 or pwrite64. */
static bool copy(long call, struct range r, uint64_t offset)
{
	int file = own_fd(OWN_PIN_FILE);
	for (size_t done = 0; done < length_of(r);) {
		long n = syscall(call, file, r.start + done, length_of(r) - done, offset + done);
		if (n <= 0)
			return false;
		done += n;
	}
	return true;
}

void free_file_pages(uint64_t offset, uint64_t length)
{
	syscall(SYS_fallocate, own_fd(OWN_PIN_FILE), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, length);
}

/* Copies the pages of a chunk that are in memory or in swap. The others are zeros, as the file is. */
static bool copy_existing(struct range chunk, uint64_t offset, int barrier)
{
	static uint64_t entries[CHUNK / 4096];
	const uint64_t present_or_swapped = UINT64_C(3) << 62;
	size_t page = getpagesize(), count = length_of(chunk) / page;
	long size = count * sizeof(*entries);
	if (syscall(SYS_pread64, own_fd(OWN_PAGEMAP), entries, size, chunk.start / page * sizeof(*entries)) != size)
		return false;
	for (size_t first = 0, end; first < count; first = end + 1) {
		for (end = first; end < count && entries[end] & present_or_swapped;)
			end++;
		if (end == first)
			continue;
		struct range run = {chunk.start + first * page, chunk.start + end * page};
		ask_barrier(barrier, UFFD_REQUEST_PROTECT, run, UFFD_PROTECT);
		if (!copy(SYS_pwrite64, run, offset + first * page))
			return false;
	}
	return true;
}

size_t move_in(const struct mapping *m, uint64_t offset, bool only_thread)
{
	struct range rest = m->range;
	if (!set_mark(MARK_MOVED, rest))
		return 0;
	int barrier = only_thread ? -1 : barrier_fd();
	if (!ask_barrier(barrier, UFFD_REQUEST_REGISTER, rest, UFFD_ON_MISSING | UFFD_ON_WRITE))
		barrier = -1;
	/* The barrier stops the first touch of a private page only if the file behind it has none. */
	if (of_current_pin_file(m))
		free_file_pages(m->offset, length_of(rest));
	while (length_of(rest)) {
		struct range chunk = {rest.start, lesser(rest.end, rest.start + CHUNK)};
		if (!copy_existing(chunk, offset, barrier) || !map_over(chunk, m->protection, MAP_SHARED, offset)) {
			free_file_pages(offset, length_of(chunk));
			break;
		}
		rest.start = chunk.end;
		offset += length_of(chunk);
	}
	ask_barrier(barrier, UFFD_REQUEST_UNREGISTER, rest, 0);
	ask_barrier(barrier, UFFD_REQUEST_WAKE, m->range, 0);
	return rest.start - m->range.start;
}

/* Finds the first part of *rest, which lies in m, that has pages in the file. *rest then starts after it. */
static bool next_data(const struct mapping *m, struct range *rest, struct range *data)
{
	int file = own_fd(OWN_PIN_FILE);
	uint64_t origin = m->range.start - m->offset;
	long start = length_of(*rest) ? syscall(SYS_lseek, file, rest->start - origin, SEEK_DATA) : -1;
	if (start < 0 || (uint64_t)start >= rest->end - origin)
		return false;
	uint64_t end = syscall(SYS_lseek, file, start, SEEK_HOLE);
	*data = (struct range){origin + start, origin + lesser(end, rest->end - origin)};
	rest->start = data->end;
	return true;
}

static bool populate(struct range r) { return syscall(SYS_madvise, r.start, length_of(r), ADVICE_POPULATE_WRITE) == 0; }

/*
 * Goes by way of a writable mapping that is anonymous, and then read into, or else private, and then made to copy.
 * MAP_NORESERVE only keeps the kernel from refusing what it has granted before.
 */
static bool move_back(const struct mapping *m, bool anonymous, bool last)
{
	const long writable = PROT_READ | PROT_WRITE;
	long flags = anonymous ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_PRIVATE | MAP_NORESERVE;
	if (own_fd(OWN_PIN_FILE) < 0 || !map_over(m->range, m->protection | writable, flags, anonymous ? 0 : m->offset))
		return false;
	bool whole = true;
	for (struct range rest = m->range, data; next_data(m, &rest, &data);) {
		for (; whole && data.start < data.end; data.start += CHUNK) {
			struct range chunk = {data.start, lesser(data.end, data.start + CHUNK)};
			uint64_t offset = m->offset + (chunk.start - m->range.start);
			whole = anonymous ? copy(SYS_pread64, chunk, offset) : populate(chunk);
			if (whole && last && chunk.end < m->range.end)
				free_file_pages(offset, length_of(chunk));
		}
	}
	if ((m->protection & writable) != writable)
		syscall(SYS_mprotect, m->range.start, length_of(m->range), m->protection);
	return whole;
}

bool move_back_to_anonymous(const struct mapping *m, bool last) { return move_back(m, true, last); }

/* The private mapping shows the same pages at once, and the kernel copies each before a write changes it. */
bool move_back_to_private(const struct mapping *m) { return move_back(m, false, true); }

bool replace_with_anonymous(const struct mapping *m)
{
	return map_over(m->range, m->protection, MAP_PRIVATE | MAP_ANONYMOUS, 0);
}
