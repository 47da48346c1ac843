/*
 * Seeded work for one direction of a connection, a batch at a time. Both ends draw the same plan,
 * so each knows what the other will do. The plan is a correct program: it has a fence wherever the
 * specification would leave the result open without one.
 */
#pragma once

#include "harness.h"

#define MAX_BATCH 48
#define MAX_SGE 6
#define MAX_INLINE 200

/* An end's buffer is these areas, all of one size. */
enum area {
	SOURCES, /* What its requests send. It never changes. */
	RESULTS, /* Where its READs and atomics put their answers. */
	TARGETS, /* What the peer's requests write and read, over and over. */
	RECEIVES,
	AREA_COUNT
};

/* A scatter/gather list, by offsets in the buffer. */
struct pieces {
	int count;
	struct piece {
		size_t offset, length;
	} at[MAX_SGE];
};

struct operation {
	enum ibv_wr_opcode opcode;
	unsigned int flags;
	size_t length, remote_offset;
	struct pieces local, receive;
	uint32_t imm;
	uint64_t compare_add, swap;
	bool compare_matches; /* The model then puts the word that it finds in @compare_add. */
	bool through_window;
	bool waits; /* It is posted when all before it have completed. */
	bool is_chained; /* It is posted in one call with the one before it. */
};

/* The last operation is a signaled SEND, whose arrival shows that the others have taken effect. */
struct batch {
	int count;
	int early_receives; /* Operations before this one find their receive posted. */
	struct operation operations[MAX_BATCH];
};

/* What a batch does with a type 2 window over the TARGETS of its own end, or of the other. */
enum window_steps {
	BINDS_OWN = 1 << 0,
	INVALIDATES_OWN = 1 << 1,
	USES_REMOTE = 1 << 2,
	INVALIDATES_REMOTE = 1 << 3,
};

struct plan {
	uint64_t random;
	enum ibv_qp_type type;
	size_t area_size, mtu, max_length;
	int max_batch;
	bool has_atomic_write, has_late_receives;
};

void plan_batch(struct plan *plan, unsigned int window_steps, struct batch *batch);

static inline uint64_t draw(uint64_t *random, uint64_t bound)
{
	return random_next(random) % bound;
}

static inline bool one_in(uint64_t *random, uint64_t odds)
{
	return !draw(random, odds);
}

static inline bool is_send(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM ||
	       opcode == IBV_WR_SEND_WITH_INV;
}

static inline bool is_write(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static inline bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

static inline bool has_result(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_READ || is_atomic(opcode);
}

static inline bool changes_target(enum ibv_wr_opcode opcode)
{
	return is_write(opcode) || is_atomic(opcode) || opcode == IBV_WR_ATOMIC_WRITE;
}

static inline bool takes_receive(enum ibv_wr_opcode opcode)
{
	return is_send(opcode) || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}
