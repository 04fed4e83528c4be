/* A queue pair that is connected to itself. */
#pragma once

#include "qp.h"

struct loopback {
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
};

struct loopback loopback_open(const char *device);
void loopback_post_receive(struct loopback *l);
/* Sends one message and checks its bytes. */
void loopback_transfer(struct loopback *l);
void loopback_close(struct loopback *l);
/* Opens, transfers and closes. */
void transfer_once(const char *device);
