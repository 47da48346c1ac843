/* A crowd of processes that all talk to each other, while one after another is killed or stopped.
 */
#include "harness.h"

#include <stdatomic.h>
#include <sys/mman.h>

#define WORKERS 5
#define MAX_LENGTH (300 * KIB)

/* Each connection has these parts of its worker's buffer. */
enum part {
	SOURCE,
	TARGET,
	COPY,
	PARTS
};

/* What one worker tells another about their connection. */
struct notice {
	struct address address;
	_Atomic uint64_t offered_to, connected_to; /* The lives of both, from pair_of(). */
	_Atomic uint64_t rounds;
};

/* Shared by all. A worker's life number changes just before it is killed. */
static struct board {
	_Atomic uint32_t lives[WORKERS];
	struct notice notices[WORKERS][WORKERS];
} * board;

struct connection {
	struct endpoint *e;
	uint64_t pair;
	bool is_connected, is_busy;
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

static uint64_t pair_of(int a, int b)
{
	return (uint64_t)board->lives[a < b ? a : b] << 32 | board->lives[a < b ? b : a];
}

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
	c->is_busy = true;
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
	if (!c->e || c->pair != pair) {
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
	} else if (c->is_connected && !c->is_busy && theirs->connected_to == pair) {
		start_round(worker, peer);
	}
}

static void complete(struct worker *worker, const struct ibv_wc *wc)
{
	int peer = (int)wc->wr_id;
	struct connection *c = &worker->connections[peer];

	if (c->pair != pair_of(worker->index, peer))
		return;
	assert_int_equal(wc->status, IBV_WC_SUCCESS);
	if (wc->opcode == IBV_WC_RDMA_WRITE) {
		post_send(c->e, IBV_WR_RDMA_READ, .id = peer, .offset = part_offset(peer, COPY),
			  .length = c->length, .remote_offset = part_offset(worker->index, TARGET));
		return;
	}
	assert_pattern(c->e->buf + part_offset(peer, COPY), c->length, c->seed);
	c->is_busy = false;
	board->notices[worker->index][peer].rounds++;
}

static void work(struct peer *test, void *argument)
{
	struct worker worker = { .index = *(int *)argument };

	worker.life = board->lives[worker.index];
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

static void wait_for_traffic_between_all(void)
{
	for (int a = 0; a < WORKERS; a++) {
		for (int b = 0; b < WORKERS; b++) {
			const struct notice *notice = &board->notices[a][b];
			uint64_t before;

			if (a == b)
				continue;
			wait_until(notice->connected_to == pair_of(a, b));
			before = notice->rounds;
			wait_until(notice->rounds != before);
		}
	}
}

static void survivors_go_on_whoever_stops_or_dies(void **state)
{
	const char *wanted = getenv("VERBENA_TEST_KILLS");
	long kills = wanted ? strtol(wanted, NULL, 10) : 8;
	uint64_t random = harness_options.seed;
	struct peer *workers[WORKERS];

	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	assert_ptr_not_equal(board, MAP_FAILED);
	for (int i = 0; i < WORKERS; i++)
		board->lives[i] = 1;
	for (int i = 0; i < WORKERS; i++)
		workers[i] = peer_start(work, &i);

	for (; kills > 0; kills--) {
		int victim = (int)(random_next(&random) % WORKERS);
		int sleeper = (int)(random_next(&random) % WORKERS);

		wait_for_traffic_between_all();
		peer_stop(workers[sleeper]);
		sleep_ms(random_next(&random) % 30);
		peer_continue(workers[sleeper]);
		board->lives[victim]++;
		peer_kill(workers[victim]);
		workers[victim] = peer_start(work, &victim);
	}
	wait_for_traffic_between_all();
	munmap(board, sizeof(*board));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(survivors_go_on_whoever_stops_or_dies),
	};

	return RUN_CASES(cases, argc, argv);
}
