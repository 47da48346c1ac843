/* --check=races within one process, which has both ends of each connection. */
#include "scenario.h"

#define DATA 4096
#define FLAG_AT 8192

static struct endpoint *open_loop(void)
{
	return connect_pair(open_local(), open_local());
}

/* Siblings share a CQ. Where both have a request, this takes the completion of either. */
static void sent(struct endpoint *e)
{
	assert_int_equal(wait_cq(e->send_cq).status, IBV_WC_SUCCESS);
}

static void received(struct endpoint *e)
{
	expect_recv(e, 0, IBV_WC_SUCCESS);
}

/* The first request has long been executed when the second is posted, which is no order. */
static void on_two_qps(enum ibv_wr_opcode first, enum ibv_wr_opcode second, bool wrong)
{
	struct endpoint *a = open_loop(), *b = add_connection(a);

	post_send(a, first, .length = 8);
	sleep_ms(QUIET_MS);
	if (!wrong)
		sent(a);
	post_send(b, second, .offset = 64, .length = 8);
	sent(b);
	if (wrong)
		sent(a);
}

static void write_beside_write(bool wrong)
{
	on_two_qps(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE, wrong);
}

static void read_beside_write(bool wrong)
{
	on_two_qps(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, wrong);
}

static void write_beside_read(bool wrong)
{
	on_two_qps(IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE, wrong);
}

static void write_beside_atomic(bool wrong)
{
	on_two_qps(IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_RDMA_WRITE, wrong);
}

static void reads_and_atomics_side_by_side(bool unused)
{
	on_two_qps(IBV_WR_RDMA_READ, IBV_WR_RDMA_READ, true);
	on_two_qps(IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP, true);
	on_two_qps(IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_RDMA_READ, true);
}

static void overlap_of_one_byte(bool wrong)
{
	struct endpoint *a = open_loop(), *b = add_connection(a);

	/* Requests of many packets come first, and another key leads to the same memory. */
	for (int i = 0; i < 3; i++)
		complete_send(a, IBV_WR_RDMA_WRITE, .length = 5 * DATA + i);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 3 * DATA);
	post_send(b, IBV_WR_RDMA_WRITE, .length = 3 * DATA, .remote_offset = 3 * DATA - wrong,
		  .rkey = register_extra(a->other, 0, MIB, FULL_ACCESS).rkey);
	sent(a);
	sent(b);
}

static void one_qp_orders_itself(bool unused)
{
	struct endpoint *a = open_loop();

	post_send(a, IBV_WR_RDMA_WRITE, .length = 64, .unsignaled = true);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 64, .unsignaled = true);
	post_send(a, IBV_WR_ATOMIC_FETCH_AND_ADD, .offset = 64, .length = 8, .unsignaled = true);
	post_send(a, IBV_WR_RDMA_READ, .length = 64, .unsignaled = true);
	complete_send(a, IBV_WR_RDMA_READ, .length = 64);
}

static void later_completion_covers_the_unsignaled(bool unused)
{
	struct endpoint *a = open_loop(), *b = add_connection(a);

	post_send(a, IBV_WR_RDMA_READ, .length = 64, .unsignaled = true);
	complete_send(a, IBV_WR_RDMA_READ, .offset = 64, .remote_offset = 64, .length = 64);
	complete_send(b, IBV_WR_RDMA_WRITE, .length = 64);
}

static void flag_on_the_same_qp_orders(bool unused)
{
	struct endpoint *a = open_loop(), *b = add_connection(a);

	a->buf[FLAG_AT] = 1;
	post_send(a, IBV_WR_RDMA_WRITE, .length = DATA, .unsignaled = true);
	post_send(a, IBV_WR_RDMA_WRITE, .offset = FLAG_AT, .remote_offset = FLAG_AT, .length = 8,
		  .unsignaled = true);
	wait_until(load_word(a->other->buf + FLAG_AT));
	complete_send(b, IBV_WR_RDMA_WRITE, .length = DATA);
}

static void after_a_read(bool wrong, struct request later)
{
	struct endpoint *a = open_loop();

	later.flags = wrong ? 0 : IBV_SEND_FENCE;
	pattern_fill(a->other->buf, 64, 1);
	post_recv(a->other, .offset = DATA, .length = 64);
	post_send(a, IBV_WR_RDMA_READ, .length = 64);
	assert_int_equal(send_request(a, &later), 0);
	sent(a);
	sent(a);
}

static void send_of_what_a_read_brings(bool wrong)
{
	after_a_read(wrong, (struct request){ .opcode = IBV_WR_SEND, .offset = 63, .length = 8 });
}

static void write_over_what_a_read_reads(bool wrong)
{
	after_a_read(wrong,
		     (struct request){ .opcode = IBV_WR_RDMA_WRITE, .offset = 64, .length = 8 });
}

static void fence_on_another_qp(bool wrong)
{
	struct endpoint *a = open_loop(), *b = add_connection(a);

	post_send(a, IBV_WR_RDMA_READ, .length = 64);
	if (!wrong)
		sent(a);
	post_send(b, IBV_WR_RDMA_WRITE, .length = 64, .remote_offset = DATA,
		  .flags = IBV_SEND_FENCE);
	sent(b);
	if (wrong)
		sent(a);
}

static void post_flag(struct endpoint *e)
{
	post_send(e, IBV_WR_RDMA_WRITE, .offset = FLAG_AT, .remote_offset = FLAG_AT, .length = 8);
}

static void flag_on_another_qp(bool wrong)
{
	struct endpoint *a = open_loop(), *b = add_connection(a);

	post_send(a, IBV_WR_RDMA_WRITE, .length = DATA);
	if (!wrong)
		sent(a);
	post_flag(b);
	sent(b);
	if (wrong)
		sent(a);
}

static void credit_between_data_and_its_flag(bool unused)
{
	struct endpoint *a = open_loop(), *b = add_connection(a);

	post_send(a, IBV_WR_RDMA_WRITE, .length = DATA);
	post_send(b, IBV_WR_RDMA_WRITE, .remote_offset = 2 * FLAG_AT, .length = 8);
	post_flag(a);
	for (int i = 0; i < 3; i++)
		sent(a);
}

static void store_before_the_message(bool wrong)
{
	struct endpoint *a = open_loop(), *b = a->other;

	post_recv(b, .length = 64);
	b->buf[wrong ? 63 : 64] = 1;
	complete_send(a, IBV_WR_SEND, .length = 64);
	received(b);
}

static void store_after_the_message(bool wrong)
{
	struct endpoint *a = open_loop(), *b = a->other;

	post_recv(b, .length = 64);
	post_recv(b, .offset = 64, .length = 64);
	complete_send(a, IBV_WR_SEND, .length = 64);
	complete_send(a, IBV_WR_SEND, .length = 64);
	received(b);
	b->buf[wrong ? 64 : 63] = 1;
	received(b);
}

static void store_into_the_spare_end(bool wrong)
{
	struct endpoint *a = open_loop(), *b = a->other;

	post_recv(b, .length = DATA);
	b->buf[wrong ? 0 : DATA - 1] = 1;
	complete_send(a, IBV_WR_SEND, .length = DATA - 1);
	received(b);
}

static void one_buffer_for_all_receives(bool unused)
{
	struct endpoint *a = open_loop(), *b = a->other;

	for (int i = 0; i < 3; i++)
		post_recv(b, .length = 64);
	for (int i = 0; i < 3; i++) {
		a->buf[0]++;
		complete_send(a, IBV_WR_SEND, .length = 64);
	}
	for (int i = 0; i < 3; i++)
		received(b);
}

/* A SEND that finds no receive holds the READ back. */
static void store_before_a_reads_data(bool wrong)
{
	struct endpoint *a = open_loop();

	post_send(a, IBV_WR_SEND, .unsignaled = true);
	post_send(a, IBV_WR_RDMA_READ, .length = 64);
	a->buf[wrong ? 63 : 64] = 1;
	post_recv(a->other);
	sent(a);
}

/* Both requests have ended, but the program has polled only the earlier one. */
static void store_before_own_completion(enum ibv_wr_opcode opcode, bool wrong)
{
	struct endpoint *a = open_loop();

	post_recv(a->other, .length = 64);
	post_send(a, IBV_WR_RDMA_WRITE, .offset = DATA, .remote_offset = DATA, .length = 8);
	post_send(a, opcode, .length = 64);
	sleep_ms(QUIET_MS);
	sent(a);
	if (wrong)
		a->buf[0]++;
	sent(a);
	a->buf[0]++;
}

static void store_after_a_reads_data(bool wrong)
{
	store_before_own_completion(IBV_WR_RDMA_READ, wrong);
}

static void store_into_a_finished_send(bool wrong)
{
	store_before_own_completion(IBV_WR_SEND, wrong);
}

static void reply_frees_a_send_buffer(bool unused)
{
	struct endpoint *a = open_loop(), *b = a->other;

	post_recv(a, .offset = DATA, .length = 8);
	post_recv(b, .length = 64);
	post_send(a, IBV_WR_SEND, .length = 64);
	received(b);
	complete_send(b, IBV_WR_SEND, .offset = DATA, .length = 8);
	received(a);
	a->buf[0]++;
	sent(a);
}

/* The peer sends only in reply, so the buffer is safe until the request has been posted. */
static void store_after_the_request(bool wrong)
{
	struct endpoint *a = open_loop(), *b = a->other;

	post_recv(a, .length = 64);
	post_recv(a, .offset = 64, .length = 64);
	post_recv(b, .length = 64);
	pattern_fill(a->buf, 128, 1);
	complete_send(a, IBV_WR_SEND, .offset = DATA, .length = 64);
	a->buf[0] += wrong;
	received(b);
	for (int i = 0; i < 2; i++) {
		complete_send(b, IBV_WR_SEND, .length = 64);
		received(a);
	}
}

/* Sums alone would miss an even number of top bits. */
static void signs_of_a_long_source_change(bool wrong)
{
	struct endpoint *a = open_loop();

	post_send(a, IBV_WR_RDMA_WRITE, .length = 64 * KIB);
	for (size_t i = 7; wrong && i < 64 * KIB; i += 8)
		a->buf[i] ^= 0x80;
	sent(a);
}

static void *change(void *byte)
{
	++*(uint8_t *)byte;
	return NULL;
}

static void source_changed_by(bool is_another_thread, bool wrong)
{
	struct endpoint *a = open_loop();
	uint8_t *byte = &a->buf[wrong ? 0 : 64];

	post_send(a, IBV_WR_RDMA_WRITE, .length = 64);
	if (is_another_thread)
		thread_join(thread_start(change, byte));
	else
		change(byte);
	sent(a);
}

static void source_changed_by_another_thread(bool wrong)
{
	source_changed_by(true, wrong);
}

static _Atomic pid_t sleeper;

static void *sleep_on(void *fd)
{
	sleeper = gettid();
	readable_within(*(int *)fd, PATIENCE_MS);
	return NULL;
}

static bool is_asleep(pid_t thread)
{
	char text[256];
	FILE *file;

	snprintf(text, sizeof(text), "/proc/self/task/%d/stat", thread);
	file = fopen(text, "re");
	assert_true(file && fgets(text, sizeof(text), file));
	fclose(file);
	return strstr(text, ") S ");
}

static void source_changed_beside_an_idle_thread(bool wrong)
{
	pthread_t idle;
	int fds[2];

	assert_return_code(pipe(fds), errno);
	sleeper = 0;
	idle = thread_start(sleep_on, fds);
	wait_until(sleeper && is_asleep(sleeper));
	source_changed_by(false, wrong);
	close(fds[1]);
	thread_join(idle);
	close(fds[0]);
}

static void *write_and_poll(void *endpoint)
{
	complete_send(endpoint, IBV_WR_RDMA_WRITE, .length = 64);
	return NULL;
}

static void join_orders_threads(bool unused)
{
	struct endpoint *a = open_loop(), *b = add_connection(a);

	thread_join(thread_start(write_and_poll, a));
	thread_join(thread_start(write_and_poll, b));
}

#define BOTH "; posted; other posted"

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		SCENARIO(write_beside_write, "error", "race-write-write",
			 "RDMA_WRITE of ?0x*) by pid * on qp 0x* is not ordered with the "
			 "RDMA_WRITE of ?0x*) by pid * on qp 0x*poll the completion*" BOTH),
		SCENARIO(read_beside_write, "error", "race-read-write", "READ*WRITE*" BOTH),
		SCENARIO(write_beside_read, "error", "race-read-write", "WRITE*READ*" BOTH),
		SCENARIO(write_beside_atomic, "error", "race-write-atomic", "WRITE*FETCH_AND_ADD"),
		SCENARIO(overlap_of_one_byte, "error", "race-write-write", BOTH),
		SILENT(reads_and_atomics_side_by_side),
		SILENT(one_qp_orders_itself),
		SILENT(later_completion_covers_the_unsignaled),
		SILENT(flag_on_the_same_qp_orders),
		SILENT(join_orders_threads),

		SCENARIO(send_of_what_a_read_brings, "error", "race-missing-fence",
			 "SEND*still being filled*IBV_SEND_FENCE*" BOTH),
		SCENARIO(write_over_what_a_read_reads, "error", "race-missing-fence",
			 "WRITE*still being read*IBV_SEND_FENCE"),
		SCENARIO(fence_on_another_qp, "error", "race-missing-fence", "orders only one QP"),
		SCENARIO(flag_on_another_qp, "warning", "race-flag-other-qp",
			 "ready flag*" BOTH "; race-flag-other-qp:"),
		SILENT(credit_between_data_and_its_flag),

		SCENARIO(store_before_the_message, "error", "recv-buffer-changed",
			 "before the data came*posted"),
		SCENARIO(store_after_the_message, "error", "recv-buffer-changed",
			 "before it polled"),
		SCENARIO(store_into_the_spare_end, "error", "recv-buffer-changed",
			 "before the data came"),
		SILENT(one_buffer_for_all_receives),
		SCENARIO(store_before_a_reads_data, "error", "read-buffer-changed",
			 "before the data came*posted"),
		SCENARIO(store_after_a_reads_data, "error", "read-buffer-changed",
			 "before it polled"),
		SCENARIO(store_into_a_finished_send, "error", "send-buffer-changed", "SEND of 64"),
		SCENARIO(store_after_the_request, "error", "recv-buffer-changed",
			 "before the data came"),
		SCENARIO(signs_of_a_long_source_change, "error", "send-buffer-changed", "WRITE"),
		SILENT(reply_frees_a_send_buffer),
		SCENARIO(source_changed_by_another_thread, "warning", "send-buffer-changed",
			 "another thread*; send-buffer-changed:"),
		SCENARIO(source_changed_beside_an_idle_thread, "error", "send-buffer-changed",
			 "WRITE"),
	};

	return RUN_CASES(cases, argc, argv);
}
