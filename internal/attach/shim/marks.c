/* Bitmaps with a bit for each 4 KiB of the address space. They are mapped when a bit in them is first set. */
#include "pin.h"

enum { UNIT_SHIFT = 12, WORD_SHIFT = UNIT_SHIFT + 6, LEAF_SHIFT = 30, LEAVES = 1 << (48 - LEAF_SHIFT) };

struct leaf {
	_Atomic uint64_t words[MARKS][1 << (LEAF_SHIFT - WORD_SHIFT)];
};

/* An array of LEAVES pointers to leaves. */
static void *_Atomic leaves;
/* For each mark, the addresses outside which it has never been set. */
static struct {
	_Atomic uintptr_t inverted_start, end;
} bounds[MARKS];

static void *get_or_map(void *_Atomic *slot, size_t size, bool create)
{
	void *present = *slot;
	if (present || !create)
		return present;
	long made = kernel_call(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (made < 0)
		return NULL;
	if (atomic_compare_exchange_strong(slot, &present, (void *)made))
		return (void *)made;
	kernel_call(SYS_munmap, made, size, 0, 0, 0, 0);
	return present;
}

/* Returns NULL for a word that is not mapped, and so 0. */
static _Atomic uint64_t *word_at(enum mark mark, uintptr_t addr, bool create)
{
	void *_Atomic *all = get_or_map(&leaves, LEAVES * sizeof(void *), create);
	struct leaf *leaf = all ? get_or_map(&all[addr >> LEAF_SHIFT], sizeof(struct leaf), create) : NULL;
	return leaf ? &leaf->words[mark][(addr & ((1 << LEAF_SHIFT) - 1)) >> WORD_SHIFT] : NULL;
}

static uintptr_t next_multiple(uintptr_t addr, int shift) { return ((addr >> shift) + 1) << shift; }

/* The bits of addr's word that stand for the addresses from addr up to end. */
static uint64_t bits_from(uintptr_t addr, uintptr_t end)
{
	uint64_t bits = UINT64_MAX << (addr >> UNIT_SHIFT) % 64;
	return end < next_multiple(addr, WORD_SHIFT) ? bits & ~(UINT64_MAX << (end >> UNIT_SHIFT) % 64) : bits;
}

static void raise_to(_Atomic uintptr_t *bound, uintptr_t value)
{
	for (uintptr_t seen = *bound; seen < value && !atomic_compare_exchange_weak(bound, &seen, value);)
		continue;
}

static struct range within_bounds(enum mark mark, struct range r)
{
	uintptr_t first = ~bounds[mark].inverted_start;
	return (struct range){r.start > first ? r.start : first, lesser(r.end, bounds[mark].end)};
}

bool set_mark(enum mark mark, struct range r)
{
	if (r.end > ALL_ADDRESSES.end)
		return false;
	raise_to(&bounds[mark].inverted_start, ~r.start);
	raise_to(&bounds[mark].end, r.end);
	for (uintptr_t at = r.start; at < r.end; at = next_multiple(at, WORD_SHIFT)) {
		_Atomic uint64_t *word = word_at(mark, at, true);
		if (!word)
			return false;
		*word |= bits_from(at, r.end);
	}
	return true;
}

void clear_mark(enum mark mark, struct range r)
{
	for (struct range run; next_marked(mark, &r, &run);)
		for (uintptr_t at = run.start; at < run.end; at = next_multiple(at, WORD_SHIFT))
			*word_at(mark, at, false) &= ~bits_from(at, run.end);
}

/* Returns the first address in a range whose bit has the given value, or the range's end. */
static uintptr_t find(enum mark mark, struct range r, bool value)
{
	for (uintptr_t at = r.start; at < r.end;) {
		_Atomic uint64_t *word = word_at(mark, at, false);
		uint64_t bits = word ? *word : 0;
		bits = (value ? bits : ~bits) & bits_from(at, r.end);
		if (bits)
			return (at >> WORD_SHIFT << WORD_SHIFT) + ((uintptr_t)__builtin_ctzll(bits) << UNIT_SHIFT);
		at = next_multiple(at, word ? WORD_SHIFT : LEAF_SHIFT);
	}
	return r.end;
}

bool next_marked(enum mark mark, struct range *rest, struct range *run)
{
	struct range r = within_bounds(mark, *rest);
	r.start = find(mark, r, true);
	if (r.start >= r.end)
		return false;
	*run = (struct range){r.start, find(mark, r, false)};
	rest->start = run->end;
	return true;
}
