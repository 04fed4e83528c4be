/*
 * Small programs that each make one mistake, linked into one executable:
 *
 *	mistake DEVICE NAME wrong|right
 *
 * With "right" a program does the same thing correctly. Either way it prints
 * what the verbs told it, one word for each result.
 */
#pragma once

#include "qp.h"

#define PROGRAM(name) \
	void name(bool wrong); \
	void name(bool wrong)

enum {
	SIZE = 8192,
	DEPTH = 16,
	QKEY = 0x1111,
	PSN = 0x100,
	WR_ID = 7,
	ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
};

extern struct ibv_context *context;

/* One end of a conversation. A program may change attr and the masks before they are used. */
struct end {
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct ibv_ah *ah;
	char *buffer;
	uint32_t depth; /* of the send queue, if not DEPTH */
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	int masks[IBV_QPS_RTS + 1];
	struct ibv_sge sge;
	struct ibv_send_wr wr;
};

/* a sends, and b answers. What is left of them is destroyed when the program returns. */
extern struct end a, b;

/* Makes both ends, in RESET, with the attributes that would connect them. */
void create_ends(enum ibv_qp_type type);
/* Returns the errno of one transition. */
int move(struct end *e, enum ibv_qp_state state);
/* Takes the QP through every state up to the given one. */
void advance(struct end *e, enum ibv_qp_state state);
void connect_ends(void);
/* Fills in a.wr and a.sge, for the start of both buffers. */
void prepare(enum ibv_wr_opcode opcode, uint32_t length);
/* Makes and connects both ends, and prepares a request. */
void start(enum ibv_qp_type type, enum ibv_wr_opcode opcode, uint32_t length);
/* Posts a.wr, and returns the errno. */
int post(void);
/* Posts a receive at b. */
void receive(uint32_t length);
enum ibv_wc_status await_completion(struct end *e);
/* Waits until the device has dealt with all that a has posted without needing an answer. */
void settle(void);
/* Waits until the test has made the file "explained". */
void await_explanation(void);

void print_errno(int error);
void print_completion(struct end *e);
/* Posts a.wr, and prints its completion, or the post's errno. */
void post_and_print(void);
/* Prints the completion that an end has by now, and says whether there was one. */
bool print_if_completed(struct end *e);
/* Prints the completion that b has by now, or "nothing". */
void print_arrival(void);
