/*
 * --check=races across processes. Two children use the same bytes of the test's, the second well
 * after the first has finished. That is a race unless the second has been told so.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "scenario.h"

#define FLAG_AT 4096

/* How the first tells the second. Either function may be NULL. */
struct way {
	void (*tell)(struct endpoint *first);
	void (*wait)(struct endpoint *second);
	void (*relay)(struct endpoint *to_first, struct endpoint *to_second); /* In the test. */
	bool second_reads;
};

static struct way way;
static int fds[2];
static pid_t second_pid;

static struct endpoint *connect_to(struct peer *peer, struct endpoint *e)
{
	peer_send(peer, &e->self, sizeof(e->self));
	peer_receive(peer, &e->remote, sizeof(e->remote));
	advance_qp(e, IBV_QPS_RTS);
	post_recv(e, .offset = 2 * FLAG_AT);
	return e;
}

static void play_first(struct peer *test, void *unused)
{
	struct endpoint *e = connect_to(test, open_local());

	peer_meet(test);
	complete_send(e, IBV_WR_RDMA_WRITE, .length = 64);
	if (way.tell)
		way.tell(e);
	peer_meet(test);
}

static void play_second(struct peer *test, void *unused)
{
	struct endpoint *e = connect_to(test, open_local());

	peer_meet(test);
	if (way.wait)
		way.wait(e);
	else
		sleep_ms(QUIET_MS);
	complete_send(e, way.second_reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, .length = 64);
	peer_meet(test);
}

static void play(struct way chosen)
{
	struct endpoint *to_first, *to_second;
	struct peer *first, *second;

	way = chosen;
	second = peer_start(play_second, NULL);
	second_pid = second->pid;
	first = peer_start(play_first, NULL);
	to_first = connect_to(first, open_local());
	to_second = connect_to(second, open_sibling(to_first));
	peer_meet(second);
	peer_meet(first);
	if (way.relay)
		way.relay(to_first, to_second);
	/* A word to the second before its request would be an order. */
	peer_receive(second, &(char){ 0 }, 1);
	peer_send(second, "", 1);
	peer_meet(first);
	peer_join(first);
	peer_join(second);
}

static void write_byte(struct endpoint *unused)
{
	assert_int_equal(write(fds[1], "", 1), 1);
}

static void read_byte(struct endpoint *unused)
{
	assert_int_equal(read(fds[0], &(char){ 0 }, 1), 1);
}

static void play_with_descriptors(struct way chosen)
{
	play(chosen);
	close(fds[0]);
	close(fds[1]);
}

static void through_a_pipe(bool wrong)
{
	assert_return_code(pipe(fds), errno);
	play_with_descriptors((struct way){ write_byte, wrong ? NULL : read_byte });
}

static void read_of_another_process(bool wrong)
{
	assert_return_code(pipe(fds), errno);
	play_with_descriptors(
		(struct way){ write_byte, wrong ? NULL : read_byte, .second_reads = true });
}

static void play_at_once(struct peer *test, void *offset)
{
	struct endpoint *e = connect_to(test, open_local());

	peer_meet(test);
	complete_send(e, IBV_WR_RDMA_WRITE, .remote_offset = *(size_t *)offset, .length = 64);
	peer_meet(test);
}

/* The test tells one after the other to start, and might have seen the first's bytes in between. */
static void common_start(bool wrong)
{
	struct peer *peers[] = { peer_start(play_at_once, &(size_t){ 0 }),
				 peer_start(play_at_once, &(size_t){ wrong ? 63 : 64 }) };
	struct endpoint *first = connect_to(peers[0], open_local());

	connect_to(peers[1], open_sibling(first));
	for (int round = 0; round < 2; round++) {
		for (int i = 0; i < 2; i++)
			peer_receive(peers[i], &(char){ 0 }, 1);
		for (int i = 0; i < 2; i++)
			peer_send(peers[i], "", 1);
	}
	for (int i = 0; i < 2; i++)
		peer_join(peers[i]);
}

static void send_byte(struct endpoint *unused)
{
	assert_int_equal(send(fds[1], "", 1, 0), 1);
}

static void receive_byte(struct endpoint *unused)
{
	assert_int_equal(recv(fds[0], &(char){ 0 }, 1, 0), 1);
}

static void through_a_socket_pair(bool unused)
{
	assert_return_code(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), errno);
	play_with_descriptors((struct way){ send_byte, receive_byte });
}

static void through_tcp(bool unused)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	socklen_t size = sizeof(address);

	assert_return_code(bind(listener, (struct sockaddr *)&address, size), errno);
	assert_return_code(getsockname(listener, (struct sockaddr *)&address, &size), errno);
	assert_return_code(listen(listener, 1), errno);
	fds[1] = socket(AF_INET, SOCK_STREAM, 0);
	assert_return_code(connect(fds[1], (struct sockaddr *)&address, size), errno);
	fds[0] = accept(listener, NULL, NULL);
	close(listener);
	play_with_descriptors((struct way){ send_byte, receive_byte });
}

static void write_vector(struct endpoint *unused)
{
	assert_int_equal(writev(fds[1], &(struct iovec){ &(char){ 0 }, 1 }, 1), 1);
}

static void through_a_write_that_has_no_hook(bool unused)
{
	assert_return_code(pipe(fds), errno);
	play_with_descriptors((struct way){ write_vector, read_byte });
}

static void get_character(struct endpoint *unused)
{
	FILE *stream = fdopen(fds[0], "r");

	assert_int_equal(getc(stream), 0);
	fclose(stream);
}

static void through_stdio(bool unused)
{
	assert_return_code(pipe(fds), errno);
	play_with_descriptors((struct way){ write_byte, get_character });
}

static void await_readable(struct endpoint *unused)
{
	assert_true(readable_within(fds[0], PATIENCE_MS));
}

static void through_poll(bool unused)
{
	assert_return_code(pipe(fds), errno);
	play_with_descriptors((struct way){ write_byte, await_readable });
}

static char path[256];

static void create_file(struct endpoint *unused)
{
	assert_return_code(close(creat(path, 0600)), errno);
}

static void await_file(struct endpoint *unused)
{
	wait_until(!access(path, F_OK));
}

static void through_a_file(bool unused)
{
	snprintf(path, sizeof(path), "%s.done", getenv("VERBENA_REPORT"));
	play((struct way){ create_file, await_file });
	unlink(path);
}

static volatile sig_atomic_t is_signalled;

static void note_signal(int number)
{
	is_signalled = true;
}

static void send_signal(struct endpoint *unused)
{
	assert_return_code(kill(second_pid, SIGUSR1), errno);
}

static void await_signal(struct endpoint *unused)
{
	wait_until(is_signalled);
}

static void through_a_signal(bool unused)
{
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = note_signal, .sa_flags = SA_RESTART },
		  NULL);
	play((struct way){ send_signal, await_signal });
}

static _Atomic bool *shared_flag;

static void set_shared_flag(struct endpoint *unused)
{
	*shared_flag = true;
}

static void await_shared_flag(struct endpoint *unused)
{
	wait_until(*shared_flag);
}

static void share_memory(struct peer *test, void *unused)
{
	shared_flag = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	play((struct way){ set_shared_flag, await_shared_flag });
	close_all_endpoints();
}

/* A process that has shared memory once is taken to do so for good, so this is a child. */
static void through_shared_memory(bool unused)
{
	peer_join(peer_start(share_memory, NULL));
}

static void send_message(struct endpoint *e)
{
	complete_send(e, IBV_WR_SEND);
}

static void await_message(struct endpoint *e)
{
	expect_recv(e, 0, IBV_WC_SUCCESS);
}

static void relay_message(struct endpoint *to_first, struct endpoint *to_second)
{
	await_message(to_first);
	send_message(to_second);
}

static void through_messages(bool unused)
{
	play((struct way){ send_message, await_message, relay_message });
}

static void write_flag(struct endpoint *e)
{
	e->buf[FLAG_AT] = 1;
	complete_send(e, IBV_WR_RDMA_WRITE, .offset = FLAG_AT, .remote_offset = FLAG_AT,
		      .length = 8);
}

static void await_flag(struct endpoint *e)
{
	wait_until(load_word(e->buf + FLAG_AT));
}

static void relay_flag(struct endpoint *to_first, struct endpoint *to_second)
{
	await_flag(to_first);
	write_flag(to_second);
}

static void through_written_flags(bool unused)
{
	play((struct way){ write_flag, await_flag, relay_flag });
}

static void fetch_until_set(struct endpoint *e, enum ibv_wr_opcode opcode)
{
	while (!load_word(e->buf + FLAG_AT))
		complete_send(e, opcode, .offset = FLAG_AT, .remote_offset = FLAG_AT, .length = 8);
}

static void read_flag(struct endpoint *e)
{
	fetch_until_set(e, IBV_WR_RDMA_READ);
}

static void through_a_flag_that_is_read(bool unused)
{
	play((struct way){ write_flag, read_flag });
}

static void add_one(struct endpoint *e)
{
	complete_send(e, IBV_WR_ATOMIC_FETCH_AND_ADD, .offset = FLAG_AT, .remote_offset = FLAG_AT,
		      .length = 8, .compare_add = 1);
}

static void add_nothing(struct endpoint *e)
{
	fetch_until_set(e, IBV_WR_ATOMIC_FETCH_AND_ADD);
}

static void through_atomics(bool unused)
{
	play((struct way){ add_one, add_nothing });
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		SCENARIO(through_a_pipe, "error", "race-write-write",
			 "only then tell the other*; posted; other posted"),
		SCENARIO(read_of_another_process, "warning", "race-read-write",
			 "; posted; other posted; race-read-write:"),
		SCENARIO(common_start, "error", "race-write-write", "; posted; other posted"),
		SILENT(through_a_socket_pair),
		SILENT(through_tcp),
		SILENT(through_a_write_that_has_no_hook),
		SILENT(through_stdio),
		SILENT(through_poll),
		SILENT(through_a_file),
		SILENT(through_a_signal),
		SILENT(through_shared_memory),
		SILENT(through_messages),
		SILENT(through_written_flags),
		SILENT(through_a_flag_that_is_read),
		SILENT(through_atomics),
	};

	return RUN_CASES(cases, argc, argv);
}
