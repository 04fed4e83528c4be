/* Raw packet QPs, checksum offload and VLANs through the stock mlx4 provider. The argument names a case. */
#include "station.h"

#include <infiniband/mlx4dv.h>
#include <netinet/if_ether.h>
#include <netinet/ip_icmp.h>

static const uint8_t ONE[] = {2, 0, 0, 0, 0, 1}, OTHER[] = {2, 0, 0, 0, 0, 2}, GROUP[] = {1, 0, 0x5e, 0, 0, 9},
		     ALL[] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

/* Stations that go by the letters from a on. */
static struct station *listeners[8];

/* Sends a frame, and reports whether just the named listeners got it, once each. */
static bool reaches(struct station *from, struct frame f, const char *names)
{
	char got[SLOTS] = "";
	transmit(from, &f, sizeof(f), 0);
	for (int i = 0; listeners[i]; i++)
		for (struct station *s = listeners[i]; receive(s); got[strlen(got)] = 'a' + i)
			CHECK(!s->wc.status && s->wc.byte_len == sizeof(f) && !s->wc.wc_flags && !memcmp(s->last, &f, sizeof(f)));
	fprintf(stderr, "reached \"%s\"\n", got);
	return !strcmp(got, names);
}

static struct frame udp_to(const uint8_t *mac) { return frame_for(mac, "10.9.0.1", IPPROTO_UDP, 53); }

static void filters(void)
{
	struct station *from = open_raw(0), *a = listeners[0] = open_raw(1), *b = listeners[1] = open_raw(1),
		       *c = listeners[2] = open_raw(1);
	struct rule by_network = rule_for(NULL, 2), by_port = rule_for(ONE, 1);
	by_network.attr.num_of_specs = 2;
	by_network.ipv4.val.dst_ip = inet_addr("10.9.0.77"), by_network.ipv4.mask.dst_ip = inet_addr("255.255.255.0");
	by_port.attr.num_of_specs = 3;
	by_port.ports.val.dst_port = htons(53), by_port.ports.mask.dst_port = 0xffff;
	CHECK(reaches(from, udp_to(ONE), ""));
	steer(a, rule_for(ONE, 3));
	steer(b, by_network);
	struct ibv_flow *udp = steer(c, by_port);
	CHECK(reaches(from, udp_to(ONE), "c"));
	CHECK(reaches(from, udp_to(OTHER), "b"));
	CHECK(reaches(from, frame_for(ONE, "10.9.0.1", IPPROTO_UDP, 54), "b"));
	CHECK(reaches(from, frame_for(ONE, "10.9.0.1", IPPROTO_TCP, 53), "b"));
	CHECK(reaches(from, frame_for(ONE, "10.9.1.1", IPPROTO_TCP, 53), "a"));
	CHECK(reaches(from, frame_for(OTHER, "10.9.1.1", IPPROTO_UDP, 53), ""));

	by_port.ports.type = IBV_FLOW_SPEC_TCP;
	steer(a, by_port), steer(a, by_port), steer(b, by_port);
	CHECK(reaches(from, frame_for(ONE, "10.9.0.1", IPPROTO_TCP, 53), "ab"));
	CHECK(ibv_destroy_qp(c->qp) == EBUSY && !ibv_destroy_flow(udp));
	CHECK(reaches(from, udp_to(ONE), "b") && !ibv_destroy_qp(c->qp));
}

static void catch_alls(void)
{
	struct station *from = open_raw(0);
	for (int i = 0; i < 6; i++)
		listeners[i] = open_raw(1);
	struct rule copies = rule_for(NULL, 0);
	copies.attr.flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP;
	copies.eth.mask.dst_mac[0] = 1;
	union ibv_gid group = {};
	memcpy(&group.raw[10], GROUP, ETH_ALEN);
	steer(listeners[0], rule_of_type(IBV_FLOW_ATTR_ALL_DEFAULT));
	CHECK(reaches(from, udp_to(GROUP), "a"));
	steer(listeners[1], rule_of_type(IBV_FLOW_ATTR_MC_DEFAULT));
	steer(listeners[2], rule_of_type(IBV_FLOW_ATTR_SNIFFER));
	steer(listeners[3], copies);
	steer(listeners[4], rule_for(ONE, 0));
	CHECK(!ibv_attach_mcast(listeners[5]->qp, &group, 0));
	CHECK(reaches(from, udp_to(OTHER), "acd"));
	CHECK(reaches(from, udp_to(ONE), "cde"));
	CHECK(reaches(from, udp_to(ALL), "bc"));
	CHECK(reaches(from, udp_to(GROUP), "cf"));

	/* On their own port, the promiscuous do not hear what leaves it. */
	CHECK(reaches(listeners[0], udp_to(OTHER), "c"));
	CHECK(reaches(listeners[0], udp_to(ONE), "ce"));
	CHECK(reaches(listeners[5], udp_to(GROUP), "cf"));
	CHECK(ibv_destroy_qp(listeners[5]->qp) == EBUSY && !ibv_detach_mcast(listeners[5]->qp, &group, 0));
	CHECK(reaches(from, udp_to(GROUP), "bc"));
	listeners[6] = open_station(1, IBV_QPT_RAW_PACKET, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB);
	steer(listeners[6], rule_for(GROUP, 0));
	CHECK(reaches(listeners[0], udp_to(GROUP), "cg") && reaches(listeners[6], udp_to(GROUP), "bc"));
}

static void frames(void)
{
	struct station *from = open_raw(0), *to = open_raw(1);
	struct rule on_vlan = rule_for(ONE, 0);
	on_vlan.eth.val.vlan_tag = htons(5), on_vlan.eth.mask.vlan_tag = htons(0xfff);
	on_vlan.eth.val.ether_type = htons(ETHERTYPE_ARP), on_vlan.eth.mask.ether_type = 0xffff; /* which the card ignores */
	steer(to, on_vlan);
	static uint8_t frame[SLOT] = {2, 0, 0, 0, 0, 1, [12] = 0x81, 0, 0x60, 5, 0x88, 0xb5, 'h', 'i'};
	memset(to->in, 0xff, sizeof(to->in));
	transmit(from, frame, 20, IBV_SEND_INLINE);
	CHECK(receive(to) && to->wc.byte_len == ETH_ZLEN && !memcmp(to->last, frame, ETH_ZLEN));
	transmit(from, frame, 9018, 0);
	CHECK(receive(to) && to->wc.byte_len == 9018 && !memcmp(to->last, frame, 9018));
	frame[15] = 6;
	transmit(from, frame, 100, 0);
	CHECK(!receive(to));
}

/* Attachments are held to the limit of equal flows, also when they move to another port. */
static void crowds(void)
{
	enum { LIMIT = 256 };
	struct station *s = open_raw(0);
	const union ibv_gid group = {.raw[10] = 1};
	struct ibv_qp_attr second = {.qp_state = IBV_QPS_INIT, .port_num = 2};
	struct ibv_qp *qp;
	for (int i = 0; i <= 2 * LIMIT; i++) {
		struct ibv_qp_init_attr init = {
			.qp_type = IBV_QPT_RAW_PACKET, .send_cq = s->sends, .recv_cq = s->sends, .cap = {1, 1, 1, 1},
		};
		CHECK(qp = ibv_create_qp(s->qp->pd, &init));
		CHECK(ibv_attach_mcast(qp, &group, 0) == (i < 2 * LIMIT ? 0 : ENOMEM));
		CHECK(i > LIMIT || ibv_modify_qp(qp, &second, IBV_QP_STATE | IBV_QP_PORT) == (i < LIMIT ? 0 : ENOMEM));
	}
}

static void mistakes(void)
{
	struct station *s = open_raw(0);
	struct rule r = rule_for(ONE, 0x1000);
	CHECK(!ibv_create_flow(s->qp, &r.attr) && errno == EINVAL);
	r = rule_for(ONE, 0), r.attr.port = 2;
	CHECK(!ibv_create_flow(s->qp, &r.attr) && errno == EINVAL);
	r = rule_for(ONE, 0), r.attr.flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP;
	CHECK(!ibv_create_flow(s->qp, &r.attr) && errno == EINVAL);
	struct {
		struct ibv_flow_attr attr;
		struct ibv_flow_spec_ipv4_ext ipv4;
	} by_tos = {{.num_of_specs = 1, .port = 1}, {IBV_FLOW_SPEC_IPV4_EXT, sizeof(by_tos.ipv4), .mask.tos = 0xff}};
	CHECK(!ibv_create_flow(s->qp, &by_tos.attr) && errno == EINVAL);
	CHECK(ibv_modify_qp(s->qp, &(struct ibv_qp_attr){.qkey = 1}, IBV_QP_QKEY) == EINVAL);

	struct frame f = udp_to(ONE);
	steer(s, rule_for(ONE, 0));
	transmit(s, &f, sizeof(f), 0);
	CHECK(ibv_poll_cq(s->receives, 1, &s->wc) == 1);
	post_slot(s, s->wc.wr_id, sizeof(f) - 1);
	for (int i = 1; i <= SLOTS + 1; i++) {
		transmit(s, &f, sizeof(f), 0);
		CHECK(receive(s) && s->wc.status == (i == SLOTS ? IBV_WC_LOC_LEN_ERR : IBV_WC_SUCCESS));
	}
	CHECK(submit(s, (struct ibv_send_wr){}, &f, ETH_HLEN - 1) == IBV_WC_LOC_LEN_ERR);
}

/* Sends a packet with its checksums offloaded, and then what arrived with one byte after another changed. */
static void try_checksums(struct station *from, struct station *to, struct ibv_send_wr wr, const void *data, size_t length)
{
	uint8_t good[length], *arrived = to->last + (to->qp->qp_type == IBV_QPT_UD ? 40 : 0);
	CHECK(!submit(from, wr, data, length) && receive(to) && !(to->wc.wc_flags & IBV_WC_IP_CSUM_OK));
	CHECK(!memcmp(arrived, data, length));
	wr.send_flags = IBV_SEND_IP_CSUM;
	CHECK(!submit(from, wr, data, length) && receive(to) && to->wc.wc_flags & IBV_WC_IP_CSUM_OK);
	memcpy(good, arrived, length);
	wr.send_flags = 0;
	CHECK(!submit(from, wr, good, length) && receive(to) && to->wc.wc_flags & IBV_WC_IP_CSUM_OK);
	const size_t ttl = length - sizeof(struct ip_packet) + offsetof(struct iphdr, ttl), changes[] = {ttl, length - 1};
	for (int i = 0; i < 2; i++) {
		good[changes[i]]++;
		CHECK(!submit(from, wr, good, length) && receive(to) && !(to->wc.wc_flags & IBV_WC_IP_CSUM_OK));
		good[changes[i]]--;
	}
}

static void raw_checksums(void)
{
	struct station *from = open_raw(0), *to = open_raw(1);
	steer(to, rule_for(ONE, 0));
	struct frame udp = udp_to(ONE), tcp = frame_for(ONE, "10.9.0.1", IPPROTO_TCP, 80);
	try_checksums(from, to, (struct ibv_send_wr){}, &udp, sizeof(udp));
	try_checksums(from, to, (struct ibv_send_wr){}, &tcp, sizeof(tcp));
}

static struct ibv_send_wr datagram(struct station *from, struct station *to, struct ibv_ah_attr attr)
{
	struct ibv_ah *ah = ibv_create_ah(from->qp->pd, &attr);
	CHECK(ah);
	return (struct ibv_send_wr){.wr.ud = {ah, to->qp->qp_num, QKEY}};
}

static void ud_checksums(void)
{
	struct station *from = open_station(0, IBV_QPT_UD, 0), *to = open_station(1, IBV_QPT_UD, 0);
	struct ibv_port_attr port;
	CHECK(!ibv_query_port(to->context, 1, &port));
	struct __attribute__((packed)) {
		uint16_t type, reserved;
		struct ip_packet packet;
	} ipoib = {htons(ETHERTYPE_IP), 0, packet_for("10.9.0.50", "10.9.0.1", IPPROTO_UDP, 53)};
	try_checksums(from, to, datagram(from, to, (struct ibv_ah_attr){.dlid = port.lid, .port_num = 1}), &ipoib, sizeof(ipoib));
	struct ibv_qp_init_attr raw = {.qp_type = IBV_QPT_RAW_PACKET, .send_cq = to->sends, .recv_cq = to->sends, .cap = {1, 1, 1, 1}};
	CHECK(!ibv_create_qp(to->qp->pd, &raw) && errno == EOPNOTSUPP);
}

/* Devices 0 and 1 are on VLAN 100, and device 2 on another. */
static void vlan_datagrams(void)
{
	struct station *from = open_station(0, IBV_QPT_UD, 0), *near = open_station(1, IBV_QPT_UD, 0),
		       *far = open_station(2, IBV_QPT_UD, 0);
	struct ibv_ah_attr attr = {.is_global = 1, .port_num = 1, .sl = 5, .grh = {.sgid_index = 1, .hop_limit = 1}};
	CHECK(!ibv_query_gid(near->context, 1, 1, &attr.grh.dgid));
	uint16_t vlan;
	CHECK(!ibv_resolve_eth_l2_from_gid(from->context, &attr, (uint8_t[ETH_ALEN]){}, &vlan) && vlan == 100);
	CHECK(!submit(from, datagram(from, near, attr), "tagged", 6) && receive(near) && near->wc.sl == 5);
	struct mlx4dv_cq ring = {};
	CHECK(!mlx4dv_init_obj(&(struct mlx4dv_obj){.cq = {near->receives, &ring}}, MLX4DV_OBJ_CQ));
	struct mlx4_cqe *cqe = (struct mlx4_cqe *)((char *)ring.buf.buf + ring.cqe_size) - 1;
	CHECK(ntohl(cqe->vlan_my_qpn) & MLX4_CQE_VLAN_PRESENT_MASK && ntohs(cqe->sl_vid) == (5 << 13 | 100));
	struct ibv_send_wr offloaded = datagram(from, near, attr); /* which UD has on InfiniBand only */
	offloaded.opcode = IBV_WR_SEND, offloaded.send_flags = IBV_SEND_IP_CSUM;
	CHECK(ibv_post_send(from->qp, &offloaded, &(struct ibv_send_wr *){0}) == EINVAL);
	CHECK(!submit(from, datagram(from, far, attr), "tagged", 6) && !receive(far));

	inet_pton(AF_INET6, "::ffff:239.1.2.3", &attr.grh.dgid);
	CHECK(!ibv_attach_mcast(near->qp, &attr.grh.dgid, 0) && !ibv_attach_mcast(far->qp, &attr.grh.dgid, 0));
	struct ibv_send_wr to_group = datagram(from, near, attr);
	to_group.wr.ud.remote_qpn = 0xffffff;
	CHECK(!submit(from, to_group, "tagged", 6) && receive(near) && !receive(far));
}

/* Prints which of five frames arrive. */
static void numbered(void)
{
	struct station *from = open_raw(0), *to = open_raw(1);
	steer(to, rule_for(ONE, 0));
	struct frame f = udp_to(ONE), *got = (struct frame *)to->last;
	for (f.packet.data[0] = '1'; f.packet.data[0] <= '5'; f.packet.data[0]++)
		transmit(from, &f, sizeof(f), 0);
	do {
		await_receive(to);
		putchar(got->packet.data[0]);
	} while (got->packet.data[0] != '5');
	puts("");
}

static void answer_arp(struct station *s, struct ether_header *eth)
{
	struct ether_arp *arp = (struct ether_arp *)(eth + 1);
	in_addr_t ours = inet_addr("10.9.0.50");
	if (arp->arp_op != htons(ARPOP_REQUEST) || memcmp(arp->arp_tpa, &ours, sizeof(ours)))
		return;
	arp->arp_op = htons(ARPOP_REPLY);
	memcpy(arp->arp_tha, arp->arp_sha, ETH_ALEN), memcpy(arp->arp_tpa, arp->arp_spa, sizeof(ours));
	memcpy(arp->arp_sha, ONE, ETH_ALEN), memcpy(arp->arp_spa, &ours, sizeof(ours));
	transmit(s, eth, sizeof(*eth) + sizeof(*arp), 0);
}

/* Waits for an IP packet, as the host 10.9.0.50. Its frame is left addressed to the sender. */
static struct frame *await_packet(struct station *s, uint8_t protocol)
{
	for (struct frame *f = (struct frame *)s->last;;) {
		await_receive(s);
		memcpy(f->eth.ether_dhost, f->eth.ether_shost, ETH_ALEN), memcpy(f->eth.ether_shost, ONE, ETH_ALEN);
		if (f->eth.ether_type == htons(ETHERTYPE_ARP))
			answer_arp(s, &f->eth);
		else if (f->eth.ether_type == htons(ETHERTYPE_IP) && f->packet.ip.protocol == protocol)
			return f;
	}
}

/* Answers a ping from 10.9.0.1, and then knocks at a closed port there by UDP and by TCP. The kernel answers only if
 * the checksums are right. */
static void host(void)
{
	struct station *s = open_raw(0);
	steer(s, rule_for(ONE, 0));
	steer(s, rule_of_type(IBV_FLOW_ATTR_MC_DEFAULT));
	puts("ready"), fflush(stdout);
	struct frame *f = await_packet(s, IPPROTO_ICMP);
	struct icmphdr *icmp = (struct icmphdr *)(s->last + offsetof(struct frame, packet.udp));
	CHECK(icmp->type == ICMP_ECHO);
	uint32_t sum = ntohs(icmp->checksum) + (ICMP_ECHO << 8);
	icmp->type = ICMP_ECHOREPLY, icmp->checksum = htons(sum + (sum >> 16));
	f->packet.ip.daddr = f->packet.ip.saddr, f->packet.ip.saddr = inet_addr("10.9.0.50"), f->packet.ip.check = 0xbad;
	transmit(s, f, s->wc.byte_len, IBV_SEND_IP_CSUM);

	struct frame udp = frame_for(f->eth.ether_dhost, "10.9.0.1", IPPROTO_UDP, 4001),
		     tcp = frame_for(f->eth.ether_dhost, "10.9.0.1", IPPROTO_TCP, 4001);
	transmit(s, &udp, sizeof(udp), IBV_SEND_IP_CSUM);
	while (await_packet(s, IPPROTO_ICMP) && icmp->type == ICMP_ECHO) /* on a slow machine, ping asks again */
		continue;
	CHECK(icmp->type == ICMP_DEST_UNREACH && !(s->wc.wc_flags & IBV_WC_IP_CSUM_OK));
	transmit(s, &tcp, sizeof(tcp), IBV_SEND_IP_CSUM);
	CHECK(await_packet(s, IPPROTO_TCP)->packet.tcp.rst && s->wc.wc_flags & IBV_WC_IP_CSUM_OK);
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	RUN_CASE(argv[1], CASE(filters), CASE(catch_alls), CASE(frames), CASE(mistakes), CASE(raw_checksums),
		 CASE(ud_checksums), CASE(vlan_datagrams), CASE(numbered), CASE(host), CASE(crowds));
	puts("case passed");
	return 0;
}
