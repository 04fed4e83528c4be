/* Mirrors internal/control/proto, which says what each part means. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define ENV_SOCKET "RXED_SOCKET"
#define ENV_TOKEN "RXED_TOKEN"
#define ENV_SYSFS "RXED_SYSFS"
#define ENV_PIN "RXED_PIN"
#define SHIM_PREFIX "rxed-shim-"
#define NODE_CM "rdma_cm"

enum { PROTO_VERSION = 1, MAX_MESSAGE = 8192, MAX_QPS = 64 * 64 * 64, GUARD_ALIGNMENT = 1 << 16 };
enum { MARKER_MODE = 01613, MARKER_MODE_NOEXEC = 01602, MARKER_SIGNAL = 61 };

enum op {
	OP_HELLO = 1,
	OP_OPEN = 3,
	OP_WRITE,
	OP_CLOSED,
	OP_SYNC_COUNTERS,
	OP_POSTED = 11,
	OP_REFUSED_QP,
	OP_REFILL,
	OP_CLIENT_LIMIT,
	OP_PAGES_LOST,
	OP_FORKING,
	OP_POSTING,
	OP_ESCAPED,
	OP_IOCTL,
	OP_INHERIT,
	OP_NETLINK,
	OP_SYNC_CLOCK,
	OP_PIN,
	OP_MOVED,
	OP_COUNTERS,
	OP_ANNOUNCING,
};

struct request {
	uint32_t op;
	uint32_t arg;
	uint64_t file;
};

enum { STACK_SHIFT = 16, MAX_STACK = 4096, MAX_FRAMES = 32 };

struct frame {
	uint64_t offset, line;
	uint16_t build_id_length, module_length, function_length, file_length;
};

enum escape { ESCAPE_ENVIRONMENT, ESCAPE_PRELOAD, ESCAPE_SUDO, ESCAPE_STATIC };

enum action { ACTION_DONE, ACTION_SEND_FD, ACTION_WAIT };

struct reply {
	uint32_t error;
	uint32_t action;
	uint64_t addr;
	uint32_t length;
	int32_t arg;
};

enum bell_state { BELL_SLOW, BELL_READY, BELL_FAILED, BELL_ARMED, BELL_BACKLOGGED };

enum post_call { POST_SEND, POST_RECV, POST_SRQ_RECV, POST_BIND, POST_BATCH, POST_RECOVERED };

struct refused_post {
	uint64_t request;
	uint32_t call, error, sges, inline_bytes;
};

struct bell {
	_Atomic uint32_t watched, ring_arms, publishing;
	_Alignas(64) _Atomic uint64_t summary;
	_Alignas(64) _Atomic uint64_t groups[64];
	_Atomic uint64_t rung[64 * 64];
	_Atomic uint8_t states[MAX_QPS];
};

enum { HANDLE_KINDS = 16 };

struct handle_counts {
	uint32_t counts[HANDLE_KINDS];
};

struct inheritance {
	struct handle_counts handles;
	char device[64];
};

enum { MAX_MOVES = 256, MAX_PINNED_MAPPINGS = 8192 };
enum move_kind { MOVE_IN, MOVE_BACK, MOVE_BACK_IN_USE };
enum obstacle { OBSTACLE_NONE, OBSTACLE_MAPPINGS, OBSTACLE_UNSUPPORTED, OBSTACLE_FILE_LIMIT, OBSTACLE_FAILURE };

struct move {
	uint64_t addr, length, offset;
	uint32_t kind;
	_Atomic uint32_t obstacle;
	_Atomic uint64_t moved;
};

struct moves {
	_Atomic uint32_t count, done, more;
	struct move moves[MAX_MOVES];
};

struct shared {
	struct bell bell;
	_Atomic uint32_t event_epoch;
	_Atomic uint64_t last_pin;
	_Atomic uint32_t strict;
	struct moves moves;
	struct handle_counts handles;
};

enum page_loss {
	LOSS_UNMAPPED,
	LOSS_REMAPPED,
	LOSS_MAPPED_OVER,
	LOSS_DISCARDED,
	LOSS_REMOVED,
	LOSS_HEAP_SHRUNK,
	LOSS_DETACHED,
};

struct lost_pages {
	uint64_t addr, length, last_pin;
};

enum { EVENTS_WITHHELD = 1 };

/* These mirror internal/abi. */
enum { COMMAND_DESTROY_CQ = 20, COMMAND_DESTROY_QP = 27, COMMAND_DESTROY_SRQ = 35 };
