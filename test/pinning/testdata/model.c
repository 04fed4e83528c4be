/* A seeded sequence of all that a program can do to registered pages, checked against a model of Linux. */
#include "probe.h"

enum { PLACES = 24, REGIONS = 6, LONGEST = 8, STEPS = 600 };

/* Every byte of a page has one value. */
static char values[PLACES + STEPS * LONGEST];
static int pages_made;
/* Which page each address has. */
static int pages[PLACES];
static char *arena;

static struct region {
	struct ibv_mr *mr;
	int pages[LONGEST], count;
} regions[REGIONS];

static char *address(int place) { return arena + place * PAGE; }

static void renew(int first, int count)
{
	while (count--)
		pages[first++] = pages_made++;
}

static void check_addresses(void)
{
	for (int place = 0; place < PLACES; place++)
		CHECK(holds(address(place), PAGE, values[pages[place]]));
}

static void replace_region(struct region *r, int first, int count)
{
	struct ibv_mr *old = r->mr;
	r->mr = random() % 3 ? must_register(address(first), count * PAGE) : NULL;
	r->count = count;
	memcpy(r->pages, &pages[first], count * sizeof(*pages));
	CHECK(!old || ibv_dereg_mr(old) == 0);
}

static void use_region(struct region *r, char value)
{
	int i = random() % r->count;
	CHECK(device_finds(r->mr, i * PAGE, PAGE, values[r->pages[i]]));
	device_fill(r->mr, i * PAGE, PAGE, values[r->pages[i]] = value);
}

/* One page, since Linux moves only what lies in one mapping. */
static void move_page(int from, int to)
{
	CHECK(mremap(address(from), PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, address(to)) == address(to));
	map_pages(address(from), 1, 0);
	pages[to] = pages[from];
	renew(from, 1);
}

static void take_step(void)
{
	int count = 1 + random() % LONGEST, first = random() % (PLACES - count + 1), other = random() % PLACES;
	struct region *r = &regions[random() % REGIONS];
	char value = random();
	switch (random() % 16) {
	case 0:
		CHECK(madvise(address(first), count * PAGE, MADV_DONTNEED) == 0);
		renew(first, count);
		break;
	case 1:
		CHECK(random() % 2 || munmap(address(first), count * PAGE) == 0);
		map_pages(address(first), count, 0);
		renew(first, count);
		break;
	case 2:
		if (first != other)
			move_page(first, other);
		break;
	case 3:
		if (count == 1)
			IN_CHILD(check_addresses(); memset(arena, value, PLACES * PAGE));
		break;
	case 4 ... 8:
		replace_region(r, first, count);
		break;
	case 9 ... 12:
		if (r->mr)
			use_region(r, value);
		break;
	default:
		for (int place = first; place < first + count; place++)
			memset(address(place), values[pages[place]] = value, PAGE);
	}
}

PROBE(random_steps)
{
	arena = map_pages(NULL, PLACES, 0);
	renew(0, PLACES);
	srandom(1);
	for (int step = 0; step < STEPS; step++) {
		take_step();
		/* Not always, since a look makes pages that were untouched. */
		if (step % 8 == 7)
			check_addresses();
	}
}
