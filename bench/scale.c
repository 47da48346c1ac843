/*
 * usage: scale qps|active|destroy COUNT
 *        scale all-to-all PROCESSES BYTES MESSAGES
 *
 * "qps" connects COUNT QPs to as many in a second process, and uses each once. It prints the
 * resident KiB that each has added, queues of one request included, and then the median round trip
 * of a WRITE on one more, in microseconds.
 *
 * "active" sends on COUNT QPs in turn, and prints the nanoseconds for each message.
 *
 * "destroy" destroys COUNT QPs that each have a completion in their one CQ, and prints the
 * microseconds for each.
 *
 * "all-to-all" has every process write to every other. It prints the most resident KiB of rings
 * for each pair, on average, and then the millions of messages a second.
 */
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "../examples/bugs/loopback.h"
#include "base/clock.h"
#include "base/median.h"
#include "base/number.h"
#include "base/sys.h"
#include "control/client/ring_request.h"

#define MAX_QPS 200000
#define MAX_RANKS 256
#define MAX_ROUND_TRIPS 1000000
#define RUN_NS (500 * NS_PER_MS)
/* What a process posts to each peer before it waits. */
#define MAX_BURST 128U

static struct shared {
	pthread_barrier_t barrier;
	struct {
		uint64_t address;
		uint32_t rkey;
	} targets[MAX_RANKS];
	uint32_t qpns[2 * MAX_QPS]; /* A row for each process. */
	_Atomic uint64_t ring_kib;
	atomic_bool is_over;
} * shared;

static unsigned int rank;
static struct loopback loop;
static struct ibv_mr *region;
static struct ibv_qp *qps[MAX_QPS + 1];

static void meet(void)
{
	pthread_barrier_wait(&shared->barrier);
}

/* A child that fails would leave the others at a barrier. */
static void end_if_failed(int signal, siginfo_t *child, void *context)
{
	if (child->si_status)
		_exit(EXIT_FAILURE);
}

static void start_processes(unsigned int count, size_t message_size)
{
	const struct sigaction watch = { .sa_sigaction = end_if_failed,
					 .sa_flags = SA_SIGINFO | SA_RESTART | SA_NOCLDSTOP };
	pthread_barrierattr_t attributes;

	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
		      MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	must(shared != MAP_FAILED, "mmap");
	pthread_barrierattr_init(&attributes);
	pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&shared->barrier, &attributes, count);
	sigaction(SIGCHLD, &watch, NULL);
	for (unsigned int i = 1; i < count && !rank; i++) {
		pid_t child = fork();

		must(child >= 0, "fork");
		rank = child ? 0 : i;
	}
	if (rank)
		prctl(PR_SET_PDEATHSIG, SIGKILL);

	loop = open_unconnected();
	must(!ibv_resize_cq(loop.cq, MAX_BURST * MAX_RANKS), "ibv_resize_cq");
	region = register_memory(&loop, calloc(2, message_size), 2 * message_size);
	shared->targets[rank].address = (uintptr_t)region->addr + message_size;
	shared->targets[rank].rkey = region->rkey;
}

static void create_qps(unsigned int count, uint32_t depth)
{
	for (unsigned int i = 0; i < count; i++) {
		struct ibv_qp_init_attr attr = { .send_cq = loop.cq,
						 .recv_cq = loop.cq,
						 .cap = { depth, depth, 1, 1, 0 },
						 .qp_type = IBV_QPT_RC,
						 .sq_sig_all = 1 };

		qps[i] = ibv_create_qp(loop.pd, &attr);
		must(qps[i] != NULL, "ibv_create_qp");
		shared->qpns[rank * count + i] = qps[i]->qp_num;
	}
	meet();
}

static void connect_to(struct ibv_qp *qp, uint32_t qpn)
{
	struct ibv_qp remote = { .qp_num = qpn };

	connect_qp(&(struct loopback){ .client = qp, .server = &remote, .lid = loop.lid }, qp, 0,
		   0);
}

static void write_to(struct ibv_qp *qp, unsigned int peer)
{
	const struct ibv_mr from = { .addr = region->addr,
				     .length = region->length / 2,
				     .lkey = region->lkey };
	const struct ibv_mr to = { .addr = u64_to_ptr(shared->targets[peer].address),
				   .rkey = shared->targets[peer].rkey };

	post_write(&(struct loopback){ .client = qp }, &from, &to);
}

static void await_completions(unsigned int count)
{
	while (count) {
		struct ibv_wc wc;
		int found = ibv_poll_cq(loop.cq, 1, &wc);

		must(!found || (found == 1 && !wc.status), "a request");
		count -= (unsigned int)found;
	}
}

static bool is_any_mapping(const char *line)
{
	return true;
}

static bool is_ring_mapping(const char *line)
{
	char *rest;
	uint64_t start = strtoull(line, &rest, 16), size = strtoull(rest + 1, NULL, 16) - start;

	return strstr(line, FABRIC_FILE_NAME) && size % RINGS_MAPPED_SIZE == 0;
}

static uint64_t resident_kib(bool (*is_counted)(const char *line))
{
	FILE *smaps = fopen("/proc/self/smaps", "re");
	bool counts = false;
	uint64_t sum = 0;
	char line[4200];

	must(smaps != NULL, "/proc/self/smaps");
	while (fgets(line, sizeof(line), smaps)) {
		if (line[strcspn(line, "-:")] == '-')
			counts = is_counted(line);
		else if (counts && !strncmp(line, "Rss:", 4))
			sum += strtoull(line + 4, NULL, 10);
	}
	fclose(smaps);
	return sum;
}

static double round_trip_us(struct ibv_qp *qp)
{
	static uint64_t times_ns[MAX_ROUND_TRIPS];
	uint64_t last_ns = clock_now_ns(), end_ns = last_ns + RUN_NS;
	size_t count = 0;

	for (; count < MAX_ROUND_TRIPS && last_ns < end_ns; last_ns += times_ns[count++]) {
		write_to(qp, 1);
		await_completions(1);
		times_ns[count] = clock_now_ns() - last_ns;
	}
	return (double)median_u64(times_ns, count) / NS_PER_US;
}

static void connect_across(unsigned int count, uint32_t depth)
{
	create_qps(count, depth);
	for (unsigned int i = 0; i < count; i++)
		connect_to(qps[i], shared->qpns[!rank * count + i]);
	meet();
}

static void post_receive(unsigned int index)
{
	struct ibv_sge sge = { (uintptr_t)region->addr, (uint32_t)region->length, region->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = index, .sg_list = &sge, .num_sge = 1 };

	must(!ibv_post_recv(qps[index], &wr, &bad), "ibv_post_recv");
}

/* Passes over a QP that is full, as one is that has met an RNR NAK. */
static void send_on_next(unsigned int count)
{
	static unsigned int next;
	struct ibv_sge sge = { (uintptr_t)region->addr, sizeof(uint64_t), region->lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND };

	while ((errno = ibv_post_send(qps[next++ % count], &wr, &bad)))
		must(errno == ENOMEM, "ibv_post_send");
}

static void serve_until_over(void)
{
	while (!shared->is_over) {
		struct ibv_wc wcs[QUEUE_DEPTH];

		for (int i = ibv_poll_cq(loop.cq, QUEUE_DEPTH, wcs); i-- > 0;)
			post_receive((unsigned int)wcs[i].wr_id);
	}
}

static void measure_active(unsigned int count)
{
	unsigned int depth = 2 * ((MAX_BURST + count - 1) / count);
	uint64_t start_ns, sent = 0;

	start_processes(2, sizeof(uint64_t));
	connect_across(count, depth);
	for (unsigned int i = 0; rank && i < count * depth; i++)
		post_receive(i % count);
	meet();
	if (rank) {
		serve_until_over();
		return;
	}
	for (; sent < MAX_BURST; sent++)
		send_on_next(count);
	for (start_ns = clock_now_ns(); sent % 1024 || clock_now_ns() < start_ns + RUN_NS; sent++) {
		await_completions(1);
		send_on_next(count);
	}
	printf("%.1f\n", (double)(clock_now_ns() - start_ns) / (double)(sent - MAX_BURST));
	await_completions(MAX_BURST);
	shared->is_over = true;
}

static void measure_destruction(unsigned int count)
{
	uint64_t start_ns;

	start_processes(1, sizeof(uint64_t));
	must(!ibv_resize_cq(loop.cq, (int)count), "ibv_resize_cq");
	create_qps(count, 1);
	for (unsigned int i = 0; i < count; i++) {
		connect_to(qps[i], qps[i]->qp_num);
		must(!ibv_modify_qp(qps[i], &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
				    IBV_QP_STATE),
		     "ibv_modify_qp");
		write_to(qps[i], 0);
	}
	start_ns = clock_now_ns();
	for (unsigned int i = 0; i < count; i++)
		must(!ibv_destroy_qp(qps[i]), "ibv_destroy_qp");
	printf("%.3f\n", (double)(clock_now_ns() - start_ns) / NS_PER_US / count);
}

static void measure_qps(unsigned int idle_count)
{
	unsigned int count = idle_count + 1;
	uint64_t before_kib;
	double each_kib;

	start_processes(2, sizeof(uint64_t));
	before_kib = resident_kib(is_any_mapping);
	connect_across(count, 1);
	for (unsigned int i = 0; i < count; i++) {
		write_to(qps[i], !rank);
		if (i % MAX_BURST == MAX_BURST - 1 || i == count - 1)
			await_completions(i % MAX_BURST + 1);
	}
	each_kib = (double)(resident_kib(is_any_mapping) - before_kib) / count;
	meet();
	if (rank)
		serve_until_over();
	else
		printf("%.3f %.3f\n", each_kib, round_trip_us(qps[count / 2]));
	shared->is_over = true;
}

static void measure_all_to_all(unsigned int count, size_t size, unsigned int messages)
{
	unsigned int pairs = count * (count - 1) / 2;
	uint64_t start_ns;

	start_processes(count, size);
	create_qps(count, MAX_BURST);
	for (unsigned int peer = 0; peer < count; peer++) {
		if (peer != rank)
			connect_to(qps[peer], shared->qpns[peer * count + rank]);
	}
	meet();
	start_ns = clock_now_ns();
	for (unsigned int sent = 0; sent < messages; sent += MAX_BURST) {
		unsigned int burst = min_u32(messages - sent, MAX_BURST);

		for (unsigned int i = 1; i < count; i++) {
			unsigned int peer = (rank + i) % count;

			for (unsigned int left = burst; left; left--)
				write_to(qps[peer], peer);
		}
		await_completions(burst * (count - 1));
	}
	meet();
	shared->ring_kib += resident_kib(is_ring_mapping);
	meet();
	/* Both processes of a pair have each page of their rings. */
	if (!rank)
		printf("%.1f %.4f\n", (double)shared->ring_kib / 2 / pairs,
		       2.0 * pairs * messages * NS_PER_US / (double)(clock_now_ns() - start_ns));
}

int main(int argc, char **argv)
{
	uint64_t count, size, messages;

	if (argc == 3 && !strcmp(argv[1], "qps") && parse_number(argv[2], 0, MAX_QPS - 1, &count)) {
		measure_qps((unsigned int)count);
	} else if (argc == 3 && !strcmp(argv[1], "active") &&
		   parse_number(argv[2], 1, MAX_QPS, &count)) {
		measure_active((unsigned int)count);
	} else if (argc == 3 && !strcmp(argv[1], "destroy") &&
		   parse_number(argv[2], 1, MAX_QPS, &count)) {
		measure_destruction((unsigned int)count);
	} else if (argc == 5 && !strcmp(argv[1], "all-to-all") &&
		   parse_number(argv[2], 2, MAX_RANKS, &count) &&
		   parse_number(argv[3], 1, 1 << 30, &size) &&
		   parse_number(argv[4], 1, 1 << 30, &messages)) {
		measure_all_to_all((unsigned int)count, size, (unsigned int)messages);
	} else {
		fprintf(stderr, "usage: scale qps|active|destroy COUNT\n"
				"       scale all-to-all PROCESSES BYTES MESSAGES\n");
		return 2;
	}
	while (!rank && wait(NULL) > 0)
		continue;
	return EXIT_SUCCESS;
}
