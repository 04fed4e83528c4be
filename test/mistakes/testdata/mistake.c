/* What the programs share. */
#include "mistake.h"

#include <dlfcn.h>
#include <sys/mman.h>

struct ibv_context *context;
struct end a, b;

static void create(struct end *e, enum ibv_qp_type type)
{
	CHECK(e->pd = ibv_alloc_pd(context));
	CHECK(e->cq = e->cq ?: ibv_create_cq(context, 16 * DEPTH, NULL, NULL, 0));
	CHECK((e->buffer = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) != MAP_FAILED);
	CHECK(e->mr = ibv_reg_mr(e->pd, e->buffer, SIZE, ALL_ACCESS));
	e->init = (struct ibv_qp_init_attr){
		.qp_type = type, .send_cq = e->cq, .recv_cq = e->cq,
		.cap = {.max_send_wr = e->depth ?: DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 1, .max_inline_data = 32},
	};
	CHECK(e->qp = ibv_create_qp(e->pd, &e->init));
}

static void aim(struct end *e, const struct end *peer)
{
	e->attr = (struct ibv_qp_attr){
		.port_num = 1, .qkey = QKEY, .qp_access_flags = ALL_ACCESS, .path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qp->qp_num, .rq_psn = PSN, .sq_psn = PSN, .max_rd_atomic = 1, .max_dest_rd_atomic = 1,
		.timeout = 8, .retry_cnt = 2, .rnr_retry = 2, .min_rnr_timer = 1,
		.ah_attr = route_to_self(context, 1),
	};
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		e->masks[state] = required_mask(e->qp->qp_type, state);
}

void create_ends(enum ibv_qp_type type)
{
	create(&a, type);
	create(&b, type);
	aim(&a, &b);
	aim(&b, &a);
}

int move(struct end *e, enum ibv_qp_state state)
{
	e->attr.qp_state = state;
	return ibv_modify_qp(e->qp, &e->attr, IBV_QP_STATE | (state <= IBV_QPS_RTS ? e->masks[state] : 0));
}

void advance(struct end *e, enum ibv_qp_state state)
{
	for (enum ibv_qp_state next = e->qp->state + 1; next <= state; next++)
		CHECK(move(e, next) == 0);
}

void connect_ends(void)
{
	advance(&a, IBV_QPS_RTS);
	advance(&b, IBV_QPS_RTS);
}

void prepare(enum ibv_wr_opcode opcode, uint32_t length)
{
	a.sge = (struct ibv_sge){(uintptr_t)a.buffer, length, a.mr->lkey};
	a.wr = (struct ibv_send_wr){.wr_id = WR_ID, .sg_list = &a.sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
	if (a.qp->qp_type == IBV_QPT_UD) {
		CHECK(a.wr.wr.ud.ah = a.ah = ibv_create_ah(a.pd, &a.attr.ah_attr));
		a.wr.wr.ud.remote_qpn = b.qp->qp_num;
		a.wr.wr.ud.remote_qkey = QKEY;
	} else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		a.wr.wr.atomic.remote_addr = (uintptr_t)b.buffer;
		a.wr.wr.atomic.rkey = b.mr->rkey;
	} else {
		a.wr.wr.rdma.remote_addr = (uintptr_t)b.buffer;
		a.wr.wr.rdma.rkey = b.mr->rkey;
	}
}

void start(enum ibv_qp_type type, enum ibv_wr_opcode opcode, uint32_t length)
{
	create_ends(type);
	connect_ends();
	prepare(opcode, length);
}

int post(void)
{
	struct ibv_send_wr *bad;
	return abs(ibv_post_send(a.qp, &a.wr, &bad)); /* erdma negates it. */
}

void receive(uint32_t length)
{
	struct ibv_sge sge = {(uintptr_t)b.buffer, length, b.mr->lkey};
	struct ibv_recv_wr *bad, wr = {.wr_id = WR_ID + 1, .sg_list = &sge, .num_sge = 1};
	CHECK(ibv_post_recv(b.qp, &wr, &bad) == 0);
}

enum ibv_wc_status await_completion(struct end *e)
{
	struct ibv_wc wc;
	int found;
	while ((found = ibv_poll_cq(e->cq, 1, &wc)) == 0)
		usleep(100);
	CHECK(found == 1);
	return wc.status;
}

/* The daemon serves a process's posts ahead of its commands. */
void settle(void)
{
	struct ibv_port_attr port;
	CHECK(ibv_query_port(context, 1, &port) == 0);
}

void await_explanation(void)
{
	while (unlink("explained") != 0)
		usleep(1000);
}

void print_errno(int error) { puts(error ? strerrorname_np(error) : "ok"); }

static void print_status(enum ibv_wc_status status)
{
#define NAME(name) [IBV_WC_##name] = #name
	static const char *const names[IBV_WC_TM_RNDV_INCOMPLETE + 1] = {
		[IBV_WC_SUCCESS] = "ok", NAME(LOC_LEN_ERR), NAME(LOC_QP_OP_ERR), NAME(LOC_PROT_ERR), NAME(WR_FLUSH_ERR),
		NAME(BAD_RESP_ERR), NAME(LOC_ACCESS_ERR), NAME(REM_INV_REQ_ERR), NAME(REM_ACCESS_ERR), NAME(REM_OP_ERR),
		NAME(RETRY_EXC_ERR), NAME(RNR_RETRY_EXC_ERR), NAME(GENERAL_ERR),
	};
	puts(names[status] ?: ibv_wc_status_str(status));
}

void print_completion(struct end *e) { print_status(await_completion(e)); }

void post_and_print(void)
{
	int error = post();
	if (error)
		print_errno(error);
	else
		print_completion(&a);
}

bool print_if_completed(struct end *e)
{
	struct ibv_wc wc;

	settle();
	if (ibv_poll_cq(e->cq, 1, &wc) != 1)
		return false;
	print_status(wc.status);
	return true;
}

void print_arrival(void)
{
	if (!print_if_completed(&b))
		puts("nothing");
}

static void destroy(struct end *e)
{
	CHECK(!e->qp || ibv_destroy_qp(e->qp) == 0);
	CHECK(!e->ah || ibv_destroy_ah(e->ah) == 0);
	CHECK(!e->mr || ibv_dereg_mr(e->mr) == 0);
	CHECK(!e->cq || ibv_destroy_cq(e->cq) == 0);
	CHECK(!e->pd || ibv_dealloc_pd(e->pd) == 0);
}

int main(int argc, char **argv)
{
	CHECK(argc == 4);
	setvbuf(stdout, NULL, _IOLBF, 0);
	context = open_context(argv[1]);
	void (*program)(bool) = dlsym(RTLD_DEFAULT, argv[2]);
	CHECK(program);
	program(strcmp(argv[3], "wrong") == 0);
	destroy(&a);
	destroy(&b);
	return ibv_close_device(context);
}
