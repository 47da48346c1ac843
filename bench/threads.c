/*
 * usage: threads COUNT
 *
 * Each thread makes small RDMA WRITEs between two QPs of its own, which the main thread has
 * created. Prints the millions of messages a second of all together.
 */
#include <pthread.h>
#include <stdatomic.h>

#include "../examples/bugs/loopback.h"
#include "base/clock.h"
#include "base/number.h"
#include "base/sys.h"

#define MAX_THREADS 64
#define RUN_NS (500 * NS_PER_MS)

struct worker {
	_Alignas(2 * CACHE_LINE) pthread_t thread;
	struct loopback loop;
	uint64_t words[2];
	struct ibv_mr *from, *to;
	uint64_t messages;
};

static atomic_bool must_stop;

static void *work(void *argument)
{
	struct worker *worker = argument;
	struct ibv_wc wcs[QUEUE_DEPTH];

	for (int room = QUEUE_DEPTH; !must_stop; worker->messages += (uint64_t)room) {
		while (room--)
			post_write(&worker->loop, worker->from, worker->to);
		room = ibv_poll_cq(worker->loop.cq, QUEUE_DEPTH, wcs);
		must(room >= 0 && (!room || !wcs[room - 1].status), "ibv_poll_cq");
	}
	return NULL;
}

int main(int argc, char **argv)
{
	static struct worker workers[MAX_THREADS];
	uint64_t count, start_ns, messages = 0;

	if (argc != 2 || !parse_number(argv[1], 1, MAX_THREADS, &count)) {
		fprintf(stderr, "usage: threads COUNT, from 1 to %d\n", MAX_THREADS);
		return 2;
	}
	for (struct worker *worker = workers; worker < workers + count; worker++) {
		worker->loop = open_loopback();
		worker->from = register_memory(&worker->loop, &worker->words[0], sizeof(uint64_t));
		worker->to = register_memory(&worker->loop, &worker->words[1], sizeof(uint64_t));
	}
	start_ns = clock_now_ns();
	for (struct worker *worker = workers; worker < workers + count; worker++)
		must(!pthread_create(&worker->thread, NULL, work, worker), "pthread_create");
	sys_sleep(RUN_NS);
	must_stop = true;
	for (struct worker *worker = workers; worker < workers + count; worker++) {
		pthread_join(worker->thread, NULL);
		messages += worker->messages;
	}
	printf("%.3f\n", (double)messages * 1e3 / (double)(clock_now_ns() - start_ns));
	return 0;
}
