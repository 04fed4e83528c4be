/*
 * Under --strict, describes the calls that are under way in this thread.
 *
 * It may run inside malloc or a signal handler. So the shim links its own copy
 * of libgcc's unwinder: the shared one allocates, under a lock, once a JIT
 * compiler has registered code with it.
 */
#include "modules.h"

#include <unwind.h>

struct walk {
	char *out;
	size_t length, frames;
	/* The segments of the last frame's module, and of the shim. */
	const void *last, *shim;
	void *stop[5];
};

static _Thread_local struct walk *current_walk;

/*
 * The unwinder's way to a module's tables. The stack of a coroutine may end in
 * any number, at which the unwinder would go on to read code, so the walk stops.
 */
int find_for_unwinder(void *address, struct found_object *found) __asm__("_dl_find_object");
int find_for_unwinder(void *address, struct found_object *found)
{
	struct module m;
	if (!find_module((uintptr_t)address, &m))
		__builtin_longjmp(current_walk->stop, 1);
	*found = (struct found_object){.unwind_table = m.unwind_table};
	return 0;
}

/* glibc before 2.34 has this only in libpthread. The unwinder fills a table of constants, which it may do twice. */
int once_for_unwinder(atomic_int *done, void (*fill)(void)) __asm__("pthread_once");
int once_for_unwinder(atomic_int *done, void (*fill)(void))
{
	if (!*done) {
		fill();
		*done = true;
	}
	return 0;
}

/* Returns false if there is no room. */
static bool add_frame(struct walk *w, const struct module *m, uintptr_t address)
{
	struct frame frame = {.offset = address - m->base};
	const void *id = NULL;
	bool names_module = !m->segments || m->segments != w->last;
	size_t id_length = names_module ? module_build_id(m, &id) : 0;
	size_t used = w->length + sizeof(frame) + id_length;
	if (used + 1 >= MAX_STACK)
		return false;
	if (names_module) {
		frame.build_id_length = id_length;
		frame.module_length = module_path(m, w->out + used, MAX_STACK - used);
		if (!frame.module_length)
			return false;
	}
	memcpy(w->out + w->length, &frame, sizeof(frame));
	if (id_length)
		memcpy(w->out + w->length + sizeof(frame), id, id_length);
	w->length = used + frame.module_length;
	w->last = m->segments;
	return true;
}

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *argument)
{
	struct walk *w = argument;
	int interrupted = 0;
	uintptr_t address = _Unwind_GetIPInfo(context, &interrupted);
	if (!interrupted)
		address--; /* A return address may belong to the next line. */
	struct module m;
	if (!find_module(address, &m))
		return _URC_END_OF_STACK;
	if (m.segments == w->shim)
		return _URC_NO_REASON;
	return add_frame(w, &m, address) && ++w->frames < MAX_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

__attribute__((noinline)) static void unwind(struct walk *w)
{
	if (!__builtin_setjmp(w->stop))
		_Unwind_Backtrace(visit, w);
}

size_t capture_stack(char out[MAX_STACK], bool inside_malloc)
{
	/* A thread that holds the loader's lock may be waiting for malloc's. */
	struct module shim;
	if ((inside_malloc && modules_need_lock()) || !find_module((uintptr_t)capture_stack, &shim))
		return 0;
	struct walk w = {.out = out, .shim = shim.segments}, *interrupted = current_walk;
	current_walk = &w;
	unwind(&w);
	current_walk = interrupted;
	return w.length;
}
