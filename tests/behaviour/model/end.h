/*
 * One end of a connection, which works in rounds. In each, both ends post a batch, and compare
 * every completion, and at last their whole buffer, with the model.
 */
#pragma once

#include <stdatomic.h>

#include "plan.h"

/* A request's id is its place in the batch. Receives have this added. */
#define RECEIVE_ID 1000

/* What a case asks for. The seed decides the rest. */
struct shape {
	int connections, threads, rounds, max_batch;
	size_t max_length;
	bool is_mixed; /* The connections are RC, UC and UD in turn, and not all RC. */
	bool has_windows, has_channels;
	bool has_passive_peer; /* It makes no call while the test's own batch is under way. */
	bool stops_peer, kills_peer;
};

/* What the two ends tell each other, in shared memory. */
struct rendezvous {
	atomic_int rounds_begun[2]; /* That end has posted its early receives. */
	atomic_int batches_completed[2];
	atomic_bool peer_is_killed;
};

struct window {
	bool is_bound;
	uint32_t rkey;
};

struct end {
	const struct shape *shape;
	struct rendezvous *rendezvous;
	int number, side; /* Of the connection; 0 in the test and 1 in its peer. */
	struct endpoint *e;
	struct ibv_mw *mw;
	bool is_doomed; /* It works until its peer is killed. */

	/* The model, by side. */
	uint64_t random;
	struct plan plans[2];
	struct batch batches[2];
	struct window windows[2];
	uint8_t *memory[2];
	uint8_t *memory_before; /* This side's, as the round began. Only if doomed. */

	/* Each counts operations of this round. */
	int posted, completed, receives_posted, received;
	int arrived; /* Up to the last receive that succeeded. */
	int round;
	bool has_probed, has_failed, is_finished;
};

/* The caller sets the first four fields and @is_doomed. @other does the same for the other side. */
void end_open(struct end *end, uint64_t seed, struct peer *other);
void end_close(struct end *end);

/* Does what can be done without waiting, and returns whether that was anything. */
bool end_step(struct end *end);

/* For end.c. Each returns whether it did anything. */
bool end_post_sends(struct end *end);
bool end_post_receives(struct end *end, int limit);
bool end_take_completions(struct end *end);

/* Fails with the place in the plan. */
void end_fail(const struct end *end, const struct operation *op, const char *format, ...)
	PRINTF_LIKE(3, 4);
