/* Addresses and events of rdma_cm. */
#pragma once

#include "check.h"

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

/* The address lasts until the end of the enclosing block. */
#define IPV4(text, port) \
	((struct sockaddr *)&(struct sockaddr_in){ \
		.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {inet_addr(text)}})
#define LOOPBACK(port) IPV4("127.0.0.1", port)

/* Takes the next event, which must be of the given type, and returns its id. */
static inline struct rdma_cm_id *expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	CHECK(!rdma_get_cm_event(channel, &event));
	if (event->event != type || event->status) {
		fprintf(stderr, "got %s with status %d, want %s\n", rdma_event_str(event->event), event->status,
			rdma_event_str(type));
		exit(1);
	}
	struct rdma_cm_id *id = event->id;
	CHECK(!rdma_ack_cm_event(event));
	return id;
}
