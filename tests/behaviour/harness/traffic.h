/* Work requests, completions and events of an endpoint. Include harness.h, not this. */
#pragma once

#define MAX_PIECES 64

/* A field that is left out means the obvious: the endpoint's own keys, the start of the buffer. */
struct request {
	uint64_t id;
	size_t offset, length; /* In the endpoint's buffer. */
	uint32_t lkey;
	const struct ibv_sge *sg_list; /* If set, it replaces the three fields above. */
	int num_sge;

	/* The rest is for sends. */
	enum ibv_wr_opcode opcode;
	unsigned int flags;
	bool unsignaled;
	uint32_t imm; /* Or the key to invalidate. */
	size_t remote_offset; /* From e->remote.addr. */
	uint32_t rkey, qkey;
	uint64_t compare_add, swap;
};

/* These take fields of a request: post_send(e, IBV_WR_SEND, .length = 8). */
#define try_send(e, ...) send_request(e, &(struct request){ .opcode = __VA_ARGS__ })
#define try_recv(e, ...) recv_request(e, &(struct request){ .id = 0, __VA_ARGS__ })
#define post_send(e, ...) assert_int_equal(try_send(e, __VA_ARGS__), 0)
#define post_recv(e, ...) assert_int_equal(try_recv(e, __VA_ARGS__), 0)

/* Both return what the verb did. A receive goes to the SRQ if there is one. */
int send_request(struct endpoint *e, const struct request *request);
int recv_request(struct endpoint *e, const struct request *request);

/* The work request that send_request() would post. It points to @sge, which is filled too. */
struct ibv_send_wr build_send(const struct endpoint *e, const struct request *request,
			      struct ibv_sge *sge);
struct ibv_sge piece_of(const struct endpoint *e, size_t offset, size_t length);

/* Posts requests on a QP of this process, with ibv_wr_*() if the QP is an extended one. */
int post_work(struct endpoint *e, struct ibv_send_wr *wr);
/* The calls between ibv_wr_start() and ibv_wr_complete() that stand for @wr. */
void add_to_batch(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr);
/* The send_ops_flags for all that a type of QP can do. */
uint64_t send_operations(enum ibv_qp_type type);

/* Waits for the next completion of a CQ of this process. */
struct ibv_wc wait_cq(struct ibv_cq *cq);

/* Wait for the next completion, assert its id and status, and return it. */
#define expect_send(e, id, status) expect_completion(e, false, id, status, __FILE__, __LINE__)
#define expect_recv(e, id, status) expect_completion(e, true, id, status, __FILE__, __LINE__)
struct ibv_wc expect_completion(struct endpoint *e, bool receive, uint64_t id,
				enum ibv_wc_status status, const char *file, int line);

/* Posts a send with the id 0, and waits for it to succeed. */
#define complete_send(e, ...) (post_send(e, __VA_ARGS__), (void)expect_send(e, 0, IBV_WC_SUCCESS))

/* Waits for the next asynchronous event, acknowledges it and returns it. */
struct ibv_async_event wait_event(struct endpoint *e);
#define expect_event(e, type) assert_int_equal(wait_event(e).event_type, type)

/* Whether no completion and no asynchronous event turns up within QUIET_MS. */
bool stays_quiet(struct endpoint *e);
#define assert_quiet(e) assert_true(stays_quiet(e))

/* For a case that waits for a message on this type of QP, where expect_recv() would be too late. */
void needs_delivery_on(enum ibv_qp_type type);

/* Where a received message starts: after the GRH on UD. */
static inline size_t payload_offset(const struct endpoint *e)
{
	return e->config.type == IBV_QPT_UD ? GRH_SIZE : 0;
}

/* Sends a fresh pattern from the start of one buffer to the start of the other, and checks it. */
void assert_delivers(struct endpoint *from, struct endpoint *to);

/*
 * Makes a fresh connection an established one whose peer has gone back to sleep, which is when
 * the library may take shortcuts. No buffer changes. Returns @a.
 */
struct endpoint *warm_up(struct endpoint *a);

/* The shortest time in which an RC endpoint can run out of retries. */
static inline uint64_t retry_time_ns(const struct endpoint *e)
{
	return (UINT64_C(4096) << e->config.timeout) * (e->config.retry_cnt + 1);
}

/* A word that a peer may be writing to. */
static inline uint64_t load_word(const void *memory)
{
	return __atomic_load_n((const uint64_t *)memory, __ATOMIC_ACQUIRE);
}

/* For CQs of this process. take_cq_event() blocks, then acknowledges, and returns the CQ. */
void arm_cq(struct ibv_cq *cq, bool solicited_only);
struct ibv_cq *take_cq_event(struct ibv_comp_channel *channel);
/* Like wait_cq(), but asleep on the CQ's channel. */
struct ibv_wc sleep_on_cq(struct ibv_cq *cq);

/* An endpoint_function that sends a struct request again and again, until it fails. */
void repeat_until_refused(struct endpoint *e, void *request);

/* Asserts that a request gets no answer, fails no sooner than it may, and takes the QP with it. */
void assert_retries_run_out(struct endpoint *a, enum ibv_wr_opcode opcode);
