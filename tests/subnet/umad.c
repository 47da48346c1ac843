/* The umad and issm devices behave as Linux's do. */
#include <fcntl.h>
#include <sys/ioctl.h>

#include "mads.h"

#define UMAD "/dev/infiniband/umad0"
#define ISSM "/dev/infiniband/issm0"
#define GETS (1 << UMAD_METHOD_GET)

/* The kernel's header, which has this struct, clashes with libibumad's. */
#define REGISTER_AGENT _IOWR(IB_IOCTL_MAGIC, 1, uint32_t[7])
#define OLD_HEADER 56
#define NEW_HEADER 64

/* Sends a Get of NodeInfo along no hops, and returns the size of what comes back. */
static ssize_t ask_own_node(int fd, uint32_t agent, size_t header_size)
{
	_Alignas(8) uint8_t buffer[NEW_HEADER + MAD_BYTES] = { 0 };
	struct ib_user_mad *header = (void *)buffer;
	uint8_t *mad = buffer + header_size;
	ssize_t size;

	header->agent_id = agent;
	header->timeout_ms = PATIENCE_MS;
	header->addr.lid = 0xffff;
	memcpy(mad, (uint8_t[]){ 1, UMAD_CLASS_SUBN_DIRECTED_ROUTE, 1, UMAD_METHOD_GET }, 4);
	mad[17] = 0x11;
	memset(mad + 32, 0xff, 4);
	assert_int_equal(write(fd, buffer, header_size + MAD_BYTES), header_size + MAD_BYTES);
	size = read(fd, buffer, sizeof(buffer));
	assert_int_equal(header->length, size);
	assert_int_equal(mad[3], UMAD_METHOD_GET_RESP);
	assert_memory_equal(mad + 64, ((uint8_t[]){ 1, 1, IBV_NODE_CA, 1 }), 4);
	return size;
}

static void the_header_is_the_old_one_unless_asked_for(void **state)
{
	/* For an agent that only sends, on QP 0. */
	uint32_t request[7] = { 0 };
	int old = open(UMAD, O_RDWR), new = open(UMAD, O_RDWR);

	assert_int_equal(ioctl(old, REGISTER_AGENT, request), 0);
	assert_int_equal(ioctl(old, IB_USER_MAD_ENABLE_PKEY), -1);
	assert_int_equal(errno, EINVAL);
	assert_int_equal(ask_own_node(old, request[0], OLD_HEADER), OLD_HEADER + MAD_BYTES);

	assert_int_equal(ioctl(new, IB_USER_MAD_ENABLE_PKEY), 0);
	assert_int_equal(ioctl(new, REGISTER_AGENT, request), 0);
	assert_int_equal(ask_own_node(new, request[0], NEW_HEADER), NEW_HEADER + MAD_BYTES);
	close(old);
	close(new);
}

static void a_method_has_one_server_on_a_host(void **state)
{
	int first = open_port(), second = open_port();
	int agent = add_agent(first, GETS);

	assert_int_equal(try_agent(second, GETS, 0), -EINVAL);
	add_agent(second, 1 << UMAD_METHOD_SET);
	assert_int_equal(umad_unregister(first, agent), 0);
	assert_int_equal(umad_unregister(first, agent), -1);
	add_agent(second, GETS);
	umad_close_port(second);
	add_agent(first, GETS);

	for (int count = 1; count < UMAD_CA_MAX_AGENTS; count++)
		assert_int_equal(add_agent(first, 0), count);
	assert_int_equal(try_agent(first, 0, 0), -ENOMEM);
	assert_int_equal(try_agent(first, 0, 1 << 7), -EINVAL);
	umad_close_port(first);
}

static void responses_find_their_requests(void **state)
{
	int port = open_port(), server = add_agent(port, GETS);
	const int clients[] = { add_agent(port, 0), add_agent(port, 0) };
	struct letter letters[] = { new_letter(MAD_BYTES, OWN_LID, 7),
				    new_letter(MAD_BYTES, OWN_LID, 7) };

	for (int i = 0; i < 2; i++) {
		letters[i].bytes[TEST_DATA] = (uint8_t)i;
		post(port, clients[i], &letters[i], PATIENCE_MS, 0);
		assert_true(umad_send(port, clients[i], letters[i].buffer, MAD_BYTES, 1, 0) < 0);
		assert_int_equal(errno, EINVAL);
		assert_int_equal(take(port, &letters[i]), server);
		assert_int_equal(be16toh(umad_get_mad_addr(letters[i].buffer)->lid), OWN_LID);
		letters[i].mad->mad_hdr.method = UMAD_METHOD_GET_RESP;
	}
	for (int i = 1; i >= 0; i--) {
		post(port, server, &letters[i], 0, 0);
		post(port, server, &letters[i], 0, 0);
		assert_int_equal(take(port, &letters[i]), clients[i]);
		assert_int_equal(tid_of(&letters[i]), 7);
		assert_int_equal(letters[i].bytes[TEST_DATA], i);
		assert_int_equal(umad_poll(port, 0), -ETIMEDOUT);
		free(letters[i].buffer);
	}
	umad_close_port(port);
}

static void a_request_is_repeated_and_then_times_out(void **state)
{
	int port = open_port(), server = add_agent(port, GETS), client = add_agent(port, 0);
	struct letter letter = new_letter(MAD_BYTES, OWN_LID, 9);
	uint64_t start_ns = clock_now_ns();

	post(port, client, &letter, 10, 2);
	for (int try = 0; try < 3; try++)
		assert_int_equal(take(port, &letter), server);
	assert_int_equal(take(port, &letter), client);
	assert_int_equal(umad_status(letter.buffer), ETIMEDOUT);
	assert_int_equal(letter.size, sizeof(struct umad_hdr));
	assert_int_equal(tid_of(&letter), 9);
	assert_true(clock_now_ns() - start_ns >= 30 * NS_PER_MS);
	free(letter.buffer);
	umad_close_port(port);
}

static void a_get_for_nobody_is_refused(void **state)
{
	int port = open_port(), client = add_agent(port, 0);
	struct letter letter = new_letter(MAD_BYTES, 1, 0);

	post(port, client, &letter, PATIENCE_MS, 0);
	assert_int_equal(take(port, &letter), client);
	assert_int_equal(be16toh(letter.mad->mad_hdr.status), UMAD_STATUS_ATTR_NOT_SUPPORTED);
	free(letter.buffer);
	umad_close_port(port);
}

/* The first read has too little room, and learns how much is needed. */
static void take_long(int port, int agent, struct letter *letter, int size, uint64_t seed)
{
	memset(letter->bytes, 0, (size_t)size);
	letter->size = MAD_BYTES;
	assert_int_equal(umad_recv(port, letter->buffer, &letter->size, PATIENCE_MS), -ENOSPC);
	assert_int_equal(letter->size, size);
	assert_int_equal(take(port, letter), agent);
	assert_pattern(letter->bytes + TEST_DATA, (size_t)size - TEST_DATA, seed);
}

static void long_messages_go_both_ways(void **state)
{
	static const int sizes[] = { MAD_BYTES + 1, 2 * MAD_BYTES - TEST_DATA, 1000003 };
	int port = open_port(), server = add_agent(port, GETS), client = add_agent(port, 0);

	for (uint32_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct letter letter = new_letter(sizes[i], OWN_LID, i);

		pattern_fill(letter.bytes + TEST_DATA, (size_t)sizes[i] - TEST_DATA, 1);
		post(port, client, &letter, PATIENCE_MS, 0);
		take_long(port, server, &letter, sizes[i], 1);
		letter.mad->mad_hdr.method = UMAD_METHOD_GET_RESP;
		pattern_fill(letter.bytes + TEST_DATA, (size_t)sizes[i] - TEST_DATA, 2);
		post(port, server, &letter, 0, 0);
		take_long(port, client, &letter, sizes[i], 2);
		free(letter.buffer);
	}
	umad_close_port(port);
}

static void a_program_can_do_rmpp_itself(void **state)
{
	int port = open_port(), server = try_agent(port, GETS, UMAD_USER_RMPP);
	struct letter letter = new_letter(MAD_BYTES + 1, OWN_LID, 1);
	struct umad_rmpp_hdr *rmpp = &letter.mad->rmpp_hdr;

	post(port, add_agent(port, 0), &letter, 0, 9);
	assert_int_equal(take(port, &letter), server);
	assert_int_equal(letter.size, MAD_BYTES);
	assert_int_equal(be32toh(rmpp->seg_num), 1);
	assert_int_equal(be32toh(rmpp->paylen_newwin), 220 + 4 + 1);

	letter.mad->mad_hdr.method = UMAD_METHOD_GET_RESP;
	rmpp->rmpp_type = 2;
	rmpp->paylen_newwin = htobe32(2);
	post(port, server, &letter, 0, 0);
	do
		assert_int_equal(take(port, &letter), server);
	while (be32toh(rmpp->seg_num) == 1);
	assert_int_equal(be32toh(rmpp->paylen_newwin), 4 + 1);
	free(letter.buffer);
	umad_close_port(port);
}

static void assert_write_fails(int port, const struct letter *letter, int agent, int size)
{
	assert_true(umad_send(port, agent, letter->buffer, size, 0, 0) < 0);
	assert_int_equal(errno, EINVAL);
}

static void bad_calls_get_the_errors_of_linux(void **state)
{
	int port = open_port(), agent = add_agent(port, GETS), size = MAD_BYTES;
	struct letter letter = new_letter(2 * MAD_BYTES, OWN_LID, 1);

	assert_int_equal(umad_recv(port, letter.buffer, &size, 0), -EAGAIN);
	letter.mad->rmpp_hdr.rmpp_rtime_flags = 0;
	assert_write_fails(port, &letter, agent, MAD_BYTES + 1);
	assert_write_fails(port, &letter, agent, 35);
	assert_write_fails(port, &letter, agent + 1, MAD_BYTES);
	umad_set_pkey(letter.buffer, 1000);
	assert_write_fails(port, &letter, agent, MAD_BYTES);
	assert_int_equal(ioctl(port, _IO(IB_IOCTL_MAGIC, 99)), -1);
	assert_int_equal(errno, ENOTTY);

	umad_set_pkey(letter.buffer, 0);
	letter.size = MAD_BYTES;
	post(port, agent, &letter, 0, 0);
	size = MAD_BYTES - 1;
	assert_int_equal(umad_recv(port, letter.buffer, &size, PATIENCE_MS), -EINVAL);
	assert_int_equal(take(port, &letter), agent);
	free(letter.buffer);
	umad_close_port(port);
}

static void a_late_reader_misses_nothing(void **state)
{
	int port = open_port(), agent = add_agent(port, GETS);
	struct letter letter = new_letter(MAD_BYTES, OWN_LID, 0);

	for (uint32_t tid = 0; tid < 1000; tid++) {
		letter.mad->mad_hdr.tid = htobe64(tid);
		post(port, agent, &letter, 0, 0);
	}
	for (uint32_t tid = 0; tid < 1000; tid++) {
		take(port, &letter);
		assert_int_equal(tid_of(&letter), tid);
	}
	free(letter.buffer);
	umad_close_port(port);
}

static void send_on_inherited_port(struct peer *test, void *port)
{
	struct letter letter = new_letter(MAD_BYTES, OWN_LID, 5);

	post(*(int *)port, 0, &letter, 0, 0);
	free(letter.buffer);
}

static void a_child_shares_the_descriptor(void **state)
{
	int port = open_port(), agent = add_agent(port, GETS);
	struct letter letter = new_letter(MAD_BYTES, 0, 0);

	peer_join(peer_start(send_on_inherited_port, &port));
	assert_int_equal(take(port, &letter), agent);
	assert_int_equal(tid_of(&letter), 5);
	free(letter.buffer);
	umad_close_port(port);
}

#define SHARED_LETTERS 1000

/* Takes half of the letters, and returns the sum of their transaction ids. */
static uint32_t take_half(int port)
{
	struct letter letter = new_letter(MAD_BYTES, 0, 0);
	uint32_t sum = 0;

	for (int count = 0; count < SHARED_LETTERS / 2; count++) {
		wait_until(umad_recv(port, letter.buffer, &letter.size, 0) >= 0);
		sum += tid_of(&letter);
	}
	free(letter.buffer);
	return sum;
}

static void take_other_half(struct peer *test, void *port)
{
	uint32_t sum;

	peer_meet(test);
	sum = take_half(*(int *)port);
	peer_send(test, &sum, sizeof(sum));
}

static void two_readers_get_each_mad_once(void **state)
{
	int port = open_port(), agent = add_agent(port, GETS);
	struct letter letter = new_letter(MAD_BYTES, OWN_LID, 0);
	struct peer *child = peer_start(take_other_half, &port);
	uint32_t sum, other_sum;

	for (uint32_t tid = 0; tid < SHARED_LETTERS; tid++) {
		letter.mad->mad_hdr.tid = htobe64(tid);
		post(port, agent, &letter, 0, 0);
	}
	peer_meet(child);
	sum = take_half(port);
	peer_receive(child, &other_sum, sizeof(other_sum));
	peer_join(child);
	assert_int_equal(sum + other_sum, SHARED_LETTERS * (SHARED_LETTERS - 1) / 2);
	free(letter.buffer);
	umad_close_port(port);
}

/* An agent with nothing to serve ends within two seconds. */
#define OVER_LINGERING_MS 2500

static void ask_and_become_a_daemon(struct peer *test, void *unused)
{
	struct letter letter = new_letter(MAD_BYTES, UNUSED_LID, 1);
	int port, status;

	setenv("VERBENA_FABRIC", "daemon", 1);
	port = open(UMAD, O_RDWR);
	post(port, add_agent(port, 0), &letter, OVER_LINGERING_MS, 0);
	assert_int_equal(daemon(true, true), 0);
	status = umad_recv(port, letter.buffer, &letter.size, PATIENCE_MS);
	status = status < 0 ? status : umad_status(letter.buffer);
	peer_send(test, &status, sizeof(status));
	free(letter.buffer);
}

static void a_daemon_keeps_its_fabric(void **state)
{
	struct peer *starter = peer_start(ask_and_become_a_daemon, NULL);
	int status;

	peer_receive(starter, &status, sizeof(status));
	assert_int_equal(status, ETIMEDOUT);
	peer_join(starter);
}

static bool says_it_manages(void)
{
	umad_port_t port;
	bool result;

	assert_int_equal(umad_get_port(NULL, 0, &port), 0);
	result = be32toh(port.capmask) & IBV_PORT_SM;
	umad_release_port(&port);
	return result;
}

static void *open_and_close_issm(void *unused)
{
	int fd = open(ISSM, O_RDWR);

	assert_true(fd >= 0 && says_it_manages());
	close(fd);
	return NULL;
}

static void issm_has_one_holder_at_a_time(void **state)
{
	int fd = open(ISSM, O_RDWR);
	pthread_t next;

	assert_true(fd >= 0 && says_it_manages());
	assert_int_equal(open(ISSM, O_RDWR | O_NONBLOCK), -1);
	assert_int_equal(errno, EAGAIN);
	next = thread_start(open_and_close_issm, NULL);
	assert_blocked(next);
	close(fd);
	thread_join(next);
	wait_until(!says_it_manages());
}

static void calls_fail_once_the_agent_has_gone(void **state)
{
	int port = open_port(), agent = add_agent(port, 0);
	struct letter letter = new_letter(MAD_BYTES, OWN_LID, 1);

	/* NOLINTNEXTLINE(cert-env33-c): the command is ours. */
	assert_int_equal(system("\"$VERBENA\" down >/dev/null 2>&1"), 0);
	assert_int_equal(umad_recv(port, letter.buffer, &letter.size, PATIENCE_MS), -EIO);
	assert_true(umad_send(port, agent, letter.buffer, MAD_BYTES, 0, 0) < 0);
	assert_int_equal(errno, EIO);
	free(letter.buffer);
	umad_close_port(port);
}

static void the_connection_manager_has_its_method(void **state)
{
	long send[16 / sizeof(long)] = { 1 << UMAD_METHOD_SEND },
		       get[16 / sizeof(long)] = { 1 << UMAD_METHOD_GET };
	int port = umad_open_port(NULL, 0);

	assert_true(umad_register(port, UMAD_CLASS_CM, 2, 0, send) < 0);
	assert_true(umad_register(port, UMAD_CLASS_CM, 2, 0, get) >= 0);
	assert_int_equal(umad_close_port(port), 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(the_header_is_the_old_one_unless_asked_for),
		CASE(a_method_has_one_server_on_a_host),
		CASE(the_connection_manager_has_its_method),
		CASE(responses_find_their_requests),
		CASE(a_request_is_repeated_and_then_times_out),
		CASE(a_get_for_nobody_is_refused),
		CASE(long_messages_go_both_ways),
		CASE(a_program_can_do_rmpp_itself),
		CASE(bad_calls_get_the_errors_of_linux),
		CASE(a_late_reader_misses_nothing),
		CASE(a_child_shares_the_descriptor),
		CASE(two_readers_get_each_mad_once),
		CASE(a_daemon_keeps_its_fabric),
		CASE(issm_has_one_holder_at_a_time),
		CASE(calls_fail_once_the_agent_has_gone),
	};

	return RUN_CASES(cases, argc, argv);
}
