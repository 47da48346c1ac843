/* A worker's verbs side. It writes to every other, reads that back and compares. */
#include "crowd.h"

#define MAX_LENGTH (300 * KIB)

/* Each connection has these parts of its worker's buffer. */
enum part {
	SOURCE,
	TARGET,
	COPY,
	PARTS
};

struct connection {
	struct endpoint *e;
	uint64_t pair;
	bool is_connected, is_busy, is_in_use;
	size_t length;
	uint64_t seed;
};

struct worker {
	int index;
	uint32_t life;
	uint64_t random;
	struct endpoint *base;
	struct connection connections[WORKERS];
};

static size_t part_offset(int peer, enum part part)
{
	return ((size_t)peer * PARTS + part) * MAX_LENGTH;
}

static void start_round(struct worker *worker, int peer)
{
	struct connection *c = &worker->connections[peer];
	size_t target = part_offset(worker->index, TARGET);

	c->length = 1 + random_next(&worker->random) %
				(MAX_LENGTH >> random_next(&worker->random) % 16);
	c->seed = random_next(&worker->random);
	c->is_busy = c->is_in_use = true;
	pattern_fill(c->e->buf + part_offset(peer, SOURCE), c->length, c->seed);
	post_send(c->e, IBV_WR_RDMA_WRITE, .id = peer, .offset = part_offset(peer, SOURCE),
		  .length = c->length, .remote_offset = target);
}

static void tend(struct worker *worker, int peer)
{
	struct notice *mine = &board->notices[worker->index][peer];
	const struct notice *theirs = &board->notices[peer][worker->index];
	struct connection *c = &worker->connections[peer];
	uint64_t pair = pair_of(worker->index, peer);

	/* A worker that is about to be killed must not speak for its successor. */
	if (board->lives[worker->index] != worker->life)
		return;
	if (c->is_in_use) {
		/* It goes on until a completion, and not the board, says that the peer has died. */
		if (!c->is_busy)
			start_round(worker, peer);
	} else if (!c->e || c->pair != pair) {
		if (c->e)
			close_endpoint(c->e);
		*c = (struct connection){ .e = open_sibling(worker->base), .pair = pair };
		mine->address = c->e->self;
		mine->offered_to = pair;
	} else if (!c->is_connected && theirs->offered_to == pair) {
		c->e->remote = theirs->address;
		advance_qp(c->e, IBV_QPS_RTS);
		c->is_connected = true;
		mine->connected_to = pair;
	} else if (c->is_connected && theirs->connected_to == pair) {
		start_round(worker, peer);
	}
}

static void complete(struct worker *worker, const struct ibv_wc *wc)
{
	int peer = (int)wc->wr_id;
	struct connection *c = &worker->connections[peer];

	if (wc->status) {
		assert_int_not_equal(c->pair, pair_of(worker->index, peer));
		assert_int_equal(wc->status, IBV_WC_RETRY_EXC_ERR);
		if (board->lives[worker->index] == worker->life)
			note_news_of(peer);
		c->is_in_use = false;
		return;
	}
	if (wc->opcode == IBV_WC_RDMA_WRITE) {
		post_send(c->e, IBV_WR_RDMA_READ, .id = peer, .offset = part_offset(peer, COPY),
			  .length = c->length, .remote_offset = part_offset(worker->index, TARGET));
		return;
	}
	assert_pattern(c->e->buf + part_offset(peer, COPY), c->length, c->seed);
	c->is_busy = false;
	board->notices[worker->index][peer].rounds++;
}

void *work_with_verbs(void *identity)
{
	const struct identity *self = identity;
	struct worker worker = { .index = self->index, .life = self->life };

	worker.random = harness_options.seed + worker.life * WORKERS + (uint64_t)worker.index;
	/* The shortest of timeouts, which no stop of a peer may trip. */
	worker.base =
		open_local(.size = part_offset(WORKERS, SOURCE), .timeout = 1, .retry_cnt = 0);
	for (;;) {
		struct ibv_wc wc;

		for (int peer = 0; peer < WORKERS; peer++) {
			if (peer != worker.index)
				tend(&worker, peer);
		}
		if (ibv_poll_cq(worker.base->send_cq, 1, &wc) == 1)
			complete(&worker, &wc);
		/* Now and then, leave the work to direct copies and the background thread. */
		if (random_next(&worker.random) % 1000 == 0)
			sleep_ms(1);
	}
}
