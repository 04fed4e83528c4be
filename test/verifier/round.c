/* Posts a round's requests and collects their completions. */
#include "verifier.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

struct round {
	struct connection *c;
	struct plan *out, *in;
	uint32_t peer_window_key;
	/* Indices into the plans' requests. */
	uint32_t next_send, next_completion, next_receive, next_arrival;
	uint32_t receives_posted;
};

/* Upper bits set, so that a device that truncates wr_id is caught. */
uint64_t work_id(const struct plan *p, uint32_t index, bool receive)
{
	return 0xa5ull << 56 | (uint64_t)p->round << 16 | index << 1 | receive;
}

/* Sleeps or yields once. Returns false if the peer has closed its socket. */
static bool pause_for_completion(struct connection *c)
{
	struct pollfd fds[2] = {{c->socket, POLLRDHUP, 0}, {c->channel ? c->channel->fd : -1, POLLIN, 0}};
	struct ibv_cq *cq;
	void *unused;

	if (!c->channel) {
		sched_yield();
	} else if (!c->armed) {
		if (ibv_req_notify_cq(c->cq, 0))
			fail("ibv_req_notify_cq failed");
		return c->armed = true; /* Poll once more before sleeping. */
	}
	/* A lost event must fail the run, so the sleep lasts the whole time-out. */
	if (poll(fds, 2, c->channel ? (int)c->opt->timeout * 1000 : 0) == 0 && c->channel)
		fail("no completion event for %u seconds", c->opt->timeout);
	if (fds[1].revents) {
		if (ibv_get_cq_event(c->channel, &cq, &unused))
			fail("ibv_get_cq_event failed");
		ibv_ack_cq_events(cq, 1);
		c->armed = false;
	}
	return !fds[0].revents;
}

static int await_completions(struct round *r, struct ibv_wc *wc, int most)
{
	double deadline = now() + r->c->opt->timeout;

	/* For a send with invalidate, libmlx4 adds to the flags that it finds. */
	for (int i = 0; i < most; i++)
		wc[i].wc_flags = 0;
	for (bool peer_there = true;; peer_there = pause_for_completion(r->c)) {
		int n = ibv_poll_cq(r->c->cq, most, wc);
		if (n < 0)
			fail("round %u: ibv_poll_cq returned %d", r->out->round, n);
		if (n > 0)
			return n;
		if (!peer_there)
			fail("the peer has gone");
		if (now() > deadline)
			fail("round %u: stuck at request %u of %u outbound and %u of %u inbound", r->out->round,
			     r->next_completion, r->out->count, r->next_arrival, r->in->count);
	}
}

static void post_chain(struct connection *c, struct ibv_send_wr *chain)
{
	struct ibv_send_wr *bad;
	int err = ibv_post_send(c->qp, chain, &bad);

	if (err)
		fail("ibv_post_send: %s", strerror(abs(err)));
}

static int make_sges(struct ibv_sge *sges, const struct arena *a, const struct pieces *p)
{
	for (uint32_t i = 0; i < p->count; i++)
		sges[i] = (struct ibv_sge){(uintptr_t)a->bytes + p->offset[i], p->length[i], a->mr->lkey};
	return p->count;
}

static void post_receives(struct round *r)
{
	struct connection *c = r->c;

	for (; r->next_receive < r->in->count && r->receives_posted < c->opt->work.depth; r->next_receive++) {
		const struct pieces *pieces = &r->in->requests[r->next_receive].receive;
		struct ibv_sge sges[MAX_PIECES];
		struct ibv_recv_wr *bad, wr = {
			.wr_id = work_id(r->in, r->next_receive, true),
			.sg_list = sges, .num_sge = make_sges(sges, &c->exposed, pieces),
		};
		if (!pieces->count)
			continue;
		int err = c->srq ? ibv_post_srq_recv(c->srq, &wr, &bad) : ibv_post_recv(c->qp, &wr, &bad);
		if (err)
			fail("posting a receive: %s", strerror(abs(err)));
		r->receives_posted++;
	}
}

static void make_send(const struct round *r, uint32_t index, struct ibv_send_wr *wr, struct ibv_sge *sges)
{
	static const enum ibv_wr_opcode opcodes[OP_COUNT] = {
		[OP_SEND] = IBV_WR_SEND, [OP_SEND_IMM] = IBV_WR_SEND_WITH_IMM, [OP_SEND_INV] = IBV_WR_SEND_WITH_INV,
		[OP_WRITE] = IBV_WR_RDMA_WRITE, [OP_WRITE_IMM] = IBV_WR_RDMA_WRITE_WITH_IMM, [OP_READ] = IBV_WR_RDMA_READ,
		[OP_COMPARE_SWAP] = IBV_WR_ATOMIC_CMP_AND_SWP, [OP_FETCH_ADD] = IBV_WR_ATOMIC_FETCH_AND_ADD,
	};
	const struct connection *c = r->c;
	const struct request *q = &r->out->requests[index];
	uint64_t remote = c->peer.exposed_address + q->remote;

	*wr = (struct ibv_send_wr){
		.wr_id = work_id(r->out, index, false), .opcode = opcodes[q->op], .send_flags = q->flags,
		.sg_list = sges, .num_sge = make_sges(sges, &c->local, &q->local),
		.imm_data = q->op == OP_SEND_INV ? r->peer_window_key : q->immediate,
	};
	if (q->op == OP_READ && !q->length && c->refuses_empty_sge)
		wr->num_sge = 0;
	if (c->ah)
		wr->wr.ud = (typeof(wr->wr.ud)){c->ah, c->peer.qpn, QKEY};
	else if (q->op == OP_COMPARE_SWAP || q->op == OP_FETCH_ADD)
		wr->wr.atomic = (typeof(wr->wr.atomic)){remote, q->operand, q->swap, c->peer.rkey};
	else
		wr->wr.rdma = (typeof(wr->wr.rdma)){remote, q->through_window ? r->peer_window_key : c->peer.rkey};
}

/* Atomic write exists only in the ibv_wr_* calls. */
static void post_atomic_write(struct round *r)
{
	struct connection *c = r->c;
	const struct request *q = &r->out->requests[r->next_send];
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(c->qp);

	ibv_wr_start(qp);
	qp->wr_id = work_id(r->out, r->next_send++, false);
	qp->wr_flags = q->flags;
	ibv_wr_atomic_write(qp, c->peer.rkey, c->peer.exposed_address + q->remote, c->local.bytes + q->local.offset[0]);
	int err = ibv_wr_complete(qp);
	if (err)
		fail("ibv_wr_complete: %s", strerror(abs(err)));
}

/* Posts the next request and those chained to it, up to the limit. */
static void post_next_chain(struct round *r, uint32_t limit)
{
	struct ibv_send_wr wrs[MAX_ROUND];
	struct ibv_sge sges[MAX_ROUND][MAX_PIECES];
	const struct request *q = &r->out->requests[r->next_send];
	uint32_t n = 0;

	do {
		make_send(r, r->next_send++, &wrs[n], sges[n]);
		if (n > 0)
			wrs[n - 1].next = &wrs[n];
	} while (!q[n++].ends_chain && r->next_send < limit && q[n].op != OP_ATOMIC_WRITE);
	post_chain(r->c, wrs);

	for (uint32_t i = 0; i < n; i++)
		for (int j = 0; q[i].flags & IBV_SEND_INLINE && j < wrs[i].num_sge; j++)
			memset((void *)(uintptr_t)sges[i][j].addr, 0, sges[i][j].length);
}

static void post_sends(struct round *r)
{
	uint32_t limit = MIN(r->out->count, r->next_completion + r->c->opt->work.depth);

	while (r->next_send < limit) {
		if (r->out->requests[r->next_send].op == OP_ATOMIC_WRITE)
			post_atomic_write(r);
		else
			post_next_chain(r, limit);
	}
}

static void account(struct connection *c, enum op op, uint32_t length)
{
	c->requests++;
	c->bytes += length;
	c->count[op]++;
}

static void complete(struct round *r, const struct ibv_wc *wc)
{
	const struct request *q;

	if (wc->wr_id & 1) {
		if (!r->receives_posted--)
			fail("round %u: completion %#lx, with no receive posted", r->in->round, wc->wr_id);
		while (!r->in->requests[r->next_arrival].receive.count)
			r->next_arrival++;
		check_received(r->c, r->in, r->next_arrival++, wc);
		return;
	}
	do {
		if (r->next_completion == r->next_send)
			fail("round %u: completion %#lx (%s), with no signalled request outstanding", r->out->round,
			     wc->wr_id, ibv_wc_status_str(wc->status));
		q = &r->out->requests[r->next_completion++];
		account(r->c, q->op, q->length);
	} while (!(q->flags & IBV_SEND_SIGNALED));
	check_sent(r->c, r->out, r->next_completion - 1, wc);
}

/* Runs a bind or an invalidation while the QP has nothing else to do. */
static void run_alone(struct round *r, enum op op, struct ibv_send_wr *wr)
{
	struct ibv_wc wc;

	wr->send_flags = IBV_SEND_SIGNALED;
	post_chain(r->c, wr);
	await_completions(r, &wc, 1);
	if (wc.status != IBV_WC_SUCCESS || wc.opcode != (op == OP_BIND ? IBV_WC_BIND_MW : IBV_WC_LOCAL_INV))
		fail("round %u: %s completed with opcode %d: %s", r->in->round, op_names[op], wc.opcode,
		     ibv_wc_status_str(wc.status));
	account(r->c, op, 0);
}

/* A bound window cannot be bound again, so this also proves the last invalidation. */
static uint32_t bind_window(struct round *r)
{
	struct connection *c = r->c;
	const struct request *q = r->in->windowed;
	struct ibv_send_wr wr = {
		.opcode = IBV_WR_BIND_MW,
		.bind_mw = {
			c->window, ibv_inc_rkey(c->window->rkey),
			{c->exposed.mr, c->self.exposed_address + q->remote, q->length, IBV_ACCESS_REMOTE_WRITE},
		},
	};

	run_alone(r, OP_BIND, &wr);
	return c->window->rkey = wr.bind_mw.rkey;
}

static void sabotage(struct connection *c, const struct plan *out)
{
	const struct request *last = &out->requests[out->count - 1];

	if (last->length)
		c->local.bytes[last->local.offset[0]] ^= 1;
}

void run_round(struct connection *c, struct plan *out, struct plan *in)
{
	struct round r = {.c = c, .out = out, .in = in};

	memcpy(c->local.bytes, out->initiator.before, out->initiator.used);
	memcpy(c->exposed.bytes, in->target.before, in->target.used);
	if (c->opt->sabotage)
		sabotage(c, out);
	uint32_t window_key = in->windowed ? bind_window(&r) : 0;
	post_receives(&r);
	socket_exchange(c->socket, &window_key, &r.peer_window_key, sizeof(window_key));

	while (r.next_completion < out->count || r.next_arrival < in->count) {
		struct ibv_wc wc[8];
		post_receives(&r);
		post_sends(&r);
		for (int i = 0, n = await_completions(&r, wc, 8); i < n; i++)
			complete(&r, &wc[i]);
	}
	if (in->windowed && !in->initiator_invalidates)
		run_alone(&r, OP_LOCAL_INV, &(struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = window_key});
}
