/*
 * Usage: subject CASE
 *
 * A program to be built with a sanitizer, or run under Valgrind. It forks a peer, which has no part
 * in any mistake. A comment names each line at which a tool is to object.
 */
#include <dirent.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define ACCESS                                                                       \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)
#define PATTERN 0x5a
#define LARGE (256 * 1024 + 3)
#define ROUNDS 50

#define require(condition)                                              \
	do {                                                            \
		if (!(condition)) {                                     \
			fprintf(stderr, "line %d: failed\n", __LINE__); \
			_exit(2);                                       \
		}                                                       \
	} while (0)

struct buffer {
	uint8_t *bytes;
	uint32_t length;
	uint32_t lkey;
	uint32_t rkey;
};

/* What the peer is to do, with its own buffer. For IBV_WR_DRIVER1, it posts a receive. */
struct order {
	uint32_t opcode;
	uint32_t length;
	uint64_t address;
	uint64_t rkey;
};

static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct buffer peers;
static int peer_socket;
static volatile uint8_t sink;

static void exchange(const void *ours, void *theirs, size_t size)
{
	require(write(peer_socket, ours, size) == (ssize_t)size);
	require(read(peer_socket, theirs, size) == (ssize_t)size);
}

static void create_qp(void)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC, .cap = { 8, 8, 1, 1, 64 } };
	struct ibv_device **devices;
	int count;

	devices = ibv_get_device_list(&count);
	require(devices && count);
	pd = ibv_alloc_pd(ibv_open_device(devices[0]));
	require(pd);
	ibv_free_device_list(devices);
	attr.send_cq = attr.recv_cq = cq = ibv_create_cq(pd->context, 16, NULL, NULL, 0);
	qp = ibv_create_qp(pd, &attr);
	require(qp);
}

static void connect_qp(void)
{
	struct {
		union ibv_gid gid;
		uint32_t qpn, lid;
	} ours, theirs;
	struct ibv_port_attr port;
	struct ibv_qp_attr attr;

	create_qp();
	require(!ibv_query_port(pd->context, 1, &port));
	require(!ibv_query_gid(pd->context, 1, !port.lid, &ours.gid));
	ours.qpn = qp->qp_num;
	ours.lid = port.lid;
	exchange(&ours, &theirs, sizeof(ours));
	attr = (struct ibv_qp_attr){
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.qp_access_flags = ACCESS,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = theirs.qpn,
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.timeout = 20,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.ah_attr = { .grh = { .dgid = theirs.gid, .sgid_index = !port.lid },
			     .dlid = (uint16_t)theirs.lid,
			     .is_global = !port.lid,
			     .port_num = 1 },
	};
	require(!ibv_modify_qp(
		qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	require(!ibv_modify_qp(qp, &attr,
			       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				       IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	require(!ibv_modify_qp(qp, &attr,
			       IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				       IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

/* Its bytes are uninitialised. */
static struct buffer allocate(uint32_t length)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, malloc(length), length, ACCESS);

	require(mr);
	return (struct buffer){ mr->addr, length, mr->lkey, mr->rkey };
}

static void post(enum ibv_wr_opcode opcode, struct buffer local, uint64_t address, uint32_t rkey)
{
	struct ibv_sge sge = { (uintptr_t)local.bytes, local.length, local.lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge, .num_sge = 1, .opcode = opcode };

	wr.send_flags = IBV_SEND_SIGNALED;
	if (opcode == IBV_WR_SEND && local.length <= 64)
		wr.send_flags |= IBV_SEND_INLINE;
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = address;
		wr.wr.atomic.rkey = rkey;
	} else {
		wr.wr.rdma.remote_addr = address;
		wr.wr.rdma.rkey = rkey;
	}
	require(!ibv_post_send(qp, &wr, &bad));
}

static void post_to_peer(enum ibv_wr_opcode opcode, struct buffer local)
{
	post(opcode, local, (uintptr_t)peers.bytes, peers.rkey);
}

static void post_receive(struct buffer buffer)
{
	struct ibv_sge sge = { (uintptr_t)buffer.bytes, buffer.length, buffer.lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	require(!ibv_post_recv(qp, &wr, &bad));
}

static void await_completion(void)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(cq, 1, &wc))
		usleep(100);
	require(wc.status == IBV_WC_SUCCESS);
}

static void serve(void)
{
	struct buffer pattern = allocate(LARGE), scratch = allocate(LARGE);
	struct order order;

	memset(pattern.bytes, PATTERN, LARGE);
	require(write(peer_socket, &(struct order){ 0, 0, (uintptr_t)pattern.bytes, pattern.rkey },
		      sizeof(order)) > 0);
	while (read(peer_socket, &order, sizeof(order)) > 0) {
		pattern.length = order.length;
		if (order.opcode == IBV_WR_DRIVER1)
			post_receive(scratch);
		else
			post(order.opcode, pattern, order.address, (uint32_t)order.rkey);
		await_completion();
		require(write(peer_socket, &order, sizeof(order)) > 0);
	}
	_exit(0);
}

/* Returns when the peer's request has completed. */
static void have_peer(enum ibv_wr_opcode opcode, struct buffer buffer)
{
	struct order order = { opcode, buffer.length, (uintptr_t)buffer.bytes, buffer.rkey };

	exchange(&order, &order, sizeof(order));
}

static void require_pattern(struct buffer buffer)
{
	for (uint32_t i = 0; i < buffer.length; i++)
		require(buffer.bytes[i] == PATTERN);
}

static void fill_by_every_path(uint32_t length)
{
	struct buffer received = allocate(length), written = allocate(length);
	struct buffer fetched = allocate(length);

	post_receive(received);
	have_peer(IBV_WR_SEND, received);
	await_completion();
	require_pattern(received);

	have_peer(IBV_WR_RDMA_WRITE, written);
	require_pattern(written);

	post_to_peer(IBV_WR_RDMA_READ, fetched);
	await_completion();
	require_pattern(fetched);
}

/* An adapter minds neither bytes that were never set, nor a source that is also a posted receive.
 */
static void send_what_the_cpu_may_not_read(uint32_t length)
{
	struct buffer buffer = allocate(length);

	post_receive(buffer);
	post_to_peer(IBV_WR_SEND, buffer);
	have_peer(IBV_WR_DRIVER1, buffer);
	await_completion();
	have_peer(IBV_WR_SEND, buffer);
	await_completion();
	require_pattern(buffer);
}

static void read_sysfs(void)
{
	DIR *directory = opendir("/sys/class/infiniband");
	FILE *file = fopen("/sys/class/infiniband/verbena0/ports/1/counters/port_rcv_data", "re");
	char line[32];
	int count = 0;

	require(directory && file && fgets(line, sizeof(line), file));
	for (const struct dirent *entry; (entry = readdir(directory));)
		count += entry->d_name[0] != '.';
	require(count == 1);
	closedir(directory);
	fclose(file);
}

/* The two threads take turns, and only the socket says whose it is. */
static void *take_turns(void *socket)
{
	static int turns;
	char token = 0;

	for (int round = 0; round < ROUNDS; round++) {
		struct buffer buffer = allocate(100);

		read_sysfs();
		require(read(*(int *)socket, &token, 1) == 1);
		turns++;
		post_to_peer(IBV_WR_RDMA_READ, buffer);
		await_completion();
		require_pattern(buffer);
		require(write(*(int *)socket, &token, 1) == 1);
	}
	return NULL;
}

static void be_correct(void)
{
	struct buffer word = allocate(8);
	pthread_t thread;
	int ends[2];

	for (uint32_t length = 1; length <= LARGE; length = length * 8 + 3) {
		fill_by_every_path(length);
		send_what_the_cpu_may_not_read(length);
	}
	post_to_peer(IBV_WR_ATOMIC_FETCH_AND_ADD, word);
	await_completion();
	require_pattern(word);

	require(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends) && write(ends[0], "", 1) == 1);
	require(!pthread_create(&thread, NULL, take_turns, &ends[0]));
	take_turns(&ends[1]);
	pthread_join(thread, NULL);

	/* What a QP had is the program's again when that has gone. */
	post_receive(word);
	require(!ibv_destroy_qp(qp));
	word.bytes[0] = 0;
}

static void make_mistake(const char *name)
{
	struct buffer buffer = allocate(64);

	if (!strcmp(name, "early_read")) {
		post_to_peer(IBV_WR_RDMA_READ, buffer);
		have_peer(IBV_WR_RDMA_WRITE, allocate(8));
		sink = buffer.bytes[0]; /* early_read */
	} else if (!strcmp(name, "reposted")) {
		post_receive(buffer);
		have_peer(IBV_WR_SEND, buffer);
		await_completion();
		post_receive(buffer);
		sink = buffer.bytes[0]; /* reposted */
	} else if (!strcmp(name, "freed_target")) {
		free(buffer.bytes); /* freed_target */
		have_peer(IBV_WR_RDMA_WRITE, buffer);
	} else if (!strcmp(name, "freed_source")) {
		free(buffer.bytes); /* freed_source */
		post_to_peer(IBV_WR_RDMA_WRITE, buffer);
		await_completion();
	} else {
		post_receive(buffer);
		have_peer(IBV_WR_SEND, (struct buffer){ .length = 8 });
		await_completion();
		require(buffer.bytes[8] != PATTERN + 1); /* beyond_message */
	}
}

int main(int argc, char **argv)
{
	const char *peer_address = getenv("PEER_ROCE");
	struct order offer;
	int ends[2];
	pid_t peer;

	require(argc == 2 && !socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	peer = fork();
	peer_socket = ends[!peer];
	close(ends[!!peer]);
	if (!peer && peer_address)
		require(!setenv("VERBENA_ROCE", peer_address, 1) &&
			!setenv("VERBENA_FABRIC", "peer", 1));
	connect_qp();
	if (!peer)
		serve();
	require(read(peer_socket, &offer, sizeof(offer)) > 0);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): it is never followed here. */
	peers = (struct buffer){ .bytes = (uint8_t *)offer.address, .rkey = (uint32_t)offer.rkey };
	if (!strcmp(argv[1], "correct"))
		be_correct();
	else
		make_mistake(argv[1]);
	close(peer_socket);
	require(waitpid(peer, NULL, 0) == peer);
	return 0;
}
