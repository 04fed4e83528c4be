/*
 * The checks of "rxed doctor" that only a C program can make. They are part of
 * the shim so that they need no compiler: any dynamic program that is started
 * with ENV_PROBE set makes one check in place of its own work, and exits.
 */
#include "shim.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "probe_abi.h"

static _Noreturn void finish(int status, const char *what, const char *why)
{
	dprintf(STDOUT_FILENO, "%s: %s\n", what, why);
	_exit(status);
}

static void load(const char *library)
{
	if (!dlopen(library, RTLD_NOW | RTLD_GLOBAL))
		finish(PROBE_NO_LIBRARY, "dlopen", dlerror());
}

/* Finds a function as a program's own reference would, so that the shim's hooks apply. */
static void *find(const char *name)
{
	void *function = dlsym(RTLD_DEFAULT, name);
	if (!function)
		finish(PROBE_NO_LIBRARY, name, "the installed library is too old to have it");
	return function;
}

static void *made(const char *what, void *object)
{
	if (!object)
		finish(PROBE_FAILED, what, strerror(errno));
	return object;
}

/* Verbs return an errno, and other functions -1. */
static void done(const char *what, int result)
{
	if (result)
		finish(PROBE_FAILED, what, strerror(result > 0 ? result : errno));
}

/* These call a function with the given list of parameter types, and end the probe if it fails. */
#define MAKE(name, types, ...) made(#name, ((void *(*)types)find(#name))(__VA_ARGS__))
#define DO(name, types, ...) done(#name, ((int(*) types)find(#name))(__VA_ARGS__))

static void open_nodes(void)
{
	const char *nodes[] = {"/dev/infiniband/uverbs0", "/dev/infiniband/rdma_cm"};
	for (size_t i = 0; i < sizeof(nodes) / sizeof(*nodes); i++)
		done(nodes[i], open(nodes[i], O_RDWR) < 0 ? -1 : 0);
}

static void connect_to_itself(void *context, struct probe_qp *qp)
{
	enum { PORT = 1, IPV4_GID = 1 };
	struct probe_qp_attr attr = {
		.port_num = PORT, .path_mtu = PROBE_MTU_1024, .dest_qp_num = qp->qp_num,
		.ah_attr = {.is_global = 1, .port_num = PORT, .sgid_index = IPV4_GID, .hop_limit = 1},
		.min_rnr_timer = 12, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7, .max_rd_atomic = 1, .max_dest_rd_atomic = 1,
	};
	DO(ibv_query_gid, (void *, uint8_t, int, void *), context, PORT, IPV4_GID, attr.ah_attr.dgid);
	const int masks[] = {[PROBE_QPS_INIT] = PROBE_INIT_MASK, PROBE_RTR_MASK, PROBE_RTS_MASK};
	for (attr.qp_state = PROBE_QPS_INIT; attr.qp_state <= PROBE_QPS_RTS; attr.qp_state++)
		DO(ibv_modify_qp, (void *, void *, int), qp, &attr, masks[attr.qp_state]);
}

/* The doctor ends a probe that waits for too long. */
static void await_completion(struct verbs_public_context *context, void *cq)
{
	struct probe_wc wc;
	int count;
	while ((count = context->poll_cq(cq, 1, &wc)) == 0)
		usleep(100);
	done("ibv_poll_cq", count < 0 ? EIO : 0);
	if (wc.status)
		finish(PROBE_FAILED, "a completion", MAKE(ibv_wc_status_str, (int), wc.status));
}

/* Sends a message between two private buffers, over the first device. */
static void move_data(void)
{
	enum { SIZE = 256 << 10 };
	load("libibverbs.so.1");
	void **devices = MAKE(ibv_get_device_list, (int *), NULL);
	if (!devices[0])
		finish(PROBE_NO_PROVIDER, "ibv_get_device_list", "no provider takes the device");
	struct verbs_public_context *context = MAKE(ibv_open_device, (void *), devices[0]);
	void *pd = MAKE(ibv_alloc_pd, (void *), context);
	void *cq = MAKE(ibv_create_cq, (void *, int, void *, void *, int), context, 4, NULL, NULL, 0);
	struct probe_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = PROBE_QPT_RC, .sq_sig_all = 1,
	};
	void *qp = MAKE(ibv_create_qp, (void *, void *), pd, &init);
	connect_to_itself(context, qp);

	uint8_t *from = made("calloc", calloc(2, SIZE)), *to = from + SIZE;
	for (size_t i = 0; i < SIZE; i++)
		from[i] = 1 + i % 251;
	struct probe_mr *mr = MAKE(ibv_reg_mr, (void *, void *, size_t, int), pd, from, 2 * SIZE, PROBE_ACCESS_LOCAL_WRITE);
	struct probe_sge source = {(uintptr_t)from, SIZE, mr->lkey}, target = {(uintptr_t)to, SIZE, mr->lkey};
	struct probe_wr recv = {.sg_list = &target, .num_sge = 1}, *bad;
	struct probe_wr send = {.sg_list = &source, .num_sge = 1, .opcode = PROBE_WR_SEND};
	done("ibv_post_recv", context->post_recv(qp, &recv, &bad));
	done("ibv_post_send", context->post_send(qp, &send, &bad));
	await_completion(context, cq);
	await_completion(context, cq);
	if (memcmp(from, to, SIZE) != 0)
		finish(PROBE_FAILED, "a SEND", "it completed, but its data did not arrive");
}

/* Returns the id of the next event, which must be of the given type. */
static void *await_event(void *channel, int type)
{
	struct probe_cm_event *event;
	DO(rdma_get_cm_event, (void *, void *), channel, &event);
	if (event->event != type)
		finish(PROBE_FAILED, "an unexpected event", MAKE(rdma_event_str, (int), event->event));
	void *id = event->id;
	DO(rdma_ack_cm_event, (void *), event);
	return id;
}

/* Connects two ids. They name QPs that do not exist, which the handshake never uses. */
static void make_connection(void)
{
	enum { TIMEOUT_MS = 5000, PORT = 7471 };
	load("librdmacm.so.1");
	void *channel = MAKE(rdma_create_event_channel, (void), );
	void *listener, *client;
	DO(rdma_create_id, (void *, void **, void *, int), channel, &listener, NULL, PROBE_PS_TCP);
	DO(rdma_create_id, (void *, void **, void *, int), channel, &client, NULL, PROBE_PS_TCP);
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PORT), .sin_addr = {htonl(INADDR_LOOPBACK)}};
	DO(rdma_bind_addr, (void *, void *), listener, &address);
	DO(rdma_listen, (void *, int), listener, 1);
	DO(rdma_resolve_addr, (void *, void *, void *, int), client, NULL, &address, TIMEOUT_MS);
	await_event(channel, PROBE_ADDR_RESOLVED);
	DO(rdma_resolve_route, (void *, int), client, TIMEOUT_MS);
	await_event(channel, PROBE_ROUTE_RESOLVED);
	DO(rdma_connect, (void *, void *), client, &(struct probe_conn_param){.qp_num = 2});
	void *server = await_event(channel, PROBE_CONNECT_REQUEST);
	DO(rdma_accept, (void *, void *), server, &(struct probe_conn_param){.qp_num = 3});
	await_event(channel, PROBE_CONNECT_RESPONSE);
	DO(rdma_establish, (void *), client);
	await_event(channel, PROBE_ESTABLISHED);
}

/* This file is linked last, so the shim's other constructors have run. */
__attribute__((constructor)) static void probe(void)
{
	const char *check = getenv(ENV_PROBE);
	if (!check)
		return;
	if (strcmp(check, "nodes") == 0)
		open_nodes();
	else if (strcmp(check, "verbs") == 0)
		move_data();
	else if (strcmp(check, "cm") == 0)
		make_connection();
	else
		return;
	_exit(PROBE_PASSED);
}
