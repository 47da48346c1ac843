/*
 * A seeded mix of every opcode, size, scatter list and flag, on several QPs and threads, does to
 * memory and to completion queues what a plain model says.
 */
#include <sys/mman.h>

#include "end.h"

#define MAX_CONNECTIONS 8
#define MAX_THREADS 4
/* A connection moves on to the next thread after so many rounds. */
#define TURN 32
#define KILLS 3

/* The ends that one process has. */
struct process {
	const struct shape *shape;
	uint64_t seed;
	struct rendezvous *rendezvous; /* For each connection. */
	int side, peer_number;
	struct end ends[MAX_CONNECTIONS];
	atomic_int owners[MAX_CONNECTIONS]; /* A thread's number, from 1; or 0. */
	atomic_int threads_started, ends_open;
	pthread_t threads[MAX_THREADS];
};

/* With kills, every other connection goes to a second peer, and must not suffer. */
static int peer_count(const struct shape *shape)
{
	return 1 + shape->kills_peer;
}

static void open_end(struct process *p, int number, struct peer *other)
{
	p->ends[number] = (struct end){
		.shape = p->shape,
		.rendezvous = &p->rendezvous[number],
		.number = number,
		.side = p->side,
		.is_doomed = p->shape->kills_peer && number % 2 == 0,
	};
	end_open(&p->ends[number], p->seed, other);
	p->owners[number] = p->ends_open++ % p->shape->threads + 1;
}

static bool step_own_ends(struct process *p, int thread, bool is_overdue)
{
	bool has_worked = false;

	for (int i = 0; i < p->shape->connections; i++) {
		struct end *end = &p->ends[i];
		int round;

		if (p->owners[i] != thread)
			continue;
		if (is_overdue)
			end_fail(end, NULL, "nothing happens");
		round = end->round;
		has_worked |= end_step(end);
		if (end->is_finished) {
			p->owners[i] = 0;
			p->ends_open--;
		} else if (end->round != round && round % TURN == 0) {
			p->owners[i] = thread % p->shape->threads + 1;
		}
	}
	return has_worked;
}

static void *work(void *process)
{
	struct process *p = process;
	int thread = ++p->threads_started;
	uint64_t deadline_ns = patience_deadline();

	while (p->ends_open) {
		if (step_own_ends(p, thread, clock_now_ns() + NS_PER_MS * 1000 > deadline_ns))
			deadline_ns = patience_deadline();
		else if (p->side && p->shape->has_passive_peer)
			usleep(100);
		else
			keep_waiting(deadline_ns);
	}
	return NULL;
}

static void start_threads(struct process *p)
{
	for (int i = 0; i < p->shape->threads; i++)
		p->threads[i] = thread_start(work, p);
}

static void join_threads(struct process *p)
{
	for (int i = 0; i < p->shape->threads; i++)
		thread_join(p->threads[i]);
}

static void run_peer(struct peer *test, void *process)
{
	struct process *p = process;

	p->side = 1;
	for (int i = p->peer_number; i < p->shape->connections; i += peer_count(p->shape))
		open_end(p, i, test);
	start_threads(p);
	join_threads(p);
	peer_meet(test);
}

static void stop_again_and_again(struct process *p, struct peer *peer, uint64_t *random)
{
	while (p->ends_open) {
		usleep(draw(random, 4000));
		peer_stop(peer);
		/* Now and then for long enough that the other side goes to sleep. */
		usleep(draw(random, one_in(random, 16) ? 30000 : 2000));
		peer_continue(peer);
	}
}

static void kill_in_mid_traffic(struct process *p, struct peer *peer, uint64_t *random)
{
	int round = 1 + draw(random, p->shape->rounds / 2);

	wait_until(p->rendezvous[0].rounds_begun[1] >= round);
	usleep(draw(random, 500));
	/* Stopped first, so that the flags are up by the time that anything fails. */
	peer_stop(peer);
	for (int i = 0; i < p->shape->connections; i += 2)
		p->rendezvous[i].peer_is_killed = true;
	peer_kill(peer);
}

static void run_shape(const struct shape *shape, uint64_t seed)
{
	const size_t shared_size = MAX_CONNECTIONS * sizeof(struct rendezvous);
	struct process *p = calloc(1, sizeof(*p));
	struct peer *peers[2];
	int last = peer_count(shape) - 1;
	/* The counter that shows that the traffic went the way that is under test. */
	const char *witness = harness_options.is_lossy ? "injected_drops" : "packets_sent";
	uint64_t count_before;

	p->shape = shape;
	p->seed = seed;
	p->rendezvous =
		mmap(NULL, shared_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	assert_ptr_not_equal(p->rendezvous, MAP_FAILED);
	for (p->peer_number = 0; p->peer_number <= last; p->peer_number++)
		peers[p->peer_number] = peer_start(run_peer, p);
	for (int i = 0; i < shape->connections; i++)
		open_end(p, i, peers[i % peer_count(shape)]);
	if (shape->has_passive_peer && expects_direct_copy(p->ends[0].e, peers[0]->pid))
		witness = "direct_copies";
	count_before = fabric_counter(witness);
	start_threads(p);
	if (shape->kills_peer)
		kill_in_mid_traffic(p, peers[0], &seed);
	if (shape->stops_peer)
		stop_again_and_again(p, peers[last], &seed);
	join_threads(p);
	assert_true(fabric_counter(witness) > count_before);
	peer_meet(peers[last]);
	peer_join(peers[last]);
	for (int i = 0; i < shape->connections; i++)
		end_close(&p->ends[i]);
	munmap(p->rendezvous, shared_size);
	free(p);
}

static void agrees_with_the_model(void **state)
{
	const struct shape *shape = *state;

	if (shape->is_mixed)
		skip_under_loss(UNRELIABLE);
	for (int run = 0; run < (shape->kills_peer ? KILLS : 1); run++)
		run_shape(shape, harness_options.seed * KILLS + run);
}

#define SHAPE(label, ...)                                   \
	CASE_WITH(agrees_with_the_model, label,             \
		  (&(struct shape){ .connections = 4,       \
				    .threads = 2,           \
				    .rounds = 60,           \
				    .max_batch = 40,        \
				    .max_length = 10 * KIB, \
				    __VA_ARGS__ }))

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		SHAPE("one_qp", .connections = 1, .threads = 1, .rounds = 300),
		SHAPE("short_messages", .threads = 1, .rounds = 150, .max_length = 256),
		SHAPE("long_messages", .connections = 2, .rounds = 10, .max_length = MIB),
		SHAPE("threads", .connections = 6, .threads = 3, .rounds = 100),
		SHAPE("windows_and_events", .has_windows = true, .has_channels = true),
		SHAPE("passive_peer", .connections = 1, .threads = 1, .max_length = 100 * KIB,
		      .has_passive_peer = true),
		SHAPE("rc_uc_and_ud", .connections = 6, .max_batch = 16, .is_mixed = true),
		SHAPE("stops", .rounds = 30, .max_length = 100 * KIB, .stops_peer = true),
		SHAPE("kills", .rounds = 16, .max_length = 100 * KIB, .kills_peer = true),
	};

	return RUN_CASES(cases, argc, argv);
}
