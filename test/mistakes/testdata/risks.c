/* What works here, and may not on Linux. */
#include "mistake.h"

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

PROGRAM(deep_cq)
{
	MUST(ibv_destroy_cq(ibv_create_cq(context, wrong ? 32768 : 32767, NULL, NULL, 0)) == 0);
}

PROGRAM(controlled_qkey)
{
	create_ends(IBV_QPT_UD);
	a.attr.qkey = wrong ? 0x80010000 : 0x7fffffff;
	MUST(move(&a, IBV_QPS_INIT) == 0);
}

static void attach_many(int count, uint16_t lid)
{
	const union ibv_gid group = {.raw = {0xff, 0x0e, [15] = 1}};
	struct ibv_qp *qps[count];
	create_ends(IBV_QPT_UD);
	for (int i = 0; i < count; i++)
		MUST((qps[i] = ibv_create_qp(a.pd, &a.init)) && ibv_attach_mcast(qps[i], &group, lid) == 0);
	for (int i = 0; i < count; i++)
		MUST(ibv_detach_mcast(qps[i], &group, lid) == 0 && ibv_destroy_qp(qps[i]) == 0);
}

PROGRAM(crowded_group) { attach_many(wrong ? 57 : 56, 0); }

PROGRAM(unicast_lid) { attach_many(1, wrong ? 1 : 0xc001); }

static struct rdma_cm_id *bound_to(enum rdma_port_space space, const void *address)
{
	struct rdma_cm_id *id;
	MUST(rdma_create_id(rdma_create_event_channel(), &id, NULL, space) == 0 && rdma_bind_addr(id, (struct sockaddr *)address) == 0);
	return id;
}

static struct sockaddr_in loopback(int port)
{
	return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

static struct rdma_cm_id *await(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	MUST(rdma_get_cm_event(id->channel, &event) == 0 && event->event == type);
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

PROGRAM(low_port)
{
	struct sockaddr_in address = loopback(wrong ? 1023 : 1024);
	MUST(rdma_destroy_id(bound_to(RDMA_PS_TCP, &address)) == 0);
}

PROGRAM(ipv6_group)
{
	struct sockaddr_in address = loopback(0), four = {.sin_family = AF_INET, .sin_addr = {htonl(0xef000001)}};
	struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_addr.s6_addr = {0xff, 0x0e, [15] = 1}};
	struct rdma_cm_id *id = bound_to(RDMA_PS_UDP, &address);
	MUST(rdma_join_multicast(id, wrong ? (struct sockaddr *)&six : (struct sockaddr *)&four, NULL) == 0);
	MUST(rdma_destroy_id(id) == 0);
}

PROGRAM(connect_before_listen)
{
	struct sockaddr_in any = loopback(0);
	struct rdma_cm_id *listener = bound_to(RDMA_PS_TCP, &any), *client = bound_to(RDMA_PS_TCP, &any);
	MUST(wrong || rdma_listen(listener, 1) == 0);
	MUST(rdma_resolve_addr(client, NULL, rdma_get_local_addr(listener), 1000) == 0);
	MUST(rdma_resolve_route(await(client, RDMA_CM_EVENT_ADDR_RESOLVED), 1000) == 0);
	MUST(rdma_connect(await(client, RDMA_CM_EVENT_ROUTE_RESOLVED), &(struct rdma_conn_param){.qp_num = 9}) == 0);
	MUST(!wrong || rdma_listen(listener, 1) == 0);
	struct rdma_cm_id *server = await(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	MUST(rdma_destroy_id(client) == 0 && rdma_destroy_id(server) == 0 && rdma_destroy_id(listener) == 0);
}
