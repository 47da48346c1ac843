/*
 * A connection stress tool, written like any other program on libibcm, libibat and libibverbs. Any
 * failure ends it with a message; the connection manager then tells the other side.
 */
#pragma once

#include <infiniband/cm.h>

#include "base/clock.h"
#include "base/util.h"
#include "tools/cmpost/parameters.h"
#include "tools/common/die.h"
#include "wire/port.h"

#define RETRY_FOREVER 7

/* The private data of a REQ, in network order. */
struct greeting {
	uint32_t magic;
	uint32_t connections; /* How many this client makes. */
	uint32_t size;
	uint32_t count;
};

#define GREETING_MAGIC 0x636d7031

/* The private data of a REJ is a sentence for the user. */

struct connection {
	struct ib_cm_id *id;
	struct ibv_qp *qp;
	uint32_t count; /* Of the messages that it is to carry. */
	uint32_t posted;
	uint32_t sent;
	uint32_t received;
	uint32_t last_length;
	bool is_closing;
	uint64_t began_ns; /* The REQ, or the latest message. */
};

struct tool;

/* What differs between the two sides. */
struct role {
	void (*on_event)(struct tool *tool, const struct ib_cm_event *event);
	/* A send or a receive has completed, and has been counted. */
	void (*on_completion)(struct tool *tool, struct connection *connection, bool is_receive);
};

struct tool {
	const struct role *role;
	uint64_t parameters[PARAMETER_TOTAL];
	uint32_t total; /* Connections. */
	struct connection *connections;

	struct ibv_context *context;
	struct ib_cm_device *cm;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *send_cq;
	struct ibv_cq *receive_cq;
	struct ibv_mr *mr;
	uint32_t size; /* Each connection has two buffers of this size. */

	uint32_t connected;
	uint32_t closed;
	uint64_t echoed;
	uint64_t progress_shown_ns;
};

/* tool.c */

__attribute__((noreturn)) void die_of_event(const struct ib_cm_event *event);

void tool_open(struct tool *tool);
void tool_make_buffers(struct tool *tool, uint32_t size);
void tool_close(struct tool *tool);

/* Handles what is ready, and returns whether anything was. */
bool tool_poll(struct tool *tool);
/* Sleeps if nothing is ready. Returns false if that lasted @timeout_ms, which may be -1. */
bool tool_turn(struct tool *tool, int timeout_ms);

uint8_t *connection_buffer(const struct tool *tool, const struct connection *connection,
			   uint32_t which);
void connection_create_qp(struct tool *tool, struct connection *connection);
/* Takes the QP to @state, as the connection manager says. */
void connection_move_qp(struct connection *connection, enum ibv_qp_state state);
void connection_receive(struct tool *tool, struct connection *connection, uint32_t buffer);
void connection_send(struct tool *tool, struct connection *connection, uint32_t buffer,
		     uint32_t length);

/* report.c */

/* A fair sample of any number of durations. */
struct samples {
	uint64_t *kept_ns;
	uint64_t seen;
	uint64_t longest_ns;
	uint64_t random;
};

void samples_add(struct samples *samples, uint64_t duration_ns);
/* Prints a line of percentiles, and frees the samples. */
void samples_report(struct samples *samples, const char *name);
void report_rate(uint64_t count, const char *what, uint64_t duration_ns);

/* On a terminal only. */
void progress_show(struct tool *tool);
void progress_erase(void);

void run_client(struct tool *tool);
void run_server(struct tool *tool);
