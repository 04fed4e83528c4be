/* A QP with all that it needs, and the frames that tests send. */
#pragma once
#include "qp.h"

#include <arpa/inet.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>

enum { SLOTS = 16, SLOT = 10000, QKEY = 7 };

struct station {
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	struct ibv_cq *sends, *receives;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	/* The last completion of a receive, and what it brought. */
	struct ibv_wc wc;
	uint8_t last[SLOT];
	uint8_t out[SLOT], in[SLOTS][SLOT];
};

static inline void post_slot(struct station *s, uint64_t slot, uint32_t length)
{
	struct ibv_sge sge = {(uintptr_t)s->in[slot], length, s->mr->lkey};
	struct ibv_recv_wr wr = {.wr_id = slot, .sg_list = &sge, .num_sge = 1}, *bad;
	CHECK(!ibv_post_recv(s->qp, &wr, &bad));
}

/* Returns a raw packet or UD QP on the device mlx4_N, in RTS and with its receives posted. */
static inline struct station *open_station(int device, enum ibv_qp_type type, uint32_t create_flags)
{
	struct station *s = calloc(1, sizeof(*s));
	struct ibv_pd *pd;
	char name[16];
	snprintf(name, sizeof(name), "mlx4_%d", device);
	CHECK(pd = ibv_alloc_pd(s->context = open_context(name)));
	CHECK((s->mr = ibv_reg_mr(pd, s, sizeof(*s), IBV_ACCESS_LOCAL_WRITE)) && (s->channel = ibv_create_comp_channel(s->context)));
	CHECK(s->sends = ibv_create_cq(s->context, SLOTS, NULL, NULL, 0));
	CHECK(s->receives = ibv_create_cq(s->context, SLOTS, NULL, s->channel, 0));
	struct ibv_qp_init_attr_ex init = {
		.qp_type = type, .send_cq = s->sends, .recv_cq = s->receives, .cap = {SLOTS, SLOTS, 1, 1, 200}, .sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS, .pd = pd, .create_flags = create_flags,
	};
	CHECK(s->qp = ibv_create_qp_ex(s->context, &init));
	struct ibv_qp_attr attr = {.qkey = QKEY};
	CHECK(!step_to(s->qp, IBV_QPS_INIT, attr));
	for (int slot = 0; slot < SLOTS; slot++)
		post_slot(s, slot, SLOT);
	CHECK(!step_to(s->qp, IBV_QPS_RTR, attr) && !step_to(s->qp, IBV_QPS_RTS, attr));
	return s;
}

static inline struct station *open_raw(int device) { return open_station(device, IBV_QPT_RAW_PACKET, 0); }

/* Returns the send's status, once all that it causes within the daemon has happened. */
static inline enum ibv_wc_status submit(struct station *s, struct ibv_send_wr wr, const void *data, uint32_t length)
{
	struct ibv_sge sge = {(uintptr_t)memcpy(s->out, data, length), length, s->mr->lkey};
	wr.opcode = IBV_WR_SEND, wr.sg_list = &sge, wr.num_sge = 1;
	CHECK(!ibv_post_send(s->qp, &wr, &(struct ibv_send_wr *){0}));
	struct ibv_wc wc;
	while (!ibv_poll_cq(s->sends, 1, &wc))
		continue;
	CHECK(!memcmp(s->out, data, length)); /* offloads leave the program's buffer alone */
	CHECK(!ibv_query_qp(s->qp, &(struct ibv_qp_attr){0}, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}));
	return wc.status;
}

static inline void transmit(struct station *s, const void *frame, uint32_t length, unsigned flags)
{
	CHECK(submit(s, (struct ibv_send_wr){.send_flags = flags}, frame, length) == IBV_WC_SUCCESS);
}

/* Takes one receive, if there is any. */
static inline bool receive(struct station *s)
{
	if (ibv_poll_cq(s->receives, 1, &s->wc) != 1)
		return false;
	memcpy(s->last, s->in[s->wc.wr_id], SLOT);
	post_slot(s, s->wc.wr_id, SLOT);
	return true;
}

static inline void await_receive(struct station *s)
{
	while (CHECK(!ibv_req_notify_cq(s->receives, 0)), !receive(s)) {
		CHECK(!ibv_get_cq_event(s->channel, &s->receives, &(void *){0}));
		ibv_ack_cq_events(s->receives, 1);
	}
}

/* An odd length, so that the checksum has a byte left over. */
struct __attribute__((packed)) ip_packet {
	struct iphdr ip;
	union {
		struct udphdr udp;
		struct tcphdr tcp;
	};
	char data[21];
};

struct __attribute__((packed)) frame {
	struct ether_header eth;
	struct ip_packet packet;
};

/* Returns a UDP datagram or a TCP SYN, with nonsense for its checksums. */
static inline struct ip_packet packet_for(const char *src, const char *dst, uint8_t protocol, uint16_t port)
{
	struct ip_packet p = {
		.ip = {.version = 4, .ihl = 5, .tot_len = htons(sizeof(p)), .ttl = 64, .protocol = protocol, .check = 0xbad,
		       .saddr = inet_addr(src), .daddr = inet_addr(dst)},
		.data = "offloaded checksums!!",
	};
	if (protocol == IPPROTO_TCP)
		p.tcp = (struct tcphdr){.source = htons(4000), .dest = htons(port), .doff = 5, .syn = 1, .window = 1, .check = 0xbad};
	else
		p.udp = (struct udphdr){.source = htons(4000), .dest = htons(port), .len = htons(sizeof(p) - sizeof(p.ip)), .check = 0xbad};
	return p;
}

static inline struct frame frame_for(const uint8_t *mac, const char *dst, uint8_t protocol, uint16_t port)
{
	struct frame f = {{.ether_shost = {2, 0, 0, 0, 0, 0xaa}, .ether_type = htons(ETHERTYPE_IP)},
			  packet_for("10.9.0.50", dst, protocol, port)};
	memcpy(f.eth.ether_dhost, mac, ETH_ALEN);
	return f;
}

/* A flow's specifications are the first attr.num_of_specs of these. */
struct rule {
	struct ibv_flow_attr attr;
	struct ibv_flow_spec_eth eth;
	struct ibv_flow_spec_ipv4 ipv4;
	struct ibv_flow_spec_tcp_udp ports;
};

/* mac may be NULL. */
static inline struct rule rule_for(const uint8_t *mac, int priority)
{
	struct rule r = {
		.attr = {.size = sizeof(r), .priority = priority, .num_of_specs = 1, .port = 1},
		.eth = {IBV_FLOW_SPEC_ETH, sizeof(r.eth)},
		.ipv4 = {IBV_FLOW_SPEC_IPV4, sizeof(r.ipv4)},
		.ports = {IBV_FLOW_SPEC_UDP, sizeof(r.ports)},
	};
	if (mac) {
		memcpy(r.eth.val.dst_mac, mac, ETH_ALEN);
		memset(r.eth.mask.dst_mac, 0xff, ETH_ALEN);
	}
	return r;
}

static inline struct rule rule_of_type(enum ibv_flow_attr_type type)
{
	return (struct rule){.attr = {.type = type, .size = sizeof(struct ibv_flow_attr), .port = 1}};
}

static inline struct ibv_flow *steer(struct station *s, struct rule r)
{
	struct ibv_flow *flow = ibv_create_flow(s->qp, &r.attr);
	CHECK(flow);
	return flow;
}
