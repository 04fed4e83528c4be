/* What works here, and may not on Linux. */
#include "cm.h"
#include "mistake.h"

PROGRAM(deep_cq)
{
	CHECK(ibv_destroy_cq(ibv_create_cq(context, wrong ? 32768 : 32767, NULL, NULL, 0)) == 0);
}

PROGRAM(controlled_qkey)
{
	create_ends(IBV_QPT_UD);
	a.attr.qkey = wrong ? 0x80010000 : 0x7fffffff;
	CHECK(move(&a, IBV_QPS_INIT) == 0);
}

static void attach_many(int count, uint16_t lid)
{
	const union ibv_gid group = {.raw = {0xff, 0x0e, [15] = 1}};
	struct ibv_qp *qps[count];
	create_ends(IBV_QPT_UD);
	for (int i = 0; i < count; i++)
		CHECK((qps[i] = ibv_create_qp(a.pd, &a.init)) && ibv_attach_mcast(qps[i], &group, lid) == 0);
	for (int i = 0; i < count; i++)
		CHECK(ibv_detach_mcast(qps[i], &group, lid) == 0 && ibv_destroy_qp(qps[i]) == 0);
}

PROGRAM(crowded_group) { attach_many(wrong ? 57 : 56, 0); }

PROGRAM(unicast_lid) { attach_many(1, wrong ? 1 : 0xc001); }

static struct rdma_cm_id *bound_to(enum rdma_port_space space, struct sockaddr *address)
{
	struct rdma_cm_id *id;
	CHECK(rdma_create_id(rdma_create_event_channel(), &id, NULL, space) == 0 && rdma_bind_addr(id, address) == 0);
	return id;
}

PROGRAM(low_port)
{
	CHECK(rdma_destroy_id(bound_to(RDMA_PS_TCP, LOOPBACK(wrong ? 1023 : 1024))) == 0);
}

PROGRAM(ipv6_group)
{
	struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_addr.s6_addr = {0xff, 0x0e, [15] = 1}};
	struct rdma_cm_id *id = bound_to(RDMA_PS_UDP, LOOPBACK(0));
	CHECK(rdma_join_multicast(id, wrong ? (struct sockaddr *)&six : IPV4("239.0.0.1", 0), NULL) == 0);
	CHECK(rdma_destroy_id(id) == 0);
}

PROGRAM(connect_before_listen)
{
	struct rdma_cm_id *listener = bound_to(RDMA_PS_TCP, LOOPBACK(0)), *client = bound_to(RDMA_PS_TCP, LOOPBACK(0));
	CHECK(wrong || rdma_listen(listener, 1) == 0);
	CHECK(rdma_resolve_addr(client, NULL, rdma_get_local_addr(listener), 1000) == 0);
	CHECK(rdma_resolve_route(expect(client->channel, RDMA_CM_EVENT_ADDR_RESOLVED), 1000) == 0);
	CHECK(rdma_connect(expect(client->channel, RDMA_CM_EVENT_ROUTE_RESOLVED), &(struct rdma_conn_param){.qp_num = 9}) == 0);
	CHECK(!wrong || rdma_listen(listener, 1) == 0);
	struct rdma_cm_id *server = expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	CHECK(rdma_destroy_id(client) == 0 && rdma_destroy_id(server) == 0 && rdma_destroy_id(listener) == 0);
}
