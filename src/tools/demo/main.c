/*
 * Two processes move checked data over an RC connection. Both go through the same steps, and the
 * client times and reports them. With --probe, they do the least that proves each kind of transfer,
 * on the caller's host and in silence. With --mistake, they give the checker something to catch.
 */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/median.h"
#include "base/random.h"
#include "control/settings/settings.h"
#include "tools/demo/side.h"

#define SERVER_HOST "demo-server"
#define CLIENT_HOST "demo-client"

#define BLOCK_SIZE ((size_t)1 << 20)
#define BLOCKS 4
#define BUFFER_SIZE (BLOCKS * BLOCK_SIZE)
#define BUFFER_WORDS (BUFFER_SIZE / sizeof(uint64_t))

#define MAX_ROUNDS 100000
#define LAST_PING (UINT64_C(1) << 63)

/* The words of the buffer that the small messages use. */
enum {
	WORD_IN,
	WORD_OUT
};

static bool is_probe, is_mistake;

/* One step, which goes on for a fixed time so that a slow machine only does fewer rounds. */
struct step {
	uint64_t deadline_ns;
	size_t rounds;
	uint64_t round_ns[MAX_ROUNDS];
};

static struct step *begin_step(struct side *side)
{
	static struct step step;

	side_meet(side);
	step.rounds = 0;
	step.deadline_ns = clock_now_ns() + (is_probe ? 0 : 400 * NS_PER_MS);
	return &step;
}

static bool is_last_round(const struct step *step)
{
	return step->rounds + 1 == MAX_ROUNDS || clock_now_ns() >= step->deadline_ns;
}

static void end_round(struct step *step, uint64_t start_ns)
{
	step->round_ns[step->rounds++] = clock_now_ns() - start_ns;
}

static double median_ns(struct step *step)
{
	return (double)median_u64(step->round_ns, step->rounds);
}

static void report(const struct side *side, const char *name, size_t count, const char *size,
		   double figure, const char *unit)
{
	if (side->is_client && !is_probe)
		printf("  %-15s %7zu x %-6s %8.2f %s\n", name, count, size, figure, unit);
}

static void expect(uint64_t found, uint64_t wanted, const char *what)
{
	if (found != wanted)
		die("%s holds 0x%" PRIx64 " in place of 0x%" PRIx64, what, found, wanted);
}

static uint64_t *words_of(const struct side *side)
{
	return (uint64_t *)(void *)side->buffer;
}

static void post_word_receive(struct side *side)
{
	side_post_receive(side, WORD_IN * sizeof(uint64_t), sizeof(uint64_t));
}

static void post_word(struct side *side, enum ibv_wr_opcode opcode)
{
	side_post(side, opcode, WORD_OUT * sizeof(uint64_t), sizeof(uint64_t));
}

/* Each ping is its round's number, and each answer the complement of its ping. */
static void send_pings(struct side *side, struct step *step)
{
	uint64_t *words = words_of(side);

	for (bool last = false; !last;) {
		uint64_t start_ns;

		last = is_last_round(step);
		words[WORD_OUT] = step->rounds | (last ? LAST_PING : 0);
		post_word_receive(side);
		start_ns = clock_now_ns();
		post_word(side, IBV_WR_SEND);
		side_wait(side, side->recv_cq);
		end_round(step, start_ns);
		side_wait(side, side->send_cq);
		expect(words[WORD_IN], ~words[WORD_OUT], "an answer");
	}
	report(side, "SEND and reply", step->rounds, "8 B", median_ns(step) / 2 / NS_PER_US,
	       "us one way");
}

static void answer_pings(struct side *side)
{
	uint64_t *words = words_of(side);

	post_word_receive(side);
	for (uint64_t round = 0, ping = 0; !(ping & LAST_PING); round++) {
		side_wait(side, side->recv_cq);
		ping = words[WORD_IN];
		expect(ping & ~LAST_PING, round, "a ping");
		if (!(ping & LAST_PING))
			post_word_receive(side);
		words[WORD_OUT] = ~ping;
		post_word(side, IBV_WR_SEND);
		side_wait(side, side->send_cq);
	}
}

static void ping_pong(struct side *side)
{
	struct step *step = begin_step(side);

	if (side->is_client)
		send_pings(side, step);
	else
		answer_pings(side);
}

static void move_blocks(struct side *side, enum ibv_wr_opcode opcode)
{
	for (size_t block = 0; block < BLOCKS; block++)
		side_post(side, opcode, block * BLOCK_SIZE, BLOCK_SIZE);
	for (size_t block = 0; block < BLOCKS; block++)
		side_wait(side, side->send_cq);
}

/* The server calls no verb here: while the data moves, it is blocked on the socket. */
static void stream(struct side *side, enum ibv_wr_opcode opcode, const char *name)
{
	bool is_source = side->is_client == (opcode == IBV_WR_RDMA_WRITE);
	struct step *step = begin_step(side);
	uint64_t *words = words_of(side);

	for (bool last = false; !last;) {
		uint64_t seed = hash_u64(step->rounds + (uint64_t)opcode * MAX_ROUNDS);
		bool clients_word = last = is_last_round(step);
		uint64_t start_ns;

		for (size_t i = 0; is_source && i < BUFFER_WORDS; i++)
			words[i] = hash_u64(seed + i);
		side_meet(side);
		start_ns = clock_now_ns();
		if (side->is_client)
			move_blocks(side, opcode);
		end_round(step, start_ns);
		side_swap(side, &clients_word, sizeof(clients_word));
		if (!side->is_client)
			last = clients_word;
		for (size_t i = 0; !is_source && i < BUFFER_WORDS; i++)
			expect(words[i], hash_u64(seed + i), "a word of a block");
	}
	report(side, name, step->rounds * BLOCKS, "1 MiB", (double)BUFFER_SIZE / median_ns(step),
	       "GB/s");
}

static void count_remotely(struct side *side)
{
	uint64_t *counter = &words_of(side)[WORD_OUT];
	struct step *step;
	uint64_t added;

	*counter = 0;
	step = begin_step(side);
	for (bool last = !side->is_client; !last;) {
		uint64_t start_ns = clock_now_ns();

		post_word(side, IBV_WR_ATOMIC_FETCH_AND_ADD);
		side_wait(side, side->send_cq);
		expect(*counter, step->rounds, "a fetched counter");
		last = is_last_round(step);
		end_round(step, start_ns);
	}
	added = step->rounds;
	side_swap(side, &added, sizeof(added));
	if (side->is_client)
		report(side, "Fetch-and-add", step->rounds, "8 B", median_ns(step) / NS_PER_US,
		       "us round trip");
	else
		expect(*counter, added, "the counter");
}

static void write_too_late(struct side *side)
{
	struct ibv_wc completion;

	if (!side->is_client && ibv_dereg_mr(side->mr))
		die("ibv_dereg_mr failed");
	side_meet(side);
	if (side->is_client) {
		side_post(side, IBV_WR_RDMA_WRITE, 0, sizeof(uint64_t));
		while (!ibv_poll_cq(side->send_cq, 1, &completion))
			;
		expect(completion.status, IBV_WC_REM_ACCESS_ERR, "the completion's status");
	}
	side_meet(side);
}

static void introduce(const struct side *side, pid_t server)
{
	printf("Two processes use the stock libibverbs, with %s as their adapter:\n\n",
	       ibv_get_device_name(side->context->device));
	printf("  pid %-7d  host " SERVER_HOST "  LID 0x%04x  QP 0x%06x\n", server, side->peer.lid,
	       side->peer.qpn);
	printf("  pid %-7d  host " CLIENT_HOST "  LID 0x%04x  QP 0x%06x\n\n", getpid(),
	       side->self.lid, side->self.qpn);
}

static void play(int socket, pid_t server)
{
	struct side side = { .is_client = server != 0, .socket = socket };

	if (!is_probe)
		setenv(ENV_HOST, side.is_client ? CLIENT_HOST : SERVER_HOST, 1);
	side_connect(&side, BUFFER_SIZE);
	if (is_mistake) {
		write_too_late(&side);
		return;
	}
	if (side.is_client && !is_probe)
		introduce(&side, server);
	ping_pong(&side);
	stream(&side, IBV_WR_RDMA_WRITE, "RDMA WRITE");
	stream(&side, IBV_WR_RDMA_READ, "RDMA READ");
	count_remotely(&side);
	side_close(&side);
}

/* The checker starts with a process, and would have spoilt the figures. */
static void go_on_to_mistake(const char *program)
{
	puts("\nEvery byte was checked. The figures are medians.\n\n"
	     "Once more, with --check and a mistake: the server deregisters its buffer too soon.\n"
	     "Hardware would say \"remote access error\". Verbena says:\n");
	setenv(ENV_CHECK, "on", 1);
	dup2(STDOUT_FILENO, STDERR_FILENO);
	execl("/proc/self/exe", program, "--mistake", NULL);
	die("cannot run %s again: %s", program, strerror(errno));
}

int main(int argc, char **argv)
{
	int sockets[2], status;
	pid_t server;

	is_probe = argc > 1 && !strcmp(argv[1], "--probe");
	is_mistake = argc > 1 && !strcmp(argv[1], "--mistake");
	setlinebuf(stdout);
	signal(SIGCHLD, SIG_DFL);
	if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets))
		die("cannot create a socket: %s", strerror(errno));
	server = fork();
	if (server < 0)
		die("cannot start a second process: %s", strerror(errno));
	close(sockets[!server]);
	play(sockets[!!server], server);
	if (!server)
		return EXIT_SUCCESS;
	if (waitpid(server, &status, 0) < 0 || status)
		die("the other process failed");
	if (argc < 2)
		go_on_to_mistake(argv[0]);
	if (is_mistake)
		puts("\nNow run a program of your own: verbena run --check -- PROGRAM");
	return EXIT_SUCCESS;
}
