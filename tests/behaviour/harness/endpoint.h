/*
 * An endpoint is a QP with everything that it needs, in this process or in a child of its own.
 * Include harness.h, not this.
 *
 * The helpers here and in traffic.h work on either kind, so a case reads from top to bottom
 * although two processes take part. Between calls, a child is blocked in read().
 */
#pragma once

#define PORT 1
#define QKEY 0x11223344
#define GRH_SIZE 40

#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define FULL_ACCESS (IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS)

struct config {
	enum ibv_qp_type type;
	size_t size; /* Of the buffer. */
	unsigned int mr_access, qp_access;
	uint32_t send_depth, recv_depth, max_sge, max_inline;
	int cq_depth; /* 0: as deep as both queues together. */
	bool srq, one_cq, channel, signal_all;
	bool extended; /* The QP is made for ibv_wr_*(), and post_send() uses those calls. */
	enum ibv_mtu mtu; /* 0: the port's. */
	uint32_t psn; /* Of the first packet sent. */
	uint8_t timeout, retry_cnt, rnr_retry, min_rnr_timer, max_rd_atomic, max_dest_rd_atomic;
	const char *host, *fabric; /* For a child of a process that has not used verbs. */
	unsigned int roce_number; /* Over UDP, which roce_address() it then has. */
};

/* The defaults, with the fields given as arguments changed: CONFIG(.srq = true). */
#define CONFIG(...)                                              \
	(&(struct config){ .type = IBV_QPT_RC,                   \
			   .size = MIB,                          \
			   .mr_access = FULL_ACCESS,             \
			   .qp_access = REMOTE_ACCESS,           \
			   .send_depth = 64,                     \
			   .recv_depth = 64,                     \
			   .max_sge = 1,                         \
			   .psn = 0x123456,                      \
			   .timeout = USUAL_TIMEOUT,             \
			   .retry_cnt = 7,                       \
			   .rnr_retry = 7,                       \
			   .min_rnr_timer = 1,                   \
			   .max_rd_atomic = 16,                  \
			   .max_dest_rd_atomic = 16,             \
			   .extended = harness_options.extended, \
			   __VA_ARGS__ })

/* What one end tells the other. */
struct address {
	union ibv_gid gid;
	uint16_t lid;
	uint32_t qpn, psn;
	uint32_t srqn; /* For XRC. */
	uint64_t addr; /* Of the buffer, in its own process. */
	uint32_t rkey;
};

struct endpoint {
	struct config config;
	struct address self, remote;
	struct ibv_port_attr port;
	struct ibv_qp_cap cap; /* As ibv_create_qp() returned it. */
	uint32_t lkey;
	/* The registered buffer, zero at first. The test can reach it even if a child owns it. */
	uint8_t *buf;
	struct peer *peer; /* NULL if the endpoint is in this process. */
	struct endpoint *other; /* Set by introduce() and connect_pair(). */

	/* Valid only in the endpoint's own process. Set one to NULL after destroying it. */
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr, *extra_mr;
	struct ibv_comp_channel *channel;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_xrcd *xrcd;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_ah *ah;

	bool is_sibling, busy;
	pid_t opener;
	struct endpoint *next;
};

struct ibv_context *open_device(void);
struct ibv_device_attr query_device(struct ibv_context *context);

/* These take the arguments of CONFIG(), and leave the QP in RESET. */
#define open_local(...) endpoint_open(CONFIG(__VA_ARGS__), false)
#define open_peer(...) endpoint_open(CONFIG(__VA_ARGS__), !harness_options.loopback)
/* Returns a local endpoint that is connected to a peer, its @other. */
#define open_pair(...) connect_pair(open_local(__VA_ARGS__), open_peer(__VA_ARGS__))

struct endpoint *endpoint_open(const struct config *config, bool in_child);
/* One more QP, in RESET, that shares everything else with @e. */
struct endpoint *open_sibling(struct endpoint *e);
/* Destroys what is left of the objects, and ends the child. Close siblings first. */
void close_endpoint(struct endpoint *e);
void close_all_endpoints(void);
void destroy_qp(struct endpoint *e);
/* Closes the device without destroying its objects first. */
void close_device_only(struct endpoint *e);
/* What the endpoint's QP was created from. */
struct ibv_qp_init_attr qp_init_attributes(const struct endpoint *e);
struct ibv_qp_init_attr_ex qp_init_attributes_ex(const struct endpoint *e);
/* Destroys the QP of a local endpoint, and has it use @qp from now on. */
void replace_qp(struct endpoint *e, struct ibv_qp *qp);

/* Gives each the address of the other, and changes no QP. */
void introduce(struct endpoint *a, struct endpoint *b);
/* Brings both QPs from RESET to RTS, and returns @a. */
struct endpoint *connect_pair(struct endpoint *a, struct endpoint *b);
/* Connects a sibling of @a to a sibling of its @other, and returns the first. */
struct endpoint *add_connection(struct endpoint *a);
/* Takes the QP from its state up to INIT, RTR or RTS, aimed at e->remote. */
void advance_qp(struct endpoint *e, enum ibv_qp_state goal);
/* The attributes that advance_qp() uses, and the mask that the step into @state requires. */
struct ibv_qp_attr qp_attributes(const struct endpoint *e, enum ibv_qp_state state);
int required_mask(enum ibv_qp_type type, enum ibv_qp_state state);
struct ibv_ah_attr path_to_remote(const struct endpoint *e);

int modify_qp(struct endpoint *e, struct ibv_qp_attr attr, int mask);
void set_state(struct endpoint *e, enum ibv_qp_state state);
struct ibv_qp_attr query_qp(struct endpoint *e);
#define assert_state(e, expected) assert_int_equal(query_qp(e).qp_state, expected)

/* Registers part of the buffer again, as e->extra_mr, and returns a copy of the region. */
struct ibv_mr register_extra(struct endpoint *e, size_t offset, size_t length, unsigned int access);
void deregister_extra(struct endpoint *e);

/*
 * Runs @function in the endpoint's process. The endpoint, and the @size bytes at @argument, are
 * copied there and back.
 */
typedef void endpoint_function(struct endpoint *e, void *argument);
void run_in(struct endpoint *e, endpoint_function *function, void *argument, size_t size);

/* The two halves of run_in(), for an endpoint in a child, which works in between. */
void start_in(struct endpoint *e, endpoint_function *function, const void *argument, size_t size);
void finish_in(struct endpoint *e, void *argument, size_t size);
