/* What the tests of rdma_cm share. They are ordinary programs on the stock librdmacm. */
#pragma once

#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>

#include "harness.h"

#define REJECT_NO_LISTENER 8
#define REJECT_CONSUMER 28

#define assert_fails(call, error)               \
	do {                                    \
		errno = 0;                      \
		assert_int_equal(call, -1);     \
		assert_int_equal(errno, error); \
	} while (0)

/* An event, copied and already acknowledged. */
struct seen {
	struct rdma_cm_event event;
	uint8_t data[256];
};

/* Ids on channels of their own. They need no QP: these connect made-up QP numbers. */
struct cm_link {
	struct rdma_cm_id *listener, *client, *server;
};

/* A numeric IPv4 or IPv6 address. The result lasts for a few calls. */
struct sockaddr *ip(const char *text, uint16_t port);
uint16_t port_of(struct rdma_cm_id *id);
void assert_address(const struct sockaddr *address, const char *text, uint16_t port);

/* On a new channel. */
struct rdma_cm_id *new_id(enum rdma_port_space space);
struct rdma_cm_id *new_id_on(struct rdma_event_channel *channel, enum rdma_port_space space);
/* Destroys the id and its channel. */
void end_id(struct rdma_cm_id *id);

/* Takes the next event of @id's channel, and asserts its type. */
#define expect_cm(id, type) expect_cm_at((id)->channel, RDMA_CM_EVENT_##type, __FILE__, __LINE__)
struct seen expect_cm_at(struct rdma_event_channel *channel, enum rdma_cm_event_type type,
			 const char *file, int line);
#define assert_no_event(id) assert_false(readable_within((id)->channel->fd, QUIET_MS))

struct rdma_cm_id *listen_at(enum rdma_port_space space, struct sockaddr *address, int backlog);
/* Resolves the address and the route, and returns @id. */
struct rdma_cm_id *route_to(struct rdma_cm_id *id, struct sockaddr *address);
/* Parameters with a QP number that nothing else has. */
struct rdma_conn_param *fresh_param(void);
/* Returns a new id whose request is on its way. */
struct rdma_cm_id *dial(struct sockaddr *address);
/* Takes a request and accepts it. */
struct rdma_cm_id *answer(struct rdma_cm_id *listener);
/* Takes the reply, and confirms it. */
void confirm(struct rdma_cm_id *client);

struct cm_link open_link(void);
void close_link(struct cm_link *link);

/* Gives @id a QP with CQs of its own, and registers @buffer. */
struct ibv_mr *add_qp(struct rdma_cm_id *id, void *buffer, size_t size);

/* librdmacm keeps its device for good, so these cases run in a child that starts afresh. */
void run_in_child(void **state);
#define CHILD_CASE(body) NAMED_CASE(#body, run_in_child, &(peer_main *){ body })
