//go:build libibverbs && cgo && linux

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "calls.h"

#include <dlfcn.h>

/* The end of struct ibv_qp_ex since rdma-core 45. A provider that takes a WITH_ flag has that flag's function. */
struct later_operations {
	void (*abort)(struct ibv_qp_ex *qp);
	void (*atomic_write)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr, const void *value);
	void (*flush)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr, size_t length, uint8_t placement,
		      uint8_t selectivity);
};

/* ibv_post_send has no room for these operations. */
static int post_extended(struct ibv_qp *qp, struct send *s)
{
	struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(qp);
	if (!ex)
		return EOPNOTSUPP;
	const struct later_operations *later = (void *)((char *)ex + offsetof(struct ibv_qp_ex, wr_abort));
	ibv_wr_start(ex);
	ex->wr_id = s->wr.wr_id;
	ex->wr_flags = s->wr.send_flags;
	if ((int)s->wr.opcode == OPCODE_FLUSH)
		later->flush(ex, s->rkey, s->remote_addr, s->length, s->placement, s->selectivity);
	else
		later->atomic_write(ex, s->rkey, s->remote_addr, &s->swap);
	return ibv_wr_complete(ex);
}

static int post_bind(struct ibv_qp *qp, struct send *s)
{
	/* Unbinding needs no region, but some providers read one all the same, as their own larger type. */
	union {
		char room[512];
		struct ibv_mr mr;
	} none = {{0}};
	none.mr.pd = s->mw->pd;
	struct ibv_mw_bind_info to = {s->mr ? s->mr : &none.mr, s->remote_addr, s->length, s->access};
	s->mw->rkey = s->rkey;
	if (s->mw->type == IBV_MW_TYPE_1)
		return ibv_bind_mw(qp, s->mw, &(struct ibv_mw_bind){s->wr.wr_id, s->wr.send_flags, to});
	s->wr.bind_mw.mw = s->mw;
	s->wr.bind_mw.rkey = s->operand;
	s->wr.bind_mw.bind_info = to;
	struct ibv_send_wr *bad;
	return ibv_post_send(qp, &s->wr, &bad);
}

static bool goes_in_a_list(const struct send *s)
{
	int opcode = s->wr.opcode;
	return opcode != IBV_WR_BIND_MW && opcode != OPCODE_FLUSH && opcode != OPCODE_ATOMIC_WRITE;
}

static void set_operands(struct send *s)
{
	struct ibv_send_wr *wr = &s->wr;
	wr->invalidate_rkey = s->operand;
	if (s->ah) {
		wr->wr.ud.ah = s->ah;
		wr->wr.ud.remote_qpn = s->qpn;
		wr->wr.ud.remote_qkey = s->qkey;
	} else if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr->wr.atomic.remote_addr = s->remote_addr;
		wr->wr.atomic.compare_add = s->compare_add;
		wr->wr.atomic.swap = s->swap;
		wr->wr.atomic.rkey = s->rkey;
	} else {
		wr->wr.rdma.remote_addr = s->remote_addr;
		wr->wr.rdma.rkey = s->rkey;
	}
	wr->qp_type.xrc.remote_srqn = s->srqn;
}

/* Posts the first request, and those that can follow it under the same doorbell. */
static struct posted post_some(struct ibv_qp *qp, struct send *sends, int count)
{
	if (!goes_in_a_list(sends)) {
		int error = sends->wr.opcode == IBV_WR_BIND_MW ? post_bind(qp, sends) : post_extended(qp, sends);
		return (struct posted){!error, error};
	}
	int listed = 0;
	for (; listed < count && goes_in_a_list(&sends[listed]); listed++) {
		set_operands(&sends[listed]);
		if (listed)
			sends[listed - 1].wr.next = &sends[listed].wr;
	}
	struct ibv_send_wr *bad = &sends->wr;
	int error = ibv_post_send(qp, &sends->wr, &bad);
	/* With no request to blame, the doorbell failed. */
	return (struct posted){error && bad ? (struct send *)bad - sends : listed, error};
}

struct posted post_sends(struct ibv_qp *qp, struct send *sends, int count)
{
	struct posted all = {0, 0};
	while (all.count < count && !all.error) {
		struct posted some = post_some(qp, sends + all.count, count - all.count);
		all = (struct posted){all.count + some.count, some.error};
	}
	return all;
}

struct posted post_receives(struct ibv_qp *qp, struct ibv_srq *srq, struct ibv_recv_wr *receives, int count)
{
	for (int i = 0; i < count; i++)
		receives[i].next = i + 1 < count ? &receives[i + 1] : NULL;
	struct ibv_recv_wr *bad = NULL;
	int error = srq ? ibv_post_srq_recv(srq, receives, &bad) : ibv_post_recv(qp, receives, &bad);
	return (struct posted){!error ? count : bad ? bad - receives : 0, error};
}

void ring_doorbell(struct ibv_qp *qp)
{
	struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(qp);
	ibv_wr_start(ex);
	ibv_wr_complete(ex);
}

int poll_plain(struct ibv_cq *cq, struct completion *out, int room)
{
	struct ibv_wc found[POLL_BATCH];
	int count = ibv_poll_cq(cq, room, found);
	for (int i = 0; i < count; i++) {
		const struct ibv_wc *wc = &found[i];
		out[i] = (struct completion){
			.id = wc->wr_id, .status = wc->status, .opcode = wc->opcode, .flags = wc->wc_flags,
			.vendor_error = wc->vendor_err, .length = wc->byte_len, .operand = wc->invalidated_rkey,
			.qpn = wc->qp_num, .source_qpn = wc->src_qp, .slid = wc->slid, .sl = wc->sl,
		};
	}
	return count;
}

static struct completion read_current(struct ibv_cq_ex *cq, uint64_t fields)
{
	struct completion c = {.id = cq->wr_id, .status = cq->status, .qpn = ibv_wc_read_qp_num(cq)};
	if (c.status != IBV_WC_SUCCESS) {
		c.vendor_error = ibv_wc_read_vendor_err(cq);
		return c;
	}
	c.opcode = ibv_wc_read_opcode(cq);
	c.flags = ibv_wc_read_wc_flags(cq);
	c.length = ibv_wc_read_byte_len(cq);
	c.ticks = ibv_wc_read_completion_ts(cq);
	if (fields & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)
		c.wall_clock = ibv_wc_read_completion_wallclock_ns(cq);
	if (!(c.opcode & IBV_WC_RECV))
		return c;
	c.operand = ibv_wc_read_imm_data(cq);
	c.source_qpn = ibv_wc_read_src_qp(cq);
	if (fields & IBV_WC_EX_WITH_SLID) {
		c.slid = ibv_wc_read_slid(cq);
		c.sl = ibv_wc_read_sl(cq);
	}
	return c;
}

int poll_stamped(struct ibv_cq *plain, uint64_t fields, struct completion *out, int room)
{
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)plain;
	int error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});
	if (error)
		return error == ENOENT ? 0 : -abs(error);
	int count = 0;
	do
		out[count++] = read_current(cq, fields);
	while (count < room && ibv_next_poll(cq) == 0);
	ibv_end_poll(cq);
	return count;
}

/* At the end of the file, the library fails without an errno. */
static struct event no_event(void)
{
	return (struct event){.error = errno ? errno : EIO};
}

static uintptr_t element_of(const struct ibv_async_event *e)
{
	switch (e->event_type) {
	case IBV_EVENT_CQ_ERR:
		return (uintptr_t)e->element.cq->cq_context;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_PATH_MIG:
	case IBV_EVENT_PATH_MIG_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		return (uintptr_t)e->element.qp->qp_context;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return (uintptr_t)e->element.srq->srq_context;
	default:
		return e->element.port_num;
	}
}

struct event next_async_event(struct ibv_context *context)
{
	struct ibv_async_event e;
	errno = 0;
	if (ibv_get_async_event(context, &e))
		return no_event();
	struct event event = {.element = element_of(&e), .type = e.event_type};
	ibv_ack_async_event(&e);
	return event;
}

struct event next_cq_event(struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq;
	void *id;
	errno = 0;
	if (ibv_get_cq_event(channel, &cq, &id))
		return no_event();
	ibv_ack_cq_events(cq, 1);
	return (struct event){.element = (uintptr_t)id};
}

struct ibv_cq *create_cq(struct ibv_context *context, int depth, uintptr_t id, struct ibv_comp_channel *channel,
			 uint64_t fields)
{
	if (!fields)
		return ibv_create_cq(context, depth, (void *)id, channel, 0);
	struct ibv_cq_init_attr_ex attr = {.cqe = depth, .cq_context = (void *)id, .channel = channel, .wc_flags = fields};
	return ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &attr));
}

struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr, uintptr_t id)
{
	/* A copy, since Go's collector must never see a number where it expects a pointer. */
	struct ibv_qp_init_attr_ex own = *attr;
	own.qp_context = (void *)id;
	struct ibv_qp *qp = ibv_create_qp_ex(context, &own);
	attr->cap = own.cap;
	return qp;
}

struct ibv_qp *open_qp(struct ibv_xrcd *xrcd, uint32_t qpn, uintptr_t id)
{
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_CONTEXT | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = qpn, .xrcd = xrcd, .qp_context = (void *)id, .qp_type = IBV_QPT_XRC_RECV,
	};
	return ibv_open_qp(xrcd->context, &attr);
}

struct ibv_srq *create_srq(struct ibv_srq_init_attr_ex *attr, uintptr_t id)
{
	struct ibv_srq_init_attr_ex own = *attr;
	own.srq_context = (void *)id;
	struct ibv_srq *srq = ibv_create_srq_ex(own.pd->context, &own);
	attr->attr = own.attr;
	return srq;
}

struct ibv_mr *reg_mr(struct ibv_pd *pd, uintptr_t start, size_t length, uint64_t iova, unsigned access)
{
	return ibv_reg_mr_iova2(pd, (void *)start, length, iova, access);
}

int rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, uintptr_t start, size_t length, int access)
{
	errno = 0;
	if (ibv_rereg_mr(mr, flags, pd, (void *)start, length, access) == 0)
		return 0;
	return errno ? errno : EINVAL;
}

int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	return ibv_query_port(context, port, attr);
}

const char *provider_path(struct ibv_context *context)
{
	struct verbs_context *extended = verbs_get_ctx_op(context, query_device_ex);
	Dl_info found;
	return extended && dladdr(extended->query_device_ex, &found) ? found.dli_fname : NULL;
}
