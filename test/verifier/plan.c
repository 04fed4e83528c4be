/* Derives a round's requests from the seed, and models what they do to memory. */
#include "verifier.h"

#include <stdlib.h>
#include <string.h>

enum {
	MAX_GAP = 32,	  /* guard bytes before each buffer */
	MAX_SLACK = 16,	  /* by which a receive exceeds its message */
	TAIL_GUARD = 256, /* guard bytes after the last buffer */
	/* What a request may need besides its payload. */
	OVERHEAD = MAX_PIECES * MAX_GAP + MAX_SLACK + GRH_BYTES + TAIL_GUARD + 16,
	/* UC and UD lose what overflows a socket buffer on the way, so they send less. */
	UNRELIABLE_MESSAGE = 16384,
	UNRELIABLE_ROUND = 16,
};

struct planner {
	struct plan *plan;
	const struct endpoint *initiator, *target;
	const struct workload *work;
	uint64_t random;
	uint32_t ops, mtu, max_size;
};

/* SplitMix64. */
static uint64_t next(struct planner *g)
{
	uint64_t z = g->random += 0x9e3779b97f4a7c15;

	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
	z = (z ^ z >> 27) * 0x94d049bb133111eb;
	return z ^ z >> 31;
}

static uint32_t below(struct planner *g, uint32_t n)
{
	return next(g) % n;
}

static bool one_in(struct planner *g, uint32_t n)
{
	return below(g, n) == 0;
}

/* Favours the sizes at which mistakes hide: none, few, and around multiples of the MTU. */
static uint32_t choose_length(struct planner *g)
{
	uint32_t n;

	switch (below(g, 8)) {
	case 0: n = below(g, 4); break;
	case 1:
	case 2: n = below(g, g->initiator->inline_bytes + 2); break;
	case 3:
	case 4: n = g->mtu * (1 + below(g, 3)), n += below(g, 3) - 1; break;
	case 5:
	case 6: n = below(g, 3 * g->mtu); break;
	default: n = below(g, g->max_size + 1);
	}
	return n % (g->max_size + 1);
}

static uint32_t place(struct planner *g, struct model *m, uint32_t length, uint32_t alignment)
{
	uint32_t offset = (m->used + 1 + below(g, MAX_GAP) + alignment - 1) / alignment * alignment;

	m->used = offset + length;
	return offset;
}

/* Cuts length bytes into non-empty pieces that lie apart and out of order. */
static struct pieces cut(struct planner *g, struct model *m, uint32_t length, uint32_t most)
{
	uint32_t wanted = 1 + below(g, most);
	struct pieces p = {.count = MIN(wanted, length)};

	for (uint32_t i = p.count; i-- > 0;) {
		p.length[i] = i ? 1 + below(g, length - i) : length;
		p.offset[i] = place(g, m, p.length[i], 1);
		length -= p.length[i];
	}
	return p;
}

static enum op choose_op(struct planner *g)
{
	for (;;) {
		enum op op = below(g, OP_COUNT);
		if (g->ops & ~WINDOW_OPS & BIT(op))
			return op;
	}
}

static bool is_atomic(enum op op)
{
	return op == OP_COMPARE_SWAP || op == OP_FETCH_ADD;
}

static bool is_send(enum op op)
{
	return op == OP_SEND || op == OP_SEND_IMM || op == OP_SEND_INV;
}

/* Lets a request reuse its predecessor's remote range where the verbs define the order. */
static bool follow(struct planner *g, struct request *r, const struct request *previous)
{
	bool read_back = r->op == OP_READ && previous->op == OP_WRITE;
	bool overwrite = r->op == OP_WRITE && previous->op == OP_READ && previous->fresh;
	bool same_word = is_atomic(r->op) && is_atomic(previous->op);

	if (!(read_back || overwrite || same_word) || one_in(g, 4))
		return false;
	r->remote = previous->remote;
	r->length = previous->length;
	if (overwrite)
		r->flags |= IBV_SEND_FENCE;
	return true;
}

static void add_request(struct planner *g, enum op op)
{
	struct plan *p = g->plan;
	struct request *r = &p->requests[p->count];
	bool word = is_atomic(op) || op == OP_ATOMIC_WRITE;

	*r = (struct request){.op = op, .length = word ? 8 : choose_length(g)};
	r->immediate = next(g);
	r->operand = next(g);
	r->swap = next(g);
	r->ends_chain = one_in(g, 4);
	r->fresh = !(p->count++ && follow(g, r, r - 1));
	if (r->fresh && !is_send(op))
		r->remote = place(g, &p->target, r->length, word ? 8 : 1);

	if (word || (op == OP_READ && r->length == 0))
		r->local = (struct pieces){1, {place(g, &p->initiator, r->length, 8)}, {r->length}};
	else
		r->local = cut(g, &p->initiator, r->length,
			op == OP_READ ? g->initiator->read_pieces : g->initiator->send_pieces);
	if (!word && op != OP_READ && r->length && r->length <= g->initiator->inline_bytes && one_in(g, 2))
		r->flags |= IBV_SEND_INLINE;

	if (is_send(op) || op == OP_WRITE_IMM) {
		uint32_t needed = (is_send(op) ? r->length : 0) + (g->work->qp_type == IBV_QPT_UD ? GRH_BYTES : 0);
		needed += one_in(g, 2) && needed ? 0 : 1 + below(g, MAX_SLACK);
		r->receive = cut(g, &p->target, needed, g->target->recv_pieces);
	}
}

/* Sends the first fit write through the window, and says how the round ends. */
static enum op use_window(struct planner *g)
{
	struct plan *p = g->plan;

	if ((g->ops & WINDOW_OPS) != WINDOW_OPS)
		return OP_SEND;
	for (struct request *r = p->requests; r < p->requests + p->count; r++) {
		if (r->op == OP_WRITE && r->length) {
			r->through_window = true;
			p->windowed = r;
			p->initiator_invalidates = one_in(g, 2);
			break;
		}
	}
	return p->initiator_invalidates ? OP_SEND_INV : OP_SEND;
}

/* A full queue must hold a signalled request, and the round must end with one. */
static void choose_signalled(struct planner *g)
{
	uint32_t run = 0;

	for (uint32_t i = 0; i < g->plan->count; i++) {
		if (++run == g->work->depth || i + 1 == g->plan->count || one_in(g, 2)) {
			g->plan->requests[i].flags |= IBV_SEND_SIGNALED;
			run = 0;
		}
	}
}

void gather(uint8_t *to, const uint8_t *arena, const struct pieces *from, uint32_t length)
{
	for (uint32_t i = 0, n; length; i++, to += n, length -= n)
		memcpy(to, arena + from->offset[i], n = MIN(length, from->length[i]));
}

void scatter(uint8_t *arena, const struct pieces *to, const uint8_t *from, uint32_t length)
{
	for (uint32_t i = 0, n; length; i++, from += n, length -= n)
		memcpy(arena + to->offset[i], from, n = MIN(length, to->length[i]));
}

static void fill(struct planner *g, struct model *m)
{
	m->used = (m->used + TAIL_GUARD) / 8 * 8;
	for (uint32_t i = 0; i < m->used; i += 8) {
		uint64_t word = next(g);
		memcpy(m->before + i, &word, 8);
	}
	memcpy(m->after, m->before, m->used);
}

static void apply_atomic(struct planner *g, struct request *r)
{
	uint8_t *remote = g->plan->target.after + r->remote;
	uint64_t word;

	memcpy(&word, remote, 8);
	scatter(g->plan->initiator.after, &r->local, remote, 8);
	if (r->op == OP_FETCH_ADD) {
		word += r->operand;
	} else if (one_in(g, 3)) {
		r->operand = word ^ 1ull << below(g, 64);
	} else {
		r->operand = word;
		word = r->swap;
	}
	memcpy(remote, &word, 8);
}

static void apply(struct planner *g, struct request *r)
{
	uint8_t *initiator = g->plan->initiator.after, *target = g->plan->target.after;

	if (is_atomic(r->op)) {
		apply_atomic(g, r);
	} else if (r->op == OP_READ) {
		scatter(initiator, &r->local, target + r->remote, r->length);
	} else if (is_send(r->op)) {
		uint32_t header = g->work->qp_type == IBV_QPT_UD ? GRH_BYTES : 0;
		uint8_t *message = calloc(1, header + r->length + 1);
		if (!message)
			fail("out of memory");
		gather(message + header, initiator, &r->local, r->length);
		scatter(target, &r->receive, message, header + r->length);
		free(message);
	} else {
		gather(target + r->remote, initiator, &r->local, r->length);
	}
	/* The initiator wipes inline data as soon as it is posted. */
	for (uint32_t i = 0; r->flags & IBV_SEND_INLINE && i < r->local.count; i++)
		memset(initiator + r->local.offset[i], 0, r->local.length[i]);
}

void plan_round(struct plan *p, const struct connection *c, uint32_t round, bool outbound)
{
	const struct workload *w = &c->opt->work;
	struct planner g = {
		.plan = p, .work = w, .random = w->seed,
		.initiator = outbound ? &c->self : &c->peer, .target = outbound ? &c->peer : &c->self,
		.ops = c->self.ops & c->peer.ops, .mtu = MIN(c->self.mtu, c->peer.mtu), .max_size = w->max_size,
	};
	uint32_t most = MAX_ROUND, room = c->arena_size;

	g.random = next(&g) + 2 * (uint64_t)round + (outbound == c->opt->listen);
	g.random = next(&g);
	if (w->qp_type != IBV_QPT_RC) {
		g.max_size = MIN(g.max_size, w->qp_type == IBV_QPT_UD ? g.mtu : UNRELIABLE_MESSAGE);
		most = MIN(UNRELIABLE_ROUND, w->depth); /* All their receives are posted beforehand. */
		room = MIN(room, 3 * UNRELIABLE_MESSAGE);
	}
	p->round = round;
	p->count = p->initiator.used = p->target.used = 0;
	p->windowed = NULL;
	p->initiator_invalidates = false;

	room -= 2 * (g.max_size + OVERHEAD);
	for (uint32_t n = below(&g, most); n > 0 && p->initiator.used < room && p->target.used < room; n--)
		add_request(&g, choose_op(&g));
	/* The arrival of a last send tells the target that all writes have landed. */
	add_request(&g, use_window(&g));
	choose_signalled(&g);

	fill(&g, &p->initiator);
	fill(&g, &p->target);
	for (uint32_t i = 0; i < p->count; i++)
		apply(&g, &p->requests[i]);
}

void plan_init(struct plan *p, uint32_t arena_size)
{
	p->initiator = (struct model){.before = allocate(arena_size), .after = allocate(arena_size)};
	p->target = (struct model){.before = allocate(arena_size), .after = allocate(arena_size)};
}

void plan_free(struct plan *p)
{
	free(p->initiator.before);
	free(p->initiator.after);
	free(p->target.before);
	free(p->target.after);
}
