/*
 * A crowd of processes that all talk to each other, while one after another is killed or stopped.
 * $VERBENA_TEST_KILLS says how many times.
 */
#include <sys/mman.h>

#include "crowd.h"

#define USUAL_KILLS 100
/*
 * The workers' QPs time out in microseconds, so this is all for a busy machine. It is far less than
 * the minute in which the CM would give up by itself.
 */
#define NEWS_LIMIT_NS (10 * NS_PER_S)

struct board *board;

static void work(struct peer *test, void *identity)
{
	thread_start(work_with_rdma_cm, identity);
	work_with_verbs(identity);
}

static struct peer *start_worker(int index)
{
	return peer_start(work, &(struct identity){ index, board->lives[index] });
}

static bool all_are_alive(struct peer **workers)
{
	for (int i = 0; i < WORKERS; i++)
		assert_alive(workers[i]);
	return true;
}

/* A worker connects to a successor only when it has been told of the death. */
static void wait_for_traffic_between_all(struct peer **workers)
{
	uint64_t rounds[WORKERS][WORKERS];

	for (int a = 0; a < WORKERS; a++) {
		for (int b = 0; b < WORKERS; b++) {
			const struct notice *notice = &board->notices[a][b];

			wait_until(all_are_alive(workers) &&
				   (a == b || (notice->connected_to == pair_of(a, b) &&
					       notice->called == pair_of(a, b))));
			rounds[a][b] = notice->rounds;
		}
	}
	for (int a = 0; a < WORKERS; a++) {
		wait_until(all_are_alive(workers) && !board->dead_calls[a]);
		for (int b = 0; b < WORKERS; b++)
			wait_until(all_are_alive(workers) &&
				   (a == b || board->notices[a][b].rounds != rounds[a][b]));
	}
}

static void sleep_at_random(uint64_t *random)
{
	uint64_t limit_ns = 30 * NS_PER_MS >> random_next(random) % 8;
	const struct timespec duration = timespec_from_ns(random_next(random) % limit_ns);

	nanosleep(&duration, NULL);
}

static void replace_worker(struct peer **workers, int victim)
{
	assert_alive(workers[victim]);
	board->killed_ns[victim] = clock_now_ns();
	board->lives[victim]++;
	peer_kill(workers[victim]);
	workers[victim] = start_worker(victim);
}

/* Half of the kills do not wait for the fabric to recover, and so find workers starting up. */
static void kill_at_random(struct peer **workers, long kills)
{
	uint64_t random = harness_options.seed;

	for (; kills > 0; kills--) {
		struct peer *sleeper = workers[random_next(&random) % WORKERS];
		bool stops = random_next(&random) % 4 == 0;

		harness_setup(NULL); /* Its time limit is for each kill. */
		if (random_next(&random) % 2)
			wait_for_traffic_between_all(workers);
		if (stops)
			peer_stop(sleeper);
		sleep_at_random(&random);
		if (stops)
			peer_continue(sleeper);
		replace_worker(workers, (int)(random_next(&random) % WORKERS));
	}
	wait_for_traffic_between_all(workers);
}

static void survivors_go_on_whoever_stops_or_dies(void **state)
{
	const char *wanted = getenv("VERBENA_TEST_KILLS");
	long kills = wanted ? strtol(wanted, NULL, 10) : USUAL_KILLS;
	struct peer *agent = start_agent(), *workers[WORKERS];
	struct holdings before = holdings_when_idle(agent);

	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	assert_ptr_not_equal(board, MAP_FAILED);
	for (int i = 0; i < WORKERS; i++)
		board->lives[i] = 1;
	for (int i = 0; i < WORKERS; i++)
		workers[i] = start_worker(i);
	kill_at_random(workers, kills);
	printf("# %ld kills; survivors were told %lu times, after %.1f ms at most\n", kills,
	       (unsigned long)board->news_count, (double)board->slowest_news_ns / NS_PER_MS);
	assert_in_range(board->slowest_news_ns, 1, NEWS_LIMIT_NS);

	for (int i = 0; i < WORKERS; i++)
		board->lives[i]++;
	for (int i = 0; i < WORKERS; i++)
		peer_kill(workers[i]);
	assert_returns_to(agent->pid, before);
	stop_agent(agent);
	munmap(board, sizeof(*board));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(survivors_go_on_whoever_stops_or_dies),
	};

	return RUN_CASES(cases, argc, argv);
}
