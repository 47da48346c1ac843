/*
 * usage: echo verbs|tcp CONNECTIONS|idle
 *
 * A server and a client each wait in epoll for all their connections, as most servers do. Each
 * connection has one small request outstanding, and with verbs a CQ and a channel of its own.
 * Prints the millions of requests a second, and then how often the server has slept for each.
 *
 * With "idle", one connection pauses before each request, so that this finds the server asleep. The
 * first figure is then the median round trip, in microseconds.
 */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../examples/bugs/loopback.h"
#include "base/clock.h"
#include "base/median.h"
#include "base/number.h"

#define MAX_CONNECTIONS 256
#define MESSAGE_SIZE 64
#define RUN_NS (500 * NS_PER_MS)
#define PAUSE_US 500
#define IDLE_REQUESTS 1000

static struct connection {
	int socket;
	struct loopback loop; /* Its client is this side's QP. */
	struct ibv_mr *region;
	char buffer[MESSAGE_SIZE];
} connections[MAX_CONNECTIONS];

static bool uses_verbs;

static void post_receive(struct connection *c)
{
	struct ibv_sge sge = { (uintptr_t)c->buffer, MESSAGE_SIZE, c->region->lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	must(!ibv_post_recv(c->loop.client, &wr, &bad), "ibv_post_recv");
}

static void send_message(struct connection *c)
{
	struct ibv_sge sge = { (uintptr_t)c->buffer, MESSAGE_SIZE, 0 };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND };

	if (uses_verbs) {
		sge.lkey = c->region->lkey;
		post_receive(c);
		must(!ibv_post_send(c->loop.client, &wr, &bad), "ibv_post_send");
	} else {
		must(write(c->socket, c->buffer, MESSAGE_SIZE) == MESSAGE_SIZE, "write");
	}
}

/* Returns whether a message has come. */
static bool take_event(struct connection *c)
{
	struct ibv_wc wcs[QUEUE_DEPTH];
	bool has_message = false;
	struct ibv_cq *cq;
	void *context;

	if (!uses_verbs)
		return read(c->socket, c->buffer, MESSAGE_SIZE) == MESSAGE_SIZE;
	must(!ibv_get_cq_event(c->loop.channel, &cq, &context), "ibv_get_cq_event");
	ibv_ack_cq_events(cq, 1);
	must(!ibv_req_notify_cq(cq, 0), "ibv_req_notify_cq");
	for (int count = ibv_poll_cq(cq, QUEUE_DEPTH, wcs); count-- > 0;) {
		must(!wcs[count].status, "a completion");
		has_message |= wcs[count].opcode == IBV_WC_RECV;
	}
	return has_message;
}

/* Returns the descriptor to wait on. */
static int add_queue_pair(struct connection *c, bool is_server)
{
	struct ibv_qp remote;
	struct loopback ends;

	ends = c->loop = open_unconnected();
	c->region = register_memory(&c->loop, c->buffer, MESSAGE_SIZE);
	must(write(c->socket, &ends.client->qp_num, sizeof(uint32_t)) > 0 &&
		     read(c->socket, &remote.qp_num, sizeof(uint32_t)) > 0,
	     "exchanging QP numbers");
	ends.server = &remote;
	connect_qp(&ends, ends.client, 0, 0);
	if (is_server)
		post_receive(c);
	must(!ibv_req_notify_cq(ends.cq, 0), "ibv_req_notify_cq");
	must(write(c->socket, "", 1) > 0 && read(c->socket, c->buffer, 1) > 0, "meeting the peer");
	return ends.channel->fd;
}

/* Returns an epoll descriptor. */
static int connect_all(int listener, unsigned int count, bool is_server)
{
	struct sockaddr_in address;
	int epoll = epoll_create1(0);

	getsockname(listener, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) });
	for (struct connection *c = connections; c < connections + count; c++) {
		struct epoll_event event = { .events = EPOLLIN, .data.ptr = c };

		c->socket =
			is_server ? accept(listener, NULL, NULL) : socket(AF_INET, SOCK_STREAM, 0);
		must(is_server || !connect(c->socket, (struct sockaddr *)&address, sizeof(address)),
		     "connect");
		setsockopt(c->socket, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
		must(!epoll_ctl(epoll, EPOLL_CTL_ADD,
				uses_verbs ? add_queue_pair(c, is_server) : c->socket, &event),
		     "epoll_ctl");
	}
	return epoll;
}

/* Answers each message with another, and returns how many there were. */
static uint64_t echo_until(int epoll, uint64_t deadline_ns)
{
	struct epoll_event events[MAX_CONNECTIONS];
	uint64_t messages = 0;

	while (clock_now_ns() < deadline_ns) {
		for (int i = epoll_wait(epoll, events, MAX_CONNECTIONS, -1); i-- > 0;) {
			if (take_event(events[i].data.ptr)) {
				send_message(events[i].data.ptr);
				messages++;
			}
		}
	}
	return messages;
}

/* Returns millions of requests a second. */
static double keep_busy(int epoll, uint64_t count, uint64_t *requests)
{
	for (uint64_t i = 0; i < count; i++)
		send_message(&connections[i]);
	*requests = echo_until(epoll, clock_now_ns() + RUN_NS);
	return (double)*requests * 1e3 / RUN_NS;
}

/* Returns the median round trip in microseconds. */
static double ask_now_and_then(int epoll, uint64_t *requests)
{
	uint64_t times_ns[IDLE_REQUESTS];
	struct epoll_event event;

	for (*requests = 0; *requests < IDLE_REQUESTS; ++*requests) {
		uint64_t start_ns;

		usleep(PAUSE_US);
		start_ns = clock_now_ns();
		send_message(connections);
		while (epoll_wait(epoll, &event, 1, -1) != 1 || !take_event(connections))
			;
		times_ns[*requests] = clock_now_ns() - start_ns;
	}
	return (double)median_u64(times_ns, IDLE_REQUESTS) / NS_PER_US;
}

int main(int argc, char **argv)
{
	const struct sockaddr_in any_port = { .sin_family = AF_INET,
					      .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int listener = socket(AF_INET, SOCK_STREAM, 0), epoll;
	bool is_idle = argc == 3 && !strcmp(argv[2], "idle");
	uint64_t count = 1, requests;
	struct rusage usage;
	double figure;
	pid_t server;

	if (argc != 3 || (strcmp(argv[1], "verbs") && strcmp(argv[1], "tcp")) ||
	    !(is_idle || parse_number(argv[2], 1, MAX_CONNECTIONS, &count))) {
		fprintf(stderr, "usage: echo verbs|tcp CONNECTIONS|idle, from 1 to %d\n",
			MAX_CONNECTIONS);
		return 2;
	}
	uses_verbs = !strcmp(argv[1], "verbs");
	must(!bind(listener, (const struct sockaddr *)&any_port, sizeof(any_port)) &&
		     !listen(listener, MAX_CONNECTIONS),
	     "listening");
	server = fork();
	must(server >= 0, "fork");
	if (!server) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		echo_until(connect_all(listener, (unsigned int)count, true), NEVER);
	}
	epoll = connect_all(listener, (unsigned int)count, false);
	figure = is_idle ? ask_now_and_then(epoll, &requests) : keep_busy(epoll, count, &requests);
	kill(server, SIGKILL);
	wait4(server, NULL, 0, &usage);
	printf("%.4f %.3f\n", figure, (double)usage.ru_nvcsw / (double)requests);
	return 0;
}
