/* Compares completions and memory with the model. */
#include "verifier.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>

/* Names a request in messages. */
struct subject {
	const struct plan *plan;
	uint32_t index;
	const char *direction;
};

static const char *describe(const struct subject *s)
{
	static char text[160];
	const struct request *r = &s->plan->requests[s->index];

	snprintf(text, sizeof(text), "round %u, %s request %u (%s, %u bytes in %u pieces, flags %#x)", s->plan->round,
		 s->direction, s->index, op_names[r->op], r->length, r->local.count, r->flags);
	return text;
}

static void expect(const struct subject *s, const char *field, uint64_t got, uint64_t want)
{
	if (got != want)
		fail("%s: %s is %#" PRIx64 ", want %#" PRIx64, describe(s), field, got, want);
}

/* Returns the offset of the first wrong byte in the range, or -1. */
static int64_t difference(const struct arena *a, const struct model *m, uint32_t offset, uint32_t length)
{
	if (!memcmp(a->bytes + offset, m->after + offset, length))
		return -1;
	/* The byte may have arrived since, which is just as wrong. */
	while (--length && a->bytes[offset] == m->after[offset])
		offset++;
	return offset;
}

static void expect_bytes(const struct subject *s, const struct arena *a, const struct model *m, const struct pieces *p)
{
	for (uint32_t i = 0; i < p->count; i++) {
		int64_t at = difference(a, m, p->offset[i], p->length[i]);
		if (at >= 0)
			fail("%s: wrong data at its completion: byte %" PRId64 " of %u in piece %u is %#x, want %#x (was %#x)",
			     describe(s), at - p->offset[i], p->length[i], i, a->bytes[at], m->after[at], m->before[at]);
	}
}

static void expect_completion(const struct subject *s, const struct connection *c, const struct ibv_wc *wc,
	bool receive)
{
	if (wc->status != IBV_WC_SUCCESS)
		fail("%s or one before it failed: %s (status %d, wr_id %#" PRIx64 ")", describe(s),
		     ibv_wc_status_str(wc->status), wc->status, wc->wr_id);
	expect(s, "wr_id", wc->wr_id, work_id(s->plan, s->index, receive));
	expect(s, "qp_num", wc->qp_num, c->self.qpn);
}

void check_sent(const struct connection *c, const struct plan *out, uint32_t index, const struct ibv_wc *wc)
{
	static const enum ibv_wc_opcode opcodes[OP_COUNT] = {
		[OP_SEND] = IBV_WC_SEND, [OP_SEND_IMM] = IBV_WC_SEND, [OP_SEND_INV] = IBV_WC_SEND,
		[OP_WRITE] = IBV_WC_RDMA_WRITE, [OP_WRITE_IMM] = IBV_WC_RDMA_WRITE, [OP_READ] = IBV_WC_RDMA_READ,
		[OP_COMPARE_SWAP] = IBV_WC_COMP_SWAP, [OP_FETCH_ADD] = IBV_WC_FETCH_ADD,
		[OP_ATOMIC_WRITE] = IBV_WC_ATOMIC_WRITE,
	};
	const struct subject s = {out, index, "outbound"};
	const struct request *r = &out->requests[index];

	expect_completion(&s, c, wc, false);
	expect(&s, "opcode", wc->opcode, opcodes[r->op]);
	if (r->op == OP_READ || r->op == OP_COMPARE_SWAP || r->op == OP_FETCH_ADD) {
		expect(&s, "byte_len", wc->byte_len, r->length);
		expect_bytes(&s, &c->local, &out->initiator, &r->local);
	}
}

/* Checks the addresses in a datagram's header, and lets the model adopt the rest of it. */
static void check_header(const struct subject *s, const struct connection *c, struct plan *in, const struct ibv_wc *wc)
{
	const struct pieces *receive = &in->requests[s->index].receive;
	uint8_t header[GRH_BYTES];
	size_t size = IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)&c->self.gid) ? 4 : 16;

	expect(s, "src_qp", wc->src_qp, c->peer.qpn);
	expect(s, "the GRH flag", !!(wc->wc_flags & IBV_WC_GRH), c->has_grh);
	gather(header, c->exposed.bytes, receive, GRH_BYTES);
	scatter(in->target.after, receive, header, GRH_BYTES);
	if (!c->has_grh)
		expect(s, "slid", wc->slid, c->peer.lid);
	else if (memcmp(header + GRH_BYTES - 2 * size, c->peer.gid.raw + 16 - size, size) ||
		 memcmp(header + GRH_BYTES - size, c->self.gid.raw + 16 - size, size))
		fail("%s: wrong addresses in the header", describe(s));
}

void check_received(const struct connection *c, struct plan *in, uint32_t index, const struct ibv_wc *wc)
{
	const struct subject s = {in, index, "inbound"};
	const struct request *r = &in->requests[index];
	bool has_immediate = r->op == OP_SEND_IMM || r->op == OP_WRITE_IMM;
	/* Linux 6.12 passes on its internal flag, which libibverbs defines otherwise. */
	unsigned invalidate_flag = c->opt->kernel_rxe ? IBV_WC_IP_CSUM_OK : IBV_WC_WITH_INV;

	expect_completion(&s, c, wc, true);
	expect(&s, "opcode", wc->opcode, r->op == OP_WRITE_IMM ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
	expect(&s, "byte_len", wc->byte_len, r->length + (c->ah ? GRH_BYTES : 0));
	expect(&s, "the immediate flag", !!(wc->wc_flags & IBV_WC_WITH_IMM), has_immediate);
	expect(&s, "the invalidate flag", !!(wc->wc_flags & invalidate_flag), r->op == OP_SEND_INV);
	if (has_immediate)
		expect(&s, "imm_data", wc->imm_data, r->immediate);
	if (r->op == OP_SEND_INV)
		expect(&s, "invalidated_rkey", wc->invalidated_rkey, c->window->rkey);
	if (c->ah)
		check_header(&s, c, in, wc);
	expect_bytes(&s, &c->exposed, &in->target, &r->receive);
	if (r->op == OP_WRITE_IMM)
		expect_bytes(&s, &c->exposed, &in->target, &(struct pieces){1, {r->remote}, {r->length}});
}

static void check_arena(const char *name, const struct arena *a, const struct plan *p, const struct model *m)
{
	int64_t at = difference(a, m, 0, m->used);

	if (at >= 0)
		fail("round %u: wrong data in the %s arena: byte %" PRId64 " is %#x, want %#x (was %#x)", p->round, name, at,
		     a->bytes[at], m->after[at], m->before[at]);
}

void check_arenas(const struct connection *c, const struct plan *out, const struct plan *in)
{
	check_arena("local", &c->local, out, &out->initiator);
	check_arena("exposed", &c->exposed, in, &in->target);
}
