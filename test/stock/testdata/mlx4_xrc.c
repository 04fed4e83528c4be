/* Checks one habit of a ConnectX-3's XRC. */
#include "habits.h"

#include <fcntl.h>

static struct ibv_xrcd *open_domain(int file, int flags)
{
	return ibv_open_xrcd(context,
		&(struct ibv_xrcd_init_attr){IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, file, flags});
}

static struct ibv_qp *create_target(struct ibv_xrcd *domain)
{
	CHECK(domain);
	return ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domain});
}

static struct ibv_qp *open_target(struct ibv_xrcd *domain, uint32_t qpn)
{
	return ibv_open_qp(context, &(struct ibv_qp_open_attr){
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE, .qp_num = qpn,
		.xrcd = domain, .qp_type = IBV_QPT_XRC_RECV});
}

static struct ibv_qp *create_initiator(void)
{
	struct ibv_qp *qp = ibv_create_qp(pd,
		&(struct ibv_qp_init_attr){.qp_type = IBV_QPT_XRC_SEND, .send_cq = cq, .cap = {8, 0, 1, 0, 0}});
	CHECK(qp);
	return qp;
}

static struct ibv_srq *create_srq(enum ibv_srq_type type, struct ibv_xrcd *domain)
{
	struct ibv_srq *srq = ibv_create_srq_ex(context, &(struct ibv_srq_init_attr_ex){
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
			     IBV_SRQ_INIT_ATTR_CQ,
		.attr = {.max_wr = 4, .max_sge = 1}, .srq_type = type, .pd = pd, .xrcd = domain, .cq = cq});
	CHECK(srq);
	return srq;
}

/* Posts a receive to the SRQ, and sends it five bytes. */
static void send_to(struct ibv_qp *initiator, struct ibv_srq *srq, uint64_t id)
{
	struct ibv_send_wr send = {.opcode = IBV_WR_SEND, .sg_list = RANGE(100, 5), .num_sge = 1};
	memcpy(buffer + 100, "hello", 5);
	CHECK(!ibv_post_srq_recv(srq, &(struct ibv_recv_wr){.wr_id = id, .sg_list = RANGE(0, 64), .num_sge = 1},
	      &(struct ibv_recv_wr *){0}));
	CHECK(!ibv_get_srq_num(srq, &send.qp_type.xrc.remote_srqn) && !post(initiator, send));
}

static void domains_go_by_file_and_flags(void)
{
	int file = fileno(tmpfile());
	CHECK(!open_domain(file, 0) && errno == EAGAIN);
	struct ibv_xrcd *first = open_domain(file, O_CREAT | O_EXCL), *second = open_domain(file, 0),
		*own = open_domain(-1, O_CREAT);
	CHECK(second && own && !open_domain(file, O_CREAT | O_EXCL) && errno == EINVAL);
	struct ibv_qp *target = create_target(first), *opened;
	CHECK(target && (opened = open_target(second, target->qp_num)) && !open_target(own, target->qp_num));
	CHECK(ibv_close_xrcd(first) == EBUSY && !ibv_destroy_qp(target) && !ibv_destroy_qp(opened));
	CHECK(!ibv_close_xrcd(first) && !ibv_close_xrcd(second) && !open_domain(file, 0) && errno == EAGAIN);
}

static void each_send_names_its_srq(void)
{
	route.sl = 5;
	struct ibv_xrcd *domain = open_domain(-1, O_CREAT);
	struct ibv_qp *initiator = create_initiator(), *target = connect_to(create_target(domain), initiator->qp_num);
	struct ibv_srq *srqs[] = {create_srq(IBV_SRQT_XRC, domain), create_srq(IBV_SRQT_XRC, domain)};
	CHECK(target->qp_num >> 23 == 1 && connect_to(initiator, target->qp_num)->qp_num >> 23 == 0);
	for (int id = 0; id < 4; id++)
		send_to(initiator, srqs[id % 2], id);
	settle(initiator);
	CHECK(!ibv_destroy_srq(srqs[0]));
	/* Without a QP, the provider takes four bits for the SL, where Ethernet has three. */
	struct ibv_wc wc = expect(1, IBV_WC_SUCCESS);
	CHECK(wc.qp_num == target->qp_num && wc.sl == (route.is_global ? 10 : 5));
	expect(3, IBV_WC_SUCCESS);
	expect_nothing();

	struct ibv_qp *qp = looped((struct ibv_qp_init_attr_ex){
		.qp_type = IBV_QPT_RC, .cap = plain, .srq = create_srq(IBV_SRQT_BASIC, NULL)});
	stock(qp, 4);
	post_send(qp, 0, RANGE(100, 5));
	CHECK(expect(4, IBV_WC_SUCCESS).sl == 5);
}

static void tell(int fd, uint32_t number) { CHECK(write(fd, &number, sizeof(number)) == sizeof(number)); }

static uint32_t hear(int fd)
{
	uint32_t number;
	CHECK(read(fd, &number, sizeof(number)) == sizeof(number));
	return number;
}

static void a_target_outlives_its_creator(void)
{
	int pair[2], status, file = fileno(tmpfile());
	CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	if (!fork()) {
		close(pair[0]);
		open_device(ibv_open_device);
		tell(pair[1], connect_to(create_target(open_domain(file, O_CREAT)), hear(pair[1]))->qp_num);
		exit(hear(pair[1]));
	}
	close(pair[1]);
	struct ibv_xrcd *domain = open_domain(file, O_CREAT);
	struct ibv_qp *initiator = create_initiator();
	tell(pair[0], initiator->qp_num);
	uint32_t qpn = hear(pair[0]);
	connect_to(initiator, qpn);
	struct ibv_qp *target = open_target(domain, qpn);
	CHECK(target);
	tell(pair[0], 0);
	CHECK(wait(&status) > 0 && status == 0);

	send_to(initiator, create_srq(IBV_SRQT_XRC, domain), 7);
	struct ibv_wc wc = expect(7, IBV_WC_SUCCESS);
	CHECK(wc.qp_num == qpn && wc.byte_len == 5 && !memcmp(buffer, "hello", 5));
	CHECK(!ibv_destroy_qp(target) && !open_target(domain, qpn));
}

MAIN(CASE(domains_go_by_file_and_flags), CASE(each_send_names_its_srq), CASE(a_target_outlives_its_creator))
