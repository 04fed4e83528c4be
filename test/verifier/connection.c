/* Makes the verbs objects, within the device's limits, and connects them to the peer's. */
#include "verifier.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEVICE_ATOMIC_WRITE (1ull << 40)
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

#define CREATE(call) ({ __auto_type made = (call); if (!made) fail("%s: %m", #call); made; })
#define MUST(call) ({ int err = (call); if (err) fail("%s: %s", #call, strerror(err > 0 ? err : errno)); })

enum { VENDOR_MELLANOX = 0x02c9 };

static struct ibv_context *open_device(const char *name)
{
	struct ibv_device **list = CREATE(ibv_get_device_list(NULL)), **d = list;

	while (*d && name && strcmp(name, ibv_get_device_name(*d)))
		d++;
	if (!*d)
		fail("there is no device %s", name ? name : "at all");
	struct ibv_context *context = CREATE(ibv_open_device(*d));
	ibv_free_device_list(list);
	return context;
}

static bool is_ipv4(const union ibv_gid *gid)
{
	return IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)gid);
}

static bool is_twin(const struct connection *c, const union ibv_gid *gid, int index)
{
	union ibv_gid other;
	return !ibv_query_gid(c->context, 1, index, &other) && !memcmp(&other, gid, sizeof(*gid));
}

/* Prefers the TCP connection's address, then another of its family. */
static int choose_gid(const struct connection *c, int table_size)
{
	union ibv_gid wanted = socket_address(c->socket), gid;
	int fallback = -1;

	for (int i = 0; i < table_size; i++) {
		if (ibv_query_gid(c->context, 1, i, &gid) || !gid.global.interface_id)
			continue;
		/* A table that has an address twice lists it as RoCE v1 first. */
		if (!memcmp(&gid, &wanted, sizeof(gid)))
			return is_twin(c, &gid, i + 1) ? i + 1 : i;
		if (fallback < 0 && is_ipv4(&gid) == is_ipv4(&wanted) && !IN6_IS_ADDR_LINKLOCAL((struct in6_addr *)&gid))
			fallback = i;
	}
	if (fallback < 0)
		fail("the device has no GID of the address's family; choose one with --gid");
	return fallback;
}

static void describe_port(struct connection *c)
{
	struct ibv_port_attr port;

	MUST(ibv_query_port(c->context, 1, &port));
	c->self.lid = port.lid;
	c->self.mtu = MIN(128u << port.active_mtu, c->opt->mtu);
	c->gid_index = c->opt->gid_index;
	c->has_grh = port.link_layer == IBV_LINK_LAYER_ETHERNET || c->gid_index >= 0;
	if (!c->has_grh)
		return;
	if (c->gid_index < 0)
		c->gid_index = choose_gid(c, port.gid_tbl_len);
	MUST(ibv_query_gid(c->context, 1, c->gid_index, &c->self.gid));
}

static uint32_t supported_ops(const struct ibv_device_attr_ex *device, enum ibv_qp_type type)
{
	uint32_t ops = BIT(OP_SEND) | BIT(OP_SEND_IMM);

	if (type != IBV_QPT_UD)
		ops |= BIT(OP_WRITE) | BIT(OP_WRITE_IMM);
	if (type != IBV_QPT_RC)
		return ops;
	ops |= BIT(OP_READ);
	if (device->orig_attr.atomic_cap != IBV_ATOMIC_NONE)
		ops |= BIT(OP_COMPARE_SWAP) | BIT(OP_FETCH_ADD);
	if (device->device_cap_flags_ex & DEVICE_ATOMIC_WRITE)
		ops |= BIT(OP_ATOMIC_WRITE);
	if (device->orig_attr.device_cap_flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B))
		ops |= WINDOW_OPS;
	return ops;
}

static struct arena register_arena(struct connection *c, int access)
{
	uint8_t *bytes = allocate(c->arena_size);

	return (struct arena){bytes, CREATE(ibv_reg_mr(c->pd, bytes, c->arena_size, IBV_ACCESS_LOCAL_WRITE | access))};
}

static void create_qp(struct connection *c, const struct ibv_device_attr *device)
{
	const struct workload *w = &c->opt->work;
	struct endpoint *self = &c->self;

	/*
	 * No query tells the inline limit, and max_sge is the lesser of the send
	 * and receive limits. Every NIC that we know takes what is asked here, so
	 * nothing needs to be probed by calls that fail.
	 */
	self->send_pieces = MAX_PIECES;
	self->recv_pieces = MIN(MAX_PIECES, c->opt->srq ? device->max_srq_sge : device->max_sge);
	self->read_pieces = device->max_sge_rd > 0 ? MIN(MAX_PIECES, device->max_sge_rd) : 1;
	self->inline_bytes = device->max_sge < MAX_PIECES ? 96 : 200;
	self->read_depth = MIN(4, MIN(device->max_qp_rd_atom, device->max_qp_init_rd_atom));

	if (c->opt->srq) {
		struct ibv_srq_init_attr attr = {.attr = {.max_wr = w->depth, .max_sge = self->recv_pieces}};
		c->srq = CREATE(ibv_create_srq(c->pd, &attr));
	}
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = c->cq, .recv_cq = c->cq, .srq = c->srq, .qp_type = w->qp_type,
		.cap = {w->depth, w->depth, self->send_pieces, self->recv_pieces, self->inline_bytes},
		.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = c->pd,
	};
	if (self->ops & BIT(OP_ATOMIC_WRITE)) {
		attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		attr.send_ops_flags = IBV_QP_EX_WITH_ATOMIC_WRITE;
	}
	c->qp = CREATE(ibv_create_qp_ex(c->context, &attr));
	self->qpn = c->qp->qp_num;
	/* Close to the end, so that every run sees the PSN wrap. */
	self->psn = 0xffffff - (w->seed * 31 + c->opt->listen * 17) % 200;
}

static void create_objects(struct connection *c)
{
	const struct workload *w = &c->opt->work;
	struct ibv_device_attr_ex device;

	MUST(ibv_query_device_ex(c->context, NULL, &device));
	c->refuses_empty_sge = device.orig_attr.vendor_id == VENDOR_MELLANOX;
	c->self.ops = supported_ops(&device, w->qp_type) & w->ops;
	c->pd = CREATE(ibv_alloc_pd(c->context));
	if (c->opt->events)
		c->channel = CREATE(ibv_create_comp_channel(c->context));
	c->cq = CREATE(ibv_create_cq(c->context, 2 * w->depth, NULL, c->channel, 0));

	int access = REMOTE_ACCESS;
	if (c->self.ops & BIT(OP_BIND)) {
		access |= IBV_ACCESS_MW_BIND;
		c->window = CREATE(ibv_alloc_mw(c->pd, IBV_MW_TYPE_2));
	}
	c->arena_size = 3 * w->max_size + 65536;
	c->local = register_arena(c, 0);
	c->exposed = register_arena(c, access);
	c->self.exposed_address = (uintptr_t)c->exposed.bytes;
	c->self.rkey = c->exposed.mr->rkey;
	create_qp(c, &device.orig_attr);
}

static void connect_qp(struct connection *c)
{
	enum ibv_qp_type type = c->opt->work.qp_type;
	struct ibv_qp_attr a = {
		.port_num = 1, .qkey = QKEY, .qp_access_flags = REMOTE_ACCESS,
		.ah_attr = {.is_global = c->has_grh, .dlid = c->peer.lid, .port_num = 1},
		.path_mtu = IBV_MTU_256, .dest_qp_num = c->peer.qpn, .rq_psn = c->peer.psn, .sq_psn = c->self.psn,
		.max_rd_atomic = MIN(c->self.read_depth, c->peer.read_depth), .max_dest_rd_atomic = c->self.read_depth,
		.min_rnr_timer = 1, .timeout = c->opt->ack_timeout, .retry_cnt = 7, .rnr_retry = 7,
	};
	int init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT, rtr = IBV_QP_STATE, rts = IBV_QP_STATE | IBV_QP_SQ_PSN;

	if (c->has_grh)
		a.ah_attr.grh = (struct ibv_global_route){.dgid = c->peer.gid, .sgid_index = c->gid_index, .hop_limit = 64};
	while (256u << a.path_mtu <= MIN(c->self.mtu, c->peer.mtu))
		a.path_mtu++;
	if (type == IBV_QPT_UD) {
		init |= IBV_QP_QKEY;
		c->ah = CREATE(ibv_create_ah(c->pd, &a.ah_attr));
	} else {
		init |= IBV_QP_ACCESS_FLAGS;
		rtr |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	}
	if (type == IBV_QPT_RC) {
		rtr |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		rts |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	}
	a.qp_state = IBV_QPS_INIT;
	MUST(ibv_modify_qp(c->qp, &a, init));
	a.qp_state = IBV_QPS_RTR;
	MUST(ibv_modify_qp(c->qp, &a, rtr));
	a.qp_state = IBV_QPS_RTS;
	MUST(ibv_modify_qp(c->qp, &a, rts));
}

void connection_open(struct connection *c, const struct options *opt)
{
	struct workload theirs;

	*c = (struct connection){.opt = opt, .context = open_device(opt->device)};
	c->socket = socket_open(opt);
	socket_exchange(c->socket, &opt->work, &theirs, sizeof(theirs));
	if (memcmp(&opt->work, &theirs, sizeof(theirs)))
		fail("the peer has another --type, --ops, --seed, --depth or --max-size");
	describe_port(c);
	create_objects(c);
	socket_exchange(c->socket, &c->self, &c->peer, sizeof(c->peer));
	connect_qp(c);
}

void connection_close(struct connection *c)
{
	if (c->window)
		MUST(ibv_dealloc_mw(c->window));
	MUST(ibv_destroy_qp(c->qp));
	if (c->ah)
		MUST(ibv_destroy_ah(c->ah));
	if (c->srq)
		MUST(ibv_destroy_srq(c->srq));
	MUST(ibv_destroy_cq(c->cq));
	if (c->channel)
		MUST(ibv_destroy_comp_channel(c->channel));
	MUST(ibv_dereg_mr(c->local.mr));
	MUST(ibv_dereg_mr(c->exposed.mr));
	MUST(ibv_dealloc_pd(c->pd));
	MUST(ibv_close_device(c->context));
	free(c->local.bytes);
	free(c->exposed.bytes);
	close(c->socket);
}
