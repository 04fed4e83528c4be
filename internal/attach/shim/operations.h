/* What the wrappers of a provider's operations share. verbs.c puts them in place. */
#pragma once

#include "shim.h"

#include "verbs_abi.h"

/* The bell names a CQ by its handle plus BELL_FIRST_CQ. */
enum { BELL_FIRST_CQ = MAX_QPS / 2, MAX_CQS = MAX_QPS - BELL_FIRST_CQ };

void wrap_posting(struct verbs_public_context *context, bool rxe);
/* For the ibv_wr calls. */
void wrap_batches(struct verbs_qp_ex *qp, bool rxe);
void wrap_polling(struct verbs_public_context *context);
void wrap_arming(struct verbs_public_context *context, bool rxe);

/* Waits until the daemon has seen a post or an arm. refused may be NULL. */
void report_post(uint32_t queue, const struct refused_post *refused);

/* Set while the daemon holds a refusal for a full queue, which it reports unless the program recovers. */
extern atomic_bool met_full_queue __attribute__((visibility("hidden")));

static inline void note_progress(void)
{
	if (met_full_queue && atomic_exchange(&met_full_queue, false))
		report_post(0, &(struct refused_post){.call = POST_RECOVERED});
}

/*
 * Defines wrap_NAME, which returns a function that calls wrapped_NAME with the
 * given one. Each provider's function gets a slot with an entry point of its
 * own, so a call needs no look-up. When slots run out, it stays unwrapped.
 * Wrapping an entry point changes nothing.
 */
#define EACH_SLOT(X, ...) X(0, __VA_ARGS__) X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__) \
			  X(4, __VA_ARGS__) X(5, __VA_ARGS__) X(6, __VA_ARGS__) X(7, __VA_ARGS__)
#define ENTRY_POINT(slot, name, result, parameters, ...) \
	static result name##_##slot parameters { return wrapped_##name(real_##name[slot], __VA_ARGS__); }
#define ENTRY_NAME(slot, name) name##_##slot,
#define WRAPPER(name, type, result, parameters, ...)                                               \
	static type *_Atomic real_##name[8];                                                       \
	EACH_SLOT(ENTRY_POINT, name, result, parameters, __VA_ARGS__)                              \
	static type *wrap_##name(type *real)                                                       \
	{                                                                                          \
		static type *const entries[] = {EACH_SLOT(ENTRY_NAME, name)};                      \
		for (size_t slot = 0; real && slot < sizeof(entries) / sizeof(*entries); slot++) { \
			type *held = NULL;                                                         \
			if (real == entries[slot] ||                                               \
			    atomic_compare_exchange_strong(&real_##name[slot], &held, real) || held == real) \
				return entries[slot];                                              \
		}                                                                                  \
		return real;                                                                       \
	}
