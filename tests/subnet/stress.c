/* Ports are closed, and processes killed, with transactions of every kind under way. */
#include "mads.h"

#define WORKERS 3
#define ROUNDS 15

struct worker {
	uint64_t seed;
	int port;
	int agent;
};

/* To itself, to a server that may be there, to a switch, or to nobody. */
static void send_something(struct worker *worker)
{
	static const int lids[] = { OWN_LID, OWN_LID, 1, UNUSED_LID };
	static const int timeouts_ms[] = { 0, 1, 3, PATIENCE_MS };
	uint64_t draw = random_next(&worker->seed);
	int size = draw % 4 ? MAD_BYTES : MAD_BYTES + (int)(draw >> 40) % 40000;
	struct letter letter = new_letter(size, lids[(draw >> 8) % 4], (uint32_t)(draw >> 32));

	post(worker->port, worker->agent, &letter, timeouts_ms[(draw >> 16) % 4], 2);
	free(letter.buffer);
}

static void answer_something(const struct worker *worker)
{
	struct letter letter = new_letter(64 * KIB, 0, 0);

	if (umad_recv(worker->port, letter.buffer, &letter.size, 0) >= 0 &&
	    !umad_status(letter.buffer) && letter.mad->mad_hdr.method == UMAD_METHOD_GET) {
		letter.mad->mad_hdr.method = UMAD_METHOD_GET_RESP;
		/* The answer to an earlier copy may still be under way. */
		if (umad_send(worker->port, worker->agent, letter.buffer, letter.size, 0, 1))
			assert_int_equal(errno, EINVAL);
	}
	free(letter.buffer);
}

static void use_one_port(struct worker *worker)
{
	uint64_t draw = random_next(&worker->seed);

	worker->port = open_port();
	worker->agent = try_agent(worker->port, 1 << UMAD_METHOD_GET, 0);
	if (worker->agent < 0)
		worker->agent = add_agent(worker->port, 0);
	for (uint64_t i = 0; i < draw % 30; i++) {
		send_something(worker);
		answer_something(worker);
	}
	if (draw >> 63)
		assert_int_equal(umad_unregister(worker->port, worker->agent), 0);
	umad_close_port(worker->port);
}

static void work_until_killed(struct peer *test, void *seed)
{
	struct worker worker = { .seed = *(uint64_t *)seed };

	use_one_port(&worker);
	peer_meet(test);
	for (;;)
		use_one_port(&worker);
}

static size_t descriptors_of_agent(void)
{
	/* NOLINTNEXTLINE(cert-env33-c): the command is ours. */
	FILE *list = popen("ls /proc/$(\"$VERBENA\" status --json | jq .agent_pid)/fd", "r");
	size_t count = 0;

	for (int c; (c = getc(list)) != EOF;)
		count += c == '\n';
	assert_int_equal(pclose(list), 0);
	return count;
}

static void nothing_is_left_and_a_bystander_is_served(void **state)
{
	int port = open_port(), agent = add_agent(port, 0);
	size_t descriptors = descriptors_of_agent();
	uint64_t draws = harness_options.seed;

	for (uint32_t round = 0; round < ROUNDS; round++) {
		struct letter letter = new_letter(MAD_BYTES, 1, round);
		struct peer *workers[WORKERS];

		for (int i = 0; i < WORKERS; i++)
			workers[i] =
				peer_start(work_until_killed, &(uint64_t){ random_next(&draws) });
		for (int i = 0; i < WORKERS; i++)
			peer_meet(workers[i]);
		post(port, agent, &letter, PATIENCE_MS, 0);
		for (int i = 0; i < WORKERS; i++) {
			sleep_ms(random_next(&draws) % 10);
			peer_kill(workers[i]);
		}
		take(port, &letter);
		assert_int_equal(umad_status(letter.buffer), 0);
		assert_int_equal(tid_of(&letter), round);
		free(letter.buffer);
	}
	add_agent(port, 1 << UMAD_METHOD_GET);
	wait_until(descriptors_of_agent() <= descriptors);
	umad_close_port(port);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = { CASE(nothing_is_left_and_a_bystander_is_served) };

	return RUN_CASES(cases, argc, argv);
}
