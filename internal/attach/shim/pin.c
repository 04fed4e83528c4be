/* Gets the pin file from the daemon, and carries out the daemon's list of moves. */
#include "pin.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>

/* How many moves back go by between two counts of the mappings that they have left. */
enum { MOVES_PER_COUNT = 1024 };

static bool wanted;
static uintptr_t main_stack;

/* The pin files that this process or its ancestors have had. The current one, if it has any, is the first. */
static struct file {
	uint64_t device, inode;
} files[8];

/* Changed under the lock. */
static struct {
	/* The list of the connection that the pin file came from. */
	struct moves *_Atomic list;
	atomic_int suspensions;
	uint64_t pinned_bytes;
	bool left_private;
	/* How many private mappings of pin files there were, and how many moves ago. */
	unsigned private_mappings, moves_since_count;
	/* Addresses in the stack and the thread-local storage of the thread that sent the last request. */
	uintptr_t senders_stack, senders_storage;
} pin;

static bool is_of(const struct mapping *m, struct file file)
{
	return m->inode && m->inode == file.inode && makedev(m->major, m->minor) == file.device;
}

bool of_current_pin_file(const struct mapping *m) { return pin.list && is_of(m, files[0]); }

bool of_pin_file(const struct mapping *m)
{
	for (size_t i = 0; i < sizeof(files) / sizeof(*files); i++)
		if (is_of(m, files[i]))
			return true;
	return false;
}

bool pinning_wanted(void) { return wanted; }

bool any_pinned(void) { return pin.pinned_bytes; }

bool any_left_private(void) { return pin.left_private; }

/* Programs use up the kernel's mappings if they register and deregister ever new places. */
static bool too_many_private(void)
{
	if (pin.moves_since_count >= MOVES_PER_COUNT) {
		pin.moves_since_count = pin.private_mappings = 0;
		struct walk walk = {.rest = ALL_ADDRESSES};
		for (struct mapping m; next_mapping(&walk, &m);)
			pin.private_mappings += !m.shared && of_pin_file(&m);
	}
	bool too_many = pin.private_mappings >= MAX_PINNED_MAPPINGS;
	pin.moves_since_count += too_many;
	return too_many;
}

static enum obstacle obstacle_to_moving(void)
{
	if (own_fd(OWN_PAGEMAP) < 0)
		adopt_fd(OWN_PAGEMAP, raw_open("/proc/thread-self/pagemap", O_RDONLY));
	bool can_populate = syscall(SYS_madvise, 0L, 0L, ADVICE_POPULATE_WRITE) == 0;
	if (!memory_calls_hooked() || own_fd(OWN_PAGEMAP) < 0 || !can_populate)
		return OBSTACLE_UNSUPPORTED;
	/* A write far into the file would raise SIGXFSZ. */
	if (soft_limit(RLIMIT_FSIZE) != RLIM_INFINITY)
		return OBSTACLE_FILE_LIMIT;
	return too_many_private() ? OBSTACLE_MAPPINGS : OBSTACLE_NONE;
}

/* The moving thread must not write to what it moves, and a stack must not be shared with a forked child. */
static bool holds_thread_state(const struct mapping *m)
{
	const uintptr_t reach = 16 << 10;
	const uintptr_t stacks[] = {main_stack, pin.senders_stack, (uintptr_t)__builtin_frame_address(0)};
	/* Advice may have cut a stack into several mappings. */
	struct range near = {m->range.start - reach, m->range.end + reach};
	for (size_t i = 0; i < sizeof(stacks) / sizeof(*stacks); i++)
		if (contains(m->whole, stacks[i]) || contains(near, stacks[i]))
			return true;
	const uintptr_t storage[] = {pin.senders_storage, (uintptr_t)&errno};
	for (size_t i = 0; i < sizeof(storage) / sizeof(*storage); i++)
		if (contains(m->range, storage[i]))
			return true;
	return false;
}

static bool movable(const struct mapping *m)
{
	bool data = (m->protection & (PROT_READ | PROT_EXEC)) == PROT_READ;
	return data && !m->shared && (!m->inode || of_pin_file(m)) && !holds_thread_state(m);
}

static void carry_in(struct move *move)
{
	struct walk walk = {.rest = {move->addr, move->addr + move->length}};
	move->obstacle = obstacle_to_moving();
	if (move->obstacle)
		return;
	bool only_thread = alone();
	size_t moved = 0;
	for (struct mapping m; next_mapping(&walk, &m) && m.range.start == move->addr + moved && movable(&m);) {
		moved += move_in(&m, move->offset + moved, only_thread);
		if (move->addr + moved < m.range.end) {
			move->obstacle = OBSTACLE_FAILURE;
			break;
		}
	}
	move->moved = moved;
	pin.pinned_bytes += moved;
}

static bool move_back_quietly(const struct mapping *m)
{
	pin.left_private = true;
	pin.moves_since_count++;
	return move_back_to_private(m);
}

/* Moves back the mappings of a move's pages among the addresses with a mark. Takes their bytes off *missing. */
static bool carry_back_marked(const struct move *move, enum mark mark, struct range where, uint64_t *missing)
{
	bool whole = true, unwatched = move->kind == MOVE_BACK && alone();
	for (struct range run; *missing && next_marked(mark, &where, &run);) {
		struct walk walk = {.rest = run};
		for (struct mapping m; next_mapping(&walk, &m);) {
			uint64_t start = m.offset > move->offset ? m.offset : move->offset;
			uint64_t end = lesser(m.offset + length_of(m.range), move->offset + move->length);
			if (!m.shared || !of_current_pin_file(&m) || start >= end)
				continue;
			m.range.start += start - m.offset;
			m.range.end = m.range.start + (end - start);
			m.offset = start;
			bool in_use = !unwatched || contains(m.range, (uintptr_t)__builtin_frame_address(0));
			whole &= in_use ? move_back_quietly(&m) : move_back_to_anonymous(&m, true);
			clear_mark(MARK_DISPLACED, m.range);
			*missing -= lesser(*missing, end - start);
		}
		whole &= !walk.failed;
	}
	return whole;
}

static void carry_back(const struct move *move)
{
	uint64_t missing = move->length;
	if (!carry_back_marked(move, MARK_MOVED, (struct range){move->addr, move->addr + move->length}, &missing) ||
	    !carry_back_marked(move, MARK_DISPLACED, ALL_ADDRESSES, &missing))
		return;
	free_file_pages(move->offset, move->length);
	pin.pinned_bytes -= move->length;
}

bool moves_waiting(void)
{
	struct moves *list = pin.list;
	return list && list->count && !pin.suspensions && list == listed_moves();
}

void carry_out_moves(void)
{
	struct moves *list = pin.list;
	if (moves_waiting() && !list->done) {
		for (size_t i = 0; i < lesser(list->count, MAX_MOVES); i++)
			if (list->moves[i].kind == MOVE_IN)
				carry_in(&list->moves[i]);
			else
				carry_back(&list->moves[i]);
		list->done = true;
	}
	pin.senders_stack = (uintptr_t)__builtin_frame_address(0);
	pin.senders_storage = (uintptr_t)&errno;
}

void suspend_moves(void) { pin.suspensions++; }

void resume_moves(void)
{
	pin.suspensions--;
	finish_moves();
}

static void drop_file(void)
{
	release_fd(OWN_PIN_FILE);
	pin.list = NULL;
	pin.pinned_bytes = 0;
}

void leave_pin_file(void)
{
	drop_file();
	pin.suspensions = 0;
}

/* What a daemon that has gone had pinned becomes the process's own again. */
static void adopt_file(int fd, struct moves *list)
{
	struct walk walk = {.rest = ALL_ADDRESSES};
	for (struct mapping m; pin.pinned_bytes && next_mapping(&walk, &m);)
		if (m.shared && of_current_pin_file(&m))
			move_back_quietly(&m);
	drop_file();
	struct stat st;
	if (adopt_fd(OWN_PIN_FILE, fd) != 0 || raw_fstat(own_fd(OWN_PIN_FILE), &st) != 0)
		return;
	struct file next = {st.st_dev, st.st_ino};
	for (volatile struct file *f = files; f < files + sizeof(files) / sizeof(*files); f++) {
		struct file older = *f;
		*f = next;
		next = older;
	}
	pin.list = list;
}

void start_pinning(void)
{
	struct moves *list = listed_moves();
	if (!wanted || !list || list == pin.list)
		return;
	struct answer a;
	int error = call_daemon(&(struct message){.request.op = OP_PIN}, &a);
	static atomic_bool explained;
	if (error == EOPNOTSUPP && !atomic_exchange(&explained, true))
		complain("the daemon is too old for --pin, so memory is followed by address", NULL);
	if (error || a.fd_count != 1)
		return;
	lock_connection();
	if (list == pin.list) /* by another thread */
		raw_close(a.fds[0]);
	else
		adopt_file(a.fds[0], list);
	unlock_connection();
}

/* The hooks must see all advice about forks, and are safest made while there is one thread. */
__attribute__((constructor)) static void prepare_pinning(void)
{
	const char *setting = getenv(ENV_PIN);
	wanted = setting && *setting && attached();
	if (!wanted)
		return;
	main_stack = (uintptr_t)__builtin_frame_address(0);
	hook_memory_calls();
	watch_pinned_forks();
}
