/*
 * mremap for a range that moves have cut into several mappings, which the kernel would refuse.
 * Pinned pages go along as they are, so a region sees them at their new address, as on a NIC.
 * These functions return what the kernel's would: a negative errno on failure.
 */
#include "pin.h"

static long kernel_remap(struct range old, size_t length, long flags, uintptr_t place)
{
	return kernel_call(SYS_mremap, old.start, length_of(old), length, flags, place, 0);
}

static long map_zeros(uintptr_t start, size_t length, long protection, long flags)
{
	return kernel_call(SYS_mmap, start, length, protection, flags | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void unmap(struct range r)
{
	forget_range(r);
	kernel_call(SYS_munmap, r.start, length_of(r), 0, 0, 0, 0);
}

/* Returns false if the range has a gap. */
static bool find_last(struct range r, struct mapping *last)
{
	struct walk walk = {.rest = r};
	for (uintptr_t at = r.start; at < r.end; at = last->range.end)
		if (!next_mapping(&walk, last) || last->range.start != at)
			return false;
	return true;
}

/* Gives pages that are added to a mapping the marks of its last page, and so the advice that they stand for. */
static void extend_marks(const struct mapping *last, struct range added)
{
	const enum mark inherited[] = {MARK_MOVED, MARK_DONTFORK, MARK_WIPEONFORK};
	for (size_t i = 0; i < sizeof(inherited) / sizeof(*inherited); i++)
		if (any_marked(inherited[i], (struct range){added.start - getpagesize(), added.start}))
			set_mark(inherited[i], added);
	if (of_pin_file(last))
		replace_with_anonymous(&(struct mapping){.range = added, .protection = last->protection});
}

/* A mapping of the pin file must not grow: what follows in the file may be another address's. */
static bool grow_in_place(const struct mapping *last, size_t more)
{
	enum { FIXED_NOREPLACE = 0x100000 };
	long result = of_pin_file(last) ? map_zeros(last->range.end, more, last->protection, FIXED_NOREPLACE) :
					  kernel_remap(last->range, length_of(last->range) + more, 0, 0);
	if (result >= 0)
		extend_marks(last, (struct range){last->range.end, last->range.end + more});
	return result >= 0;
}

/* Follows the move of a mapping, which may have grown by more bytes. */
static void note_move(const struct mapping *m, uintptr_t to, size_t more, long flags)
{
	struct range target = {to, to + length_of(m->range)};
	uintptr_t distance = to - m->range.start;
	for (enum mark mark = 0; mark < MARKS; mark++) {
		for (struct range rest = m->range, run; next_marked(mark, &rest, &run);)
			set_mark(mark, (struct range){run.start + distance, run.end + distance});
		if (!(flags & REMAP_DONTUNMAP))
			clear_mark(mark, m->range);
	}
	if (of_pin_file(m) && m->shared)
		set_mark(MARK_DISPLACED, target);
	if (of_pin_file(m) && flags & REMAP_DONTUNMAP)
		replace_with_anonymous(m);
	if (more)
		extend_marks(m, (struct range){target.end, target.end + more});
}

static long move_mapping(const struct mapping *m, size_t more, long flags, uintptr_t place)
{
	long to = kernel_remap(m->range, length_of(m->range) + (of_pin_file(m) ? 0 : more), flags, place);
	if (to >= 0)
		note_move(m, to, more, flags);
	return to;
}

static long move_all(struct range old, size_t length, const struct mapping *last, long flags, uintptr_t place)
{
	if (flags & MREMAP_FIXED)
		forget_range((struct range){place, place + length});
	size_t more = length - length_of(old);
	if (last->range.start == old.start && !of_pin_file(last))
		return move_mapping(last, more, flags, place);
	long start = map_zeros(place, length, PROT_NONE, flags & MREMAP_FIXED ? MAP_FIXED : 0);
	if (start < 0)
		return start;
	/* All that the kernel may refuse for its size comes first, while nothing has moved. */
	long error = more ? map_zeros(start + length_of(old), more, last->protection, MAP_FIXED) : 0;
	if (error < 0) {
		unmap((struct range){start, start + length});
		return error;
	}
	struct walk walk = {.rest = old};
	for (struct mapping m; next_mapping(&walk, &m);) {
		long to = move_mapping(&m, m.range.end == old.end ? more : 0, flags | MREMAP_FIXED,
				       start + (m.range.start - old.start));
		if (to < 0)
			return to;
	}
	return start;
}

static bool acceptable(struct range old, size_t length, long flags, uintptr_t place)
{
	bool must_move = flags & (MREMAP_FIXED | REMAP_DONTUNMAP);
	bool bad_place = place % getpagesize() || place + length > ALL_ADDRESSES.end ||
			 (place < old.end && old.start < place + length);
	return length && length <= ALL_ADDRESSES.end && !(flags & ~(MREMAP_MAYMOVE | MREMAP_FIXED | REMAP_DONTUNMAP)) &&
	       (!must_move || flags & MREMAP_MAYMOVE) && !(flags & MREMAP_FIXED && bad_place) &&
	       !(flags & REMAP_DONTUNMAP && length != length_of(old));
}

long remap_marked(struct range old, size_t length, long flags, uintptr_t place)
{
	if (!acceptable(old, length, flags, place))
		return kernel_remap(old, length, flags, place);
	if (length < length_of(old)) {
		unmap((struct range){old.start + length, old.end});
		old.end = old.start + length;
	}
	bool must_move = flags & (MREMAP_FIXED | REMAP_DONTUNMAP);
	if (!must_move && length == length_of(old))
		return old.start;
	struct mapping last;
	if (!find_last(old, &last))
		return -EFAULT;
	if (!must_move && grow_in_place(&last, length - length_of(old)))
		return old.start;
	return flags & MREMAP_MAYMOVE ? move_all(old, length, &last, flags, must_move ? place : 0) : -ENOMEM;
}
