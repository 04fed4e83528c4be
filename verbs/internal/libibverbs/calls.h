/* What cgo cannot say: macros, unions, addresses that are numbers, and loops that must be one call. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

/* These are younger than some of the headers that this builds with. */
enum { OPCODE_FLUSH = 14, OPCODE_ATOMIC_WRITE = 15, WITH_FLUSH = 1 << 11, WITH_ATOMIC_WRITE = 1 << 12 };

enum { POLL_BATCH = 256 };

struct send {
	/* Go fills in its wr_id, sg_list, num_sge, opcode and send_flags, and post_sends the rest. */
	struct ibv_send_wr wr;
	/* The length is that of a flush or a bind. */
	uint64_t remote_addr, compare_add, swap, length;
	/* The operand is the immediate data in network order, the key to invalidate, or a window's new key. */
	uint32_t operand, rkey, qpn, qkey, srqn, access;
	uint8_t placement, selectivity;
	struct ibv_ah *ah;
	struct ibv_mw *mw;
	struct ibv_mr *mr;
};

struct completion {
	uint64_t id, ticks, wall_clock;
	uint32_t status, opcode, flags, vendor_error, length, operand, qpn, source_qpn;
	uint16_t slid;
	uint8_t sl;
};

/* The error is as the provider gave it, and count says how many requests it took before that. */
struct posted {
	int count, error;
};

struct event {
	uint64_t element;
	uint32_t type;
	int error;
};

struct posted post_sends(struct ibv_qp *qp, struct send *sends, int count);
/* Posts to the SRQ if there is one. */
struct posted post_receives(struct ibv_qp *qp, struct ibv_srq *srq, struct ibv_recv_wr *receives, int count);
void ring_doorbell(struct ibv_qp *qp);

/* Both return the number of completions, or a negative errno. The fields are those that the CQ was created with. */
int poll_plain(struct ibv_cq *cq, struct completion *out, int room);
int poll_stamped(struct ibv_cq *cq, uint64_t fields, struct completion *out, int room);

/* Both acknowledge the event, so that destroying an object never waits for Go. */
struct event next_async_event(struct ibv_context *context);
struct event next_cq_event(struct ibv_comp_channel *channel);

/* The id comes back as the element of the object's events. With no fields, the CQ is a plain one. */
struct ibv_cq *create_cq(struct ibv_context *context, int depth, uintptr_t id, struct ibv_comp_channel *channel,
			 uint64_t fields);
struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr, uintptr_t id);
struct ibv_qp *open_qp(struct ibv_xrcd *xrcd, uint32_t qpn, uintptr_t id);
struct ibv_srq *create_srq(struct ibv_srq_init_attr_ex *attr, uintptr_t id);

struct ibv_mr *reg_mr(struct ibv_pd *pd, uintptr_t start, size_t length, uint64_t iova, unsigned access);
int rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, uintptr_t start, size_t length, int access);
int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr);

/* Returns the path of the library that drives a context, or NULL. */
const char *provider_path(struct ibv_context *context);
