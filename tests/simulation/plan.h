/*
 * What a seed decides before its schedule starts: the network, and what each program will do. It
 * is plain data, which both the simulated programs and the model read.
 */
#pragma once

#include <infiniband/verbs.h>

#include "base/clock.h"
#include "base/random.h"
#include "base/util.h"

#define MAX_CONNECTIONS 2
#define MAX_REQUESTS 24
#define MAX_LENGTH 10000 /* More than one part of a paced READ. */
#define POOL_SIZE 65536

enum side {
	ACTIVE,
	PASSIVE,
	SIDES
};

enum flaw {
	FLAW_NONE,
	FLAW_LKEY,
	FLAW_RKEY, /* On UD, the Q_Key. */
	FLAW_SHORT_RECEIVE,
};

struct request {
	enum ibv_wr_opcode opcode;
	enum flaw flaw;
	bool is_signaled, is_fenced;
	uint32_t length;
	uint32_t split; /* Where its first SGE ends. */
	uint32_t source; /* In the pool. It is the immediate data and the operand as well. */
	uint32_t target; /* In the peer's arena. Requests overlap there, so their order shows. */
	bool compares_equal;
	uint64_t pause_ns; /* Before it is posted. */
	uint64_t receive_pause_ns; /* Before the peer posts the receive for it. */
};

enum mishap {
	MISHAP_NONE,
	MISHAP_DISCONNECT,
	MISHAP_DEATH,
	MISHAP_QP_ERROR,
	MISHAP_REJECT,
	MISHAP_COUNT,
};

struct program {
	enum ibv_qp_type type;
	bool has_prompt_receiver; /* The peer posts every receive before it connects. */
	struct request requests[MAX_REQUESTS];
	unsigned int request_count;
	uint32_t arena_size, arena_source; /* Of the peer's arena: it starts as part of the pool. */
	uint32_t psn;
	uint8_t depth, timeout, retry_count, rnr_retry, rnr_timer;
	uint64_t think_ns; /* Before it answers a CM message. */
	enum mishap mishap;
	uint64_t mishap_ns;
};

struct network {
	bool is_paced;
	enum ibv_mtu mtu;
	uint32_t max_payload;
	unsigned int room; /* Packets in flight each way. */
	uint64_t latency_ns;
	unsigned int drop_permille, duplicate_permille, delay_permille;
	unsigned int max_faults;
	uint64_t outage_start_ns, outage_end_ns;
	/* So few faults, and so many retries, that the network is no excuse for any failure. */
	bool is_mild;
	uint8_t cm_retries;
};

struct plan {
	struct network network;
	unsigned int connection_count;
	struct program programs[MAX_CONNECTIONS][SIDES];
};

/* Random bytes that never change. */
extern uint8_t pool[POOL_SIZE];

void plan_fill_pool(void);
void plan_draw(struct plan *plan, uint64_t *random);

static inline uint32_t draw_below(uint64_t *random, uint64_t limit)
{
	return (uint32_t)((random_next(random) >> 32) * limit >> 32);
}

static inline bool draw_one_in(uint64_t *random, unsigned int count)
{
	return !draw_below(random, count);
}

/* Any order of magnitude below @limit is about as likely as any other. */
static inline uint64_t draw_duration(uint64_t *random, uint64_t limit_ns)
{
	return draw_below(random, limit_ns >> draw_below(random, 12));
}

static inline bool request_is_send(const struct request *request)
{
	return request->opcode == IBV_WR_SEND || request->opcode == IBV_WR_SEND_WITH_IMM;
}

static inline bool request_is_write(const struct request *request)
{
	return request->opcode == IBV_WR_RDMA_WRITE ||
	       request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static inline bool request_is_atomic(const struct request *request)
{
	return request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
	       request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

static inline bool request_has_result(const struct request *request)
{
	return request->opcode == IBV_WR_RDMA_READ || request_is_atomic(request);
}

static inline bool request_takes_receive(const struct request *request)
{
	return request_is_send(request) || request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

/* What comes before a message in its receive buffer. */
static inline uint32_t header_size(const struct program *program)
{
	return program->type == IBV_QPT_UD ? sizeof(struct ibv_grh) : 0;
}

/* Of the receive that the peer posts for a request. On UC and UD, any message may end up in it. */
static inline uint32_t receive_length(const struct program *program, unsigned int index)
{
	const struct request *request = &program->requests[index];

	if (request->flaw == FLAW_SHORT_RECEIVE)
		return header_size(program) + request->length - 1;
	return program->type == IBV_QPT_RC ? request->length :
					     header_size(program) + program->arena_size;
}
