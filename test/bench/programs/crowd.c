/*
 * crowd qps|mrs|cqs|contexts|events N
 *
 * Makes N objects of a kind, does each operation beside them, and destroys them, oldest first.
 * Prints the time of each step.
 */
#include "stopwatch.h"

enum { BATCHES = 15, BATCH = 6, WORD = 8 };

static struct ibv_device *device;
static struct ibv_pd *pd;
static struct ibv_comp_channel *channel;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *mr;
static char *pages;
static size_t page;

/* Each kind sets those that it has. */
struct member {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
};

/* index gives a member pages of its own. */
typedef struct member maker(long index);

/* A QP that has sent costs more to watch than a new one. --strict does not hold an empty write's completion back. */
static struct ibv_qp *used_qp(struct ibv_cq *on)
{
	struct ibv_qp *made = connected_to_itself(pd, on);
	post_write(made, mr, 0, 0);
	next_completion(on);
	return made;
}

static struct member make_qp(long index)
{
	(void)index;
	return (struct member){.qp = used_qp(cq)};
}

static struct member make_mr(long index)
{
	return (struct member){.mr = NEED(ibv_reg_mr(pd, pages + 2 * index * page, page, ACCESS))};
}

static struct member make_cq(long index)
{
	(void)index;
	struct member m = {.cq = NEED(ibv_create_cq(pd->context, DEPTH, NULL, channel, 0))};
	MUST(ibv_req_notify_cq(m.cq, 0));
	return m;
}

static struct member make_context(long index)
{
	(void)index;
	struct member m = {.context = NEED(ibv_open_device(device))};
	m.pd = NEED(ibv_alloc_pd(m.context));
	m.cq = NEED(ibv_create_cq(m.context, DEPTH, NULL, NULL, 0));
	m.qp = connected_to_itself(m.pd, m.cq);
	return m;
}

static struct member make_unread_event(long index)
{
	struct member m = make_cq(index);
	m.qp = used_qp(m.cq);
	return m;
}

static struct member write_once(long index)
{
	(void)index;
	post_write(qp, mr, WORD, 0);
	next_completion(cq);
	return (struct member){0};
}

static struct member write_from_new_mr(long index)
{
	struct member m = make_mr(index);
	post_write(qp, m.mr, WORD, 0);
	next_completion(cq);
	return m;
}

static void destroy(struct member m)
{
	MUST(m.qp && ibv_destroy_qp(m.qp));
	MUST(m.cq && ibv_destroy_cq(m.cq));
	MUST(m.mr && ibv_dereg_mr(m.mr));
	MUST(m.pd && ibv_dealloc_pd(m.pd));
	MUST(m.context && ibv_close_device(m.context));
}

static int by_calls(const void *a, const void *b)
{
	const struct stopwatch *x = a, *y = b;
	return (x->calls > y->calls) - (x->calls < y->calls);
}

static void time_operation(const char *name, maker *make, long index)
{
	struct stopwatch batches[BATCHES];
	for (struct stopwatch *w = batches; w < batches + BATCHES; w++) {
		*w = started();
		for (int i = 0; i < BATCH; i++)
			destroy(make(index));
		lap(w);
	}
	qsort(batches, BATCHES, sizeof(*batches), by_calls);
	print_step(name, &batches[BATCHES / 2], BATCH);
}

static void measure(maker *make, long count)
{
	struct member *members = NEED(calloc(count, sizeof(*members)));
	struct stopwatch w = started();
	for (long i = 0; i < count; i++) {
		members[i] = make(i);
		keep_pace(&w);
	}
	finish("making", &w, count);
	time_operation("write", write_once, count);
	time_operation("MR", write_from_new_mr, count);
	time_operation("QP", make_qp, count);
	time_operation("CQ", make_cq, count);
	time_operation("context", make_context, count);
	w = started();
	for (long i = 0; i < count; i++) {
		destroy(members[i]);
		keep_pace(&w);
	}
	finish("destroying", &w, count);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		maker *make;
	} kinds[] = {
		{"qps", make_qp}, {"mrs", make_mr}, {"cqs", make_cq}, {"contexts", make_context}, {"events", make_unread_event},
	};
	long count = argc == 3 ? atol(argv[2]) : 0;
	maker *make = NULL;
	for (size_t i = 0; count > 0 && i < sizeof(kinds) / sizeof(*kinds); i++)
		if (!strcmp(argv[1], kinds[i].name))
			make = kinds[i].make;
	if (!make)
		errx(2, "usage: crowd qps|mrs|cqs|contexts|events N");
	page = getpagesize();
	pages = untouched(2 * (count + 1) * page);
	device = first_device();
	pd = NEED(ibv_alloc_pd(NEED(ibv_open_device(device))));
	channel = NEED(ibv_create_comp_channel(pd->context));
	cq = NEED(ibv_create_cq(pd->context, DEPTH, NULL, NULL, 0));
	mr = NEED(ibv_reg_mr(pd, untouched(page), page, ACCESS));
	qp = used_qp(cq);
	measure(make, count);
	return 0;
}
