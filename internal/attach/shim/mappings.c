/* Walks the process's mappings: by queries from Linux 6.11 on, and before that through the text of its maps file. */
#include "pin.h"

/* struct procmap_query. */
struct query {
	uint64_t size, flags, addr, start, end, mapping_flags, page_size, offset, inode;
	uint32_t major, minor;
	uint64_t unused[3];
};

enum { QUERY_COVERING_OR_NEXT = 0x10, QUERY_SHARED = 8 };
#define PROCMAP_QUERY_REQUEST 0xc0686611L

/* The flags of a query's answer have the values of PROT_READ and its like. Returns 0 or an errno. */
static int query(int maps, uintptr_t addr, struct mapping *m)
{
	struct query q = {.size = sizeof(q), .flags = QUERY_COVERING_OR_NEXT, .addr = addr};
	if (syscall(SYS_ioctl, maps, PROCMAP_QUERY_REQUEST, &q) != 0)
		return errno;
	*m = (struct mapping){
		.range = {q.start, q.end}, .protection = q.mapping_flags & (PROT_READ | PROT_WRITE | PROT_EXEC),
		.shared = q.mapping_flags & QUERY_SHARED, .inode = q.inode, .major = q.major, .minor = q.minor,
		.offset = q.offset,
	};
	return 0;
}

/* Returns 0 at the end. */
static char next_character(int maps, struct walk *walk)
{
	static char text[4096];
	if (walk->used == walk->filled) {
		long length = syscall(SYS_pread64, maps, text, sizeof(text), walk->position);
		walk->failed = length < 0;
		if (length <= 0)
			return 0;
		walk->position += length;
		walk->used = 0;
		walk->filled = length;
	}
	return text[walk->used++];
}

/* Also takes the character after the number. */
static uint64_t read_number(int maps, struct walk *walk, unsigned base)
{
	for (uint64_t number = 0;;) {
		char c = next_character(maps, walk);
		unsigned digit = c >= 'a' ? c - 'a' + 10 : c >= '0' && c <= '9' ? c - '0' : 16;
		if (digit >= base)
			return number;
		number = number * base + digit;
	}
}

/* A line is "START-END rwxp OFFSET MAJOR:MINOR INODE NAME". */
static bool read_line(int maps, struct walk *walk, struct mapping *m)
{
	m->range.start = read_number(maps, walk, 16);
	m->range.end = read_number(maps, walk, 16);
	m->protection = 0;
	for (int right = PROT_READ; right <= PROT_EXEC; right <<= 1)
		if (next_character(maps, walk) != '-')
			m->protection |= right;
	m->shared = next_character(maps, walk) == 's';
	next_character(maps, walk);
	m->offset = read_number(maps, walk, 16);
	m->major = read_number(maps, walk, 16);
	m->minor = read_number(maps, walk, 16);
	m->inode = read_number(maps, walk, 10);
	char c;
	do
		c = next_character(maps, walk);
	while (c && c != '\n');
	return c;
}

int reopen_maps(void)
{
	int maps = open_maps();
	if (maps >= 0) {
		release_fd(OWN_MAPS);
		adopt_fd(OWN_MAPS, maps);
	}
	return own_fd(OWN_MAPS);
}

static bool find_mapping(struct walk *walk, struct mapping *m)
{
	int maps = own_fd(OWN_MAPS);
	if (maps < 0)
		maps = reopen_maps();
	if (!walk->position) {
		int error = query(maps, walk->rest.start, m);
		if (!error || error == ENOENT)
			return !error;
		/* The file may be that of a thread that has ended. */
		if (syscall(SYS_pread64, maps, &(char){0}, 1L, 0L) != 1)
			maps = reopen_maps();
	}
	while (read_line(maps, walk, m))
		if (m->range.end > walk->rest.start)
			return true;
	return false;
}

bool next_mapping(struct walk *walk, struct mapping *m)
{
	if (walk->rest.start >= walk->rest.end || !find_mapping(walk, m) || m->range.start >= walk->rest.end)
		return false;
	m->whole = m->range;
	if (m->range.start < walk->rest.start) {
		m->offset += walk->rest.start - m->range.start;
		m->range.start = walk->rest.start;
	}
	walk->rest.start = m->range.end = lesser(m->range.end, walk->rest.end);
	return true;
}
