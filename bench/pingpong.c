/*
 * Usage: pingpong memory|vm|tcp|udp
 *
 * The benchmark's bare peers. Two processes pass 8 bytes back and forth, and the median time one
 * way is printed in microseconds. "memory" stores to a cache line on which the peer spins; "vm"
 * does that with process_vm_writev(); "tcp" blocks on a loopback connection; "udp" polls a loopback
 * socket.
 */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/median.h"
#include "base/util.h"

#define MAX_ROUNDS 100000
#define DURATION_NS (500 * NS_PER_MS)
/* A side that spins cannot see that the other has died. */
#define TIME_LIMIT_S 30
#define STOP UINT64_MAX

struct channel {
	const char *name;
	void (*open)(int ends[2]); /* May be NULL. */
	void (*send)(uint64_t word);
	/* Waits for the word that follows @previous, or for STOP. */
	uint64_t (*receive)(uint64_t previous);
};

static pid_t peer;
static int connection;
/* At the same address in both processes. */
static _Alignas(CACHE_LINE) _Atomic uint64_t mailbox;

/* One for each end. */
static struct line {
	_Alignas(2 * CACHE_LINE) _Atomic uint64_t word;
} * lines;

static void share_lines(int ends[2])
{
	lines = mmap(NULL, 2 * sizeof(*lines), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		     -1, 0);
	if (lines == MAP_FAILED)
		err(EXIT_FAILURE, "mmap");
	ends[0] = 0;
	ends[1] = 1;
}

static void memory_send(uint64_t word)
{
	atomic_store_explicit(&lines[!connection].word, word, memory_order_release);
}

static uint64_t memory_receive(uint64_t previous)
{
	uint64_t word;

	while ((word = atomic_load(&lines[connection].word)) == previous)
		;
	return word;
}

static void vm_send(uint64_t word)
{
	struct iovec from = { &word, sizeof(word) }, to = { (void *)&mailbox, sizeof(word) };

	if (process_vm_writev(peer, &from, 1, &to, 1, 0) < 0)
		err(EXIT_FAILURE, "process_vm_writev");
}

static uint64_t vm_receive(uint64_t previous)
{
	uint64_t word;

	/* The kernel may copy byte by byte, so only a whole word counts. */
	while ((word = atomic_load(&mailbox)) != previous + 1 && word != STOP)
		;
	return word;
}

static void socket_send(uint64_t word)
{
	if (write(connection, &word, sizeof(word)) != sizeof(word))
		err(EXIT_FAILURE, "write");
}

static uint64_t tcp_receive(uint64_t previous)
{
	uint64_t word;

	if (recv(connection, &word, sizeof(word), MSG_WAITALL) != sizeof(word))
		errx(EXIT_FAILURE, "the other process has gone");
	return word;
}

static void connect_on_loopback(int ends[2])
{
	struct sockaddr_in address = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t size = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	ends[0] = socket(AF_INET, SOCK_STREAM, 0);
	if (bind(listener, (struct sockaddr *)&address, size) || listen(listener, 1) ||
	    getsockname(listener, (struct sockaddr *)&address, &size) ||
	    connect(ends[0], (struct sockaddr *)&address, size))
		err(EXIT_FAILURE, "cannot connect on loopback");
	ends[1] = accept(listener, NULL, NULL);
	for (int i = 0; i < 2; i++) {
		if (setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)))
			err(EXIT_FAILURE, "TCP_NODELAY");
	}
	close(listener);
}

static uint64_t udp_receive(uint64_t previous)
{
	uint64_t word;

	while (recv(connection, &word, sizeof(word), MSG_DONTWAIT) != sizeof(word))
		;
	return word;
}

static void pair_udp_sockets(int ends[2])
{
	struct sockaddr_in addresses[2];

	for (int i = 0; i < 2; i++) {
		socklen_t size = sizeof(addresses[i]);

		addresses[i] =
			(struct sockaddr_in){ AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
		ends[i] = socket(AF_INET, SOCK_DGRAM, 0);
		if (bind(ends[i], (struct sockaddr *)&addresses[i], size) ||
		    getsockname(ends[i], (struct sockaddr *)&addresses[i], &size))
			err(EXIT_FAILURE, "cannot bind on loopback");
	}
	for (int i = 0; i < 2; i++) {
		if (connect(ends[i], (struct sockaddr *)&addresses[!i], sizeof(addresses[i])))
			err(EXIT_FAILURE, "cannot connect on loopback");
	}
}

static void echo(const struct channel *channel)
{
	for (uint64_t word = 0; (word = channel->receive(word)) != STOP;)
		channel->send(word);
}

static double measure_one_way_us(const struct channel *channel)
{
	static uint64_t round_ns[MAX_ROUNDS];
	uint64_t start_ns = clock_now_ns(), deadline_ns = start_ns + DURATION_NS;
	size_t rounds = 0;

	while (rounds < MAX_ROUNDS && start_ns < deadline_ns) {
		uint64_t end_ns;

		channel->send(rounds + 1);
		if (channel->receive(rounds) != rounds + 1)
			errx(EXIT_FAILURE, "the answer is wrong");
		end_ns = clock_now_ns();
		round_ns[rounds++] = end_ns - start_ns;
		start_ns = end_ns;
	}
	channel->send(STOP);
	return (double)median_u64(round_ns, rounds) / 2 / NS_PER_US;
}

int main(int argc, char **argv)
{
	static const struct channel channels[] = {
		{ "memory", share_lines, memory_send, memory_receive },
		{ "vm", NULL, vm_send, vm_receive },
		{ "tcp", connect_on_loopback, socket_send, tcp_receive },
		{ "udp", pair_udp_sockets, socket_send, udp_receive },
	};
	const struct channel *channel = NULL;
	int ends[2] = { -1, -1 };
	pid_t child;

	for (size_t i = 0; argc == 2 && i < ARRAY_SIZE(channels); i++) {
		if (!strcmp(argv[1], channels[i].name))
			channel = &channels[i];
	}
	if (!channel)
		errx(2, "usage: pingpong memory|vm|tcp|udp");
	if (channel->open)
		channel->open(ends);
	child = fork();
	if (child < 0)
		err(EXIT_FAILURE, "fork");
	alarm(TIME_LIMIT_S);
	peer = child ? child : getppid();
	connection = ends[!child];
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		echo(channel);
		return EXIT_SUCCESS;
	}
	/* Yama lets a child write to its parent only by invitation. */
	prctl(PR_SET_PTRACER, child);
	printf("%.3f\n", measure_one_way_us(channel));
	return waitpid(child, NULL, 0) < 0;
}
