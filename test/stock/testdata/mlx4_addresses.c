/* Checks one habit of a ConnectX-3's address vectors. */
#include "habits.h"

#include <infiniband/mlx4dv.h>

/* Sends a datagram along the route, and returns the address that the provider put in its WQE. */
static struct mlx4_wqe_datagram_seg send_and_look(void)
{
	struct mlx4dv_qp rings = {0};
	struct ibv_qp *qp = plain_qp(IBV_QPT_UD);
	CHECK(route.grh.dgid.raw[0] != 0xff || !ibv_attach_mcast(qp, &route.grh.dgid, 0));
	stock(qp, 1);
	post_send(qp, 0, RANGE(64, 8));
	expect(1, IBV_WC_SUCCESS);
	CHECK(!mlx4dv_init_obj(&(struct mlx4dv_obj){.qp = {qp, &rings}}, MLX4DV_OBJ_QP));
	struct mlx4_wqe_ctrl_seg *control = (void *)((char *)rings.buf.buf + rings.sq.offset);
	return *(struct mlx4_wqe_datagram_seg *)(control + 1);
}

static void handles_name_their_port_and_pd(void)
{
	uint32_t first = be32toh(send_and_look().av.port_pd);
	CHECK((pd = ibv_alloc_pd(context)) && (mr = ibv_reg_mr(pd, buffer, sizeof(buffer), ACCESS)));
	uint32_t second = be32toh(send_and_look().av.port_pd);
	CHECK(first >> 24 == 1 && second >> 24 == 1 && first != second);
	/* The provider has kept what the port query said: that Ethernet needs a GRH. */
	route.is_global = 0;
	CHECK(!ibv_create_ah(pd, &route) && errno == EINVAL);
}

static void macs_come_from_gids(void)
{
	struct ibv_port_attr port;
	CHECK(!ibv_query_port(context, 1, &port) && !(port.port_cap_flags & IBV_PORT_IP_BASED_GIDS));
	for (route.grh.sgid_index = 0; route.grh.sgid_index < 2; route.grh.sgid_index++) {
		CHECK(!ibv_query_gid(context, 1, route.grh.sgid_index, &route.grh.dgid));
		const uint8_t *g = route.grh.dgid.raw;
		CHECK(!memcmp(send_and_look().mac, (uint8_t[]){g[8] ^ 2, g[9], g[10], g[13], g[14], g[15]}, 6));
	}
	route.grh.sgid_index = 1;
	route.grh.dgid = gid_of("ff0e::102:304");
	CHECK(!memcmp(send_and_look().mac, (uint8_t[]){0x33, 0x33, 1, 2, 3, 4}, 6));
	route.grh.dgid = gid_of("::ffff:127.0.0.1");
	CHECK(!ibv_create_ah(pd, &route));
}

/* The port has an LMC of 2. */
static void path_bits(void)
{
	struct ibv_port_attr port;
	CHECK(!ibv_query_port(context, 1, &port) && port.lmc == 2 && port.lid % 4 == 0);
	for (int bits = 0; bits < 4; bits++) {
		route.dlid = port.lid + bits;
		route.sl = 9 + bits;
		for (int datagram = 0; datagram < 2; datagram++) {
			route.src_path_bits = datagram ? 3 - bits : bits;
			struct ibv_qp *qp = plain_qp(datagram ? IBV_QPT_UD : IBV_QPT_RC);
			stock(qp, 1);
			post_send(qp, 0, RANGE(64, 8));
			struct ibv_wc wc = expect(1, IBV_WC_SUCCESS);
			CHECK(wc.dlid_path_bits == bits && wc.slid == port.lid + route.src_path_bits &&
			      wc.sl == route.sl);
		}
	}
	struct ibv_qp *qp = plain_qp(IBV_QPT_UD);
	route.dlid = port.lid + 4;
	stock(qp, 1);
	post_send(qp, 0, RANGE(64, 8));
	settle(qp);
	expect_nothing();
}

/* A busy machine only makes it slower. The allowance is for the credit and the last burst. */
static void static_rates_slow_a_sender(void)
{
	enum { SIZE = 4096, COUNT = 2048, NS_PER_BYTE_TIMES_10 = 32, ALLOWANCE_NS = 2000000 };
	route.static_rate = IBV_RATE_2_5_GBPS;
	for (int datagram = 0; datagram < 2; datagram++) {
		int64_t start = nanoseconds();
		struct ibv_qp *qp = looped((struct ibv_qp_init_attr_ex){
			.qp_type = datagram ? IBV_QPT_UD : IBV_QPT_RC, .cap = {COUNT, 1, 1, 1, 0}});
		struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_WRITE, .sg_list = RANGE(SIZE, SIZE), .num_sge = 1,
			.wr.rdma = {(uintptr_t)buffer, mr->rkey}};
		if (datagram) {
			wr.opcode = IBV_WR_SEND;
			wr.wr.ud = (typeof(wr.wr.ud)){ibv_create_ah(pd, &route), qp->qp_num, QKEY};
			CHECK(!post_receive(qp, (struct ibv_recv_wr){.sg_list = RANGE(0, GRH + SIZE), .num_sge = 1}));
		}
		for (int i = 1; i <= COUNT; i++) {
			wr.send_flags = i == COUNT ? IBV_SEND_SIGNALED : 0;
			CHECK(!post(qp, wr));
		}
		for (int i = 0; i <= datagram; i++)
			expect(0, IBV_WC_SUCCESS);
		CHECK(nanoseconds() - start > SIZE * COUNT / 10 * NS_PER_BYTE_TIMES_10 - ALLOWANCE_NS);
	}
}

static struct ibv_qp *member(uint32_t flags, uint64_t id)
{
	struct ibv_qp *qp = looped((struct ibv_qp_init_attr_ex){
		.qp_type = IBV_QPT_UD, .cap = plain, .create_flags = flags,
		.comp_mask = IBV_QP_INIT_ATTR_CREATE_FLAGS});
	CHECK(!ibv_attach_mcast(qp, &route.grh.dgid, 0));
	stock(qp, id);
	return qp;
}

static void own_multicast_is_blocked(void)
{
	route.grh.dgid = gid_of("::ffff:239.1.2.3");
	struct ibv_qp *deaf = member(IBV_QP_CREATE_BLOCK_SELF_MCAST_LB, 1), *other = member(0, 2);
	struct ibv_send_wr send = {.opcode = IBV_WR_SEND, .wr.ud = {ibv_create_ah(pd, &route), 0xffffff, QKEY}};
	CHECK(send.wr.ud.ah && !post(deaf, send));
	expect(2, IBV_WC_SUCCESS);
	expect_nothing();
	CHECK(!post(other, send));
	CHECK(expect(1, IBV_WC_SUCCESS).src_qp == other->qp_num);
}

MAIN(CASE(handles_name_their_port_and_pd), CASE(macs_come_from_gids), CASE(path_bits),
     CASE(static_rates_slow_a_sender), CASE(own_multicast_is_blocked))
