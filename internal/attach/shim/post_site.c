/*
 * Under --strict, tells the daemon which call is about to post sends. It cannot
 * wait until after the post: the daemon may find a request in the ring at any time.
 */
#include "shim.h"

#include "verbs_abi.h"

/* For each QP's handle, a hash of its number and of the stack that the daemon knows. */
static _Atomic uint64_t announced[MAX_QPS / 2];

static uint64_t hash(uint64_t seed, const char *bytes, size_t length)
{
	const uint64_t fnv_prime = 0x100000001b3;
	for (size_t i = 0; i < length; i++)
		seed = (seed ^ (unsigned char)bytes[i]) * fnv_prime;
	return seed;
}

void announce_call(const struct verbs_qp *qp)
{
	if (qp->handle >= sizeof(announced) / sizeof(*announced))
		return;
	int saved = errno;
	char stack[MAX_STACK];
	struct message m = {.request = {.op = OP_POSTING, .arg = qp->handle}, .stack = stack};
	m.stack_length = capture_stack(stack, false);
	uint64_t sum = hash(qp->number, stack, m.stack_length);
	struct answer a;
	if (atomic_exchange(&announced[qp->handle], sum) != sum && connected())
		call_daemon(&m, &a);
	errno = saved;
}
