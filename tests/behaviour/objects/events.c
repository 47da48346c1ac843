/* Completion channels and asynchronous events, and their descriptors. */
#include "harness.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/epoll.h>

/* Gives @a one receive completion, and makes no call on its side meanwhile. */
static void cause_completion(struct endpoint *a, unsigned int flags)
{
	post_recv(a);
	complete_send(a->other, IBV_WR_SEND, .flags = flags);
}

static void expect_one_event(struct endpoint *a, struct ibv_cq *cq)
{
	assert_true(readable_within(a->channel->fd, PATIENCE_MS));
	assert_ptr_equal(take_cq_event(a->channel), cq);
	assert_false(readable_within(a->channel->fd, QUIET_MS));
}

static void each_arming_gives_one_event(void **state)
{
	struct endpoint *a = open_pair(.channel = true);

	a->recv_cq->cq_context = a;
	cause_completion(a, 0);
	assert_false(readable_within(a->channel->fd, QUIET_MS));
	expect_recv(a, 0, IBV_WC_SUCCESS);

	arm_cq(a->recv_cq, false);
	arm_cq(a->recv_cq, false);
	assert_false(readable_within(a->channel->fd, QUIET_MS));
	cause_completion(a, 0);
	cause_completion(a, 0);
	expect_one_event(a, a->recv_cq);
}

static void send_completion_gives_an_event(void **state)
{
	struct endpoint *a = warm_up(open_pair(.channel = true));

	arm_cq(a->send_cq, false);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8, .unsignaled = true);
	assert_false(readable_within(a->channel->fd, QUIET_MS));
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	expect_one_event(a, a->send_cq);
}

static void solicited_arming_ignores_other_messages(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state), .channel = true);

	arm_cq(a->recv_cq, true);
	for (int i = 0; i < 3; i++)
		post_recv(a, .length = KIB);
	complete_send(a->other, IBV_WR_SEND);
	assert_false(readable_within(a->channel->fd, QUIET_MS));
	complete_send(a->other, IBV_WR_SEND, .flags = IBV_SEND_SOLICITED);
	expect_one_event(a, a->recv_cq);
}

static void long_write_with_immediate_may_solicit(void **state)
{
	struct endpoint *a = open_pair(.channel = true);

	arm_cq(a->recv_cq, true);
	post_recv(a);
	complete_send(a->other, IBV_WR_RDMA_WRITE_WITH_IMM, .length = MIB,
		      .flags = IBV_SEND_SOLICITED);
	expect_one_event(a, a->recv_cq);
}

static void failure_counts_as_solicited(void **state)
{
	struct endpoint *a = open_pair(.channel = true);

	arm_cq(a->recv_cq, true);
	post_recv(a);
	set_state(a, IBV_QPS_ERR);
	expect_one_event(a, a->recv_cq);
}

static void arming_for_all_outranks_arming_for_solicited(void **state)
{
	struct endpoint *a = open_pair(.channel = true);

	for (int solicited_first = 0; solicited_first < 2; solicited_first++) {
		arm_cq(a->recv_cq, solicited_first);
		arm_cq(a->recv_cq, !solicited_first);
		cause_completion(a, 0);
		expect_one_event(a, a->recv_cq);
		expect_recv(a, 0, IBV_WC_SUCCESS);
	}
}

static void events_queue_up_on_a_channel(void **state)
{
	struct endpoint *a = open_pair(.channel = true);

	for (int i = 0; i < 20; i++) {
		arm_cq(a->recv_cq, false);
		cause_completion(a, 0);
		expect_recv(a, 0, IBV_WC_SUCCESS);
		arm_cq(a->send_cq, false);
		complete_send(a, IBV_WR_RDMA_WRITE);
	}
	for (int i = 0; i < 20; i++) {
		assert_ptr_equal(take_cq_event(a->channel), a->recv_cq);
		assert_true(readable_within(a->channel->fd, 0));
		assert_ptr_equal(take_cq_event(a->channel), a->send_cq);
	}
	assert_false(readable_within(a->channel->fd, QUIET_MS));
}

static void timer_wakes_a_sleeper(void **state)
{
	struct endpoint *a = open_pair(.channel = true, .timeout = 10);

	set_state(a->other, IBV_QPS_ERR);
	post_send(a, IBV_WR_SEND);
	assert_int_equal(sleep_on_cq(a->send_cq).status, IBV_WC_RETRY_EXC_ERR);
}

/* The two kinds of descriptor behave alike, so the remaining cases run on both. */
struct source {
	int (*fd)(struct endpoint *a);
	void (*raise)(struct endpoint *a);
	/* Returns what the verb did. If that is 0, the event is yet to be acknowledged. */
	int (*get)(struct endpoint *a);
	void (*acknowledge)(struct endpoint *a);
	void (*destroy)(struct endpoint *a); /* The object that the event is about. */
};

static int channel_fd(struct endpoint *a)
{
	return a->channel->fd;
}

static void raise_completion(struct endpoint *a)
{
	arm_cq(a->recv_cq, false);
	cause_completion(a, 0);
}

static int get_completion(struct endpoint *a)
{
	struct ibv_cq *cq;
	void *context;

	return ibv_get_cq_event(a->channel, &cq, &context);
}

static void acknowledge_completion(struct endpoint *a)
{
	ibv_ack_cq_events(a->recv_cq, 1);
}

static void destroy_cq(struct endpoint *a)
{
	struct ibv_cq *cq = a->recv_cq;

	destroy_qp(a);
	a->recv_cq = NULL;
	assert_int_equal(ibv_destroy_cq(cq), 0);
}

static struct ibv_async_event last_event;

static int async_fd(struct endpoint *a)
{
	return a->context->async_fd;
}

static void raise_access_error(struct endpoint *a)
{
	set_state(a, IBV_QPS_RESET);
	set_state(a->other, IBV_QPS_RESET);
	connect_pair(a, a->other);
	post_send(a->other, IBV_WR_RDMA_WRITE, .length = 8, .rkey = ~a->self.rkey);
	expect_send(a->other, 0, IBV_WC_REM_ACCESS_ERR);
}

static int get_async(struct endpoint *a)
{
	return ibv_get_async_event(a->context, &last_event);
}

static void acknowledge_async(struct endpoint *a)
{
	ibv_ack_async_event(&last_event);
}

static const struct source completions = { channel_fd, raise_completion, get_completion,
					   acknowledge_completion, destroy_cq };
static const struct source async_events = { async_fd, raise_access_error, get_async,
					    acknowledge_async, destroy_qp };

/* What a thread needs in order to use a source. */
struct waiter {
	const struct source *source;
	struct endpoint *a;
	int error;
};

static struct waiter open_waiter(void **state)
{
	return (struct waiter){ .source = *state, .a = open_pair(.channel = true) };
}

static void *take_event(void *argument)
{
	struct waiter *w = argument;

	w->error = w->source->get(w->a) ? errno : 0;
	if (!w->error)
		w->source->acknowledge(w->a);
	return NULL;
}

static int error_of_taking(struct waiter *w)
{
	take_event(w);
	return w->error;
}

static void descriptor_may_be_non_blocking(void **state)
{
	struct waiter w = open_waiter(state);
	int fd = w.source->fd(w.a);

	assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
	assert_false(fcntl(fd, F_GETFL) & O_NONBLOCK);
	assert_return_code(fcntl(fd, F_SETFL, O_NONBLOCK), errno);
	assert_int_equal(error_of_taking(&w), EAGAIN);
	w.source->raise(w.a);
	wait_until(!error_of_taking(&w));
	assert_int_equal(error_of_taking(&w), EAGAIN);
}

static int watch(int fd, uint32_t events)
{
	int epoll = epoll_create1(EPOLL_CLOEXEC);

	assert_return_code(
		epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = events }),
		errno);
	return epoll;
}

static bool fires_within(int epoll, int ms)
{
	struct epoll_event event;

	return epoll_wait(epoll, &event, 1, ms) == 1 && event.events == EPOLLIN;
}

static void epoll_fires_until_the_event_is_taken(void **state)
{
	struct waiter w = open_waiter(state);
	int epoll = watch(w.source->fd(w.a), EPOLLIN);

	for (int round = 0; round < 3; round++) {
		assert_false(fires_within(epoll, QUIET_MS));
		w.source->raise(w.a);
		assert_true(fires_within(epoll, PATIENCE_MS));
		assert_true(fires_within(epoll, 0));
		assert_int_equal(error_of_taking(&w), 0);
	}
	close(epoll);
}

static void edge_triggered_epoll_fires_for_each_event(void **state)
{
	struct waiter w = open_waiter(state);
	int epoll = watch(w.source->fd(w.a), EPOLLIN | EPOLLET);

	for (int round = 0; round < 3; round++) {
		w.source->raise(w.a);
		assert_true(fires_within(epoll, PATIENCE_MS));
		assert_false(fires_within(epoll, QUIET_MS));
	}
	for (int round = 0; round < 3; round++)
		assert_int_equal(error_of_taking(&w), 0);
	close(epoll);
}

static void each_event_wakes_one_of_several_threads(void **state)
{
	struct endpoint *a = open_pair(.channel = true);
	struct waiter waiters[3];
	pthread_t threads[ARRAY_SIZE(waiters)];

	for (size_t i = 0; i < ARRAY_SIZE(waiters); i++) {
		waiters[i] = (struct waiter){ .source = &completions, .a = a, .error = -1 };
		threads[i] = thread_start(take_event, &waiters[i]);
		assert_blocked(threads[i]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(waiters); i++) {
		raise_completion(a);
		expect_recv(a, 0, IBV_WC_SUCCESS);
	}
	for (size_t i = 0; i < ARRAY_SIZE(waiters); i++) {
		thread_join(threads[i]);
		assert_int_equal(waiters[i].error, 0);
	}
	assert_false(readable_within(a->channel->fd, QUIET_MS));
}

static void ignore_signal(int number)
{
}

static void handle_usr1(int flags)
{
	struct sigaction action = { .sa_handler = ignore_signal, .sa_flags = flags };

	assert_return_code(sigaction(SIGUSR1, &action, NULL), errno);
}

static void signal_interrupts_the_wait(void **state)
{
	struct waiter w = open_waiter(state);
	pthread_t thread = thread_start(take_event, &w);

	handle_usr1(0);
	assert_blocked(thread);
	/* A signal that comes before the thread sleeps does nothing, on hardware too. */
	wait_until(!pthread_kill(thread, SIGUSR1) && !pthread_tryjoin_np(thread, NULL));
	assert_int_equal(w.error, EINTR);
	w.source->raise(w.a);
	assert_int_equal(error_of_taking(&w), 0);
}

static void signal_interrupts_the_wait_under_a_stream(void **state)
{
	struct endpoint *writer = endpoint_open(CONFIG(), true);
	struct waiter w = { .source = *state,
			    .a = connect_pair(open_local(.channel = true), writer) };
	const struct request write = { .opcode = IBV_WR_RDMA_WRITE, .length = MIB };
	pthread_t thread = thread_start(take_event, &w);

	handle_usr1(0);
	memset(w.a->other->buf, 1, MIB);
	start_in(w.a->other, repeat_until_refused, &write, sizeof(write));
	wait_until(load_word(w.a->buf + MIB - 8));
	sleep_ms(QUIET_MS);
	/* A loaded machine may not have let the thread reach its sleep yet. */
	for (int signals = 0; pthread_tryjoin_np(thread, NULL); signals++) {
		assert_in_range(signals, 0, 10);
		pthread_kill(thread, SIGUSR1);
		sleep_ms(200);
	}
	assert_int_equal(w.error, EINTR);
	peer_kill(w.a->other->peer);
}

static sigjmp_buf escape;

static void jump_out(int number)
{
	siglongjmp(escape, 1); /* NOLINT(bugprone-signal-handler,cert-sig30-c) */
}

static void *signal_soon(void *thread)
{
	sleep_ms(10 * QUIET_MS);
	pthread_kill(*(pthread_t *)thread, SIGUSR1);
	return NULL;
}

static void handler_may_jump_out_of_the_wait(void **state)
{
	static struct waiter w;
	static pthread_t self, signaller;

	w = open_waiter(state);
	self = pthread_self();
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = jump_out }, NULL);
	if (!sigsetjmp(escape, 1)) {
		signaller = thread_start(signal_soon, &self);
		take_event(&w);
		fail();
	}
	thread_join(signaller);
	w.source->raise(w.a);
	assert_int_equal(error_of_taking(&w), 0);
}

static void restarting_signal_does_not_interrupt_the_wait(void **state)
{
	struct waiter w = open_waiter(state);
	pthread_t thread = thread_start(take_event, &w);

	handle_usr1(SA_RESTART);
	for (int i = 0; i < 3; i++) {
		assert_blocked(thread);
		pthread_kill(thread, SIGUSR1);
	}
	w.source->raise(w.a);
	thread_join(thread);
	assert_int_equal(w.error, 0);
}

static void waiting_thread_may_be_cancelled(void **state)
{
	struct waiter w = open_waiter(state);

	for (unsigned int delay_us = 0; delay_us < 20000; delay_us = 2 * delay_us + 10) {
		pthread_t thread = thread_start(take_event, &w);

		usleep(delay_us);
		assert_int_equal(pthread_cancel(thread), 0);
		assert_ptr_equal(thread_join(thread), PTHREAD_CANCELED);
		/* This needs the library to make progress with no call from us. */
		w.source->raise(w.a);
		assert_int_equal(error_of_taking(&w), 0);
	}
}

static void *destroy_object(void *argument)
{
	struct waiter *w = argument;

	w->source->destroy(w->a);
	return NULL;
}

static void destroy_waits_for_the_acknowledgement(void **state)
{
	struct waiter w = open_waiter(state);
	struct endpoint *bystander = open_pair(), before = *w.a;
	pthread_t thread;

	w.source->raise(w.a);
	assert_int_equal(w.source->get(w.a), 0);
	thread = thread_start(destroy_object, &w);
	assert_blocked(thread);
	assert_delivers(bystander, bystander->other);
	w.source->acknowledge(&before);
	thread_join(thread);
}

static void destroy_discards_an_event_that_was_not_taken(void **state)
{
	struct waiter w = open_waiter(state);
	int fd = w.source->fd(w.a);

	w.source->raise(w.a);
	assert_true(readable_within(fd, PATIENCE_MS));
	w.source->destroy(w.a);
	assert_false(readable_within(fd, 0));
	assert_return_code(fcntl(fd, F_SETFL, O_NONBLOCK), errno);
	assert_int_equal(error_of_taking(&w), EAGAIN);
}

#define ON_BOTH(function) \
	CASE_WITH(function, "completion", &completions), CASE_WITH(function, "async", &async_events)

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(each_arming_gives_one_event),
		CASE(send_completion_gives_an_event),
		CASE_ON_RC_UC_UD(solicited_arming_ignores_other_messages),
		CASE(long_write_with_immediate_may_solicit),
		CASE(failure_counts_as_solicited),
		CASE(arming_for_all_outranks_arming_for_solicited),
		CASE(events_queue_up_on_a_channel),
		CASE(timer_wakes_a_sleeper),
		CASE(each_event_wakes_one_of_several_threads),
		ON_BOTH(descriptor_may_be_non_blocking),
		ON_BOTH(epoll_fires_until_the_event_is_taken),
		ON_BOTH(edge_triggered_epoll_fires_for_each_event),
		ON_BOTH(signal_interrupts_the_wait),
		ON_BOTH(signal_interrupts_the_wait_under_a_stream),
		ON_BOTH(handler_may_jump_out_of_the_wait),
		ON_BOTH(restarting_signal_does_not_interrupt_the_wait),
		ON_BOTH(waiting_thread_may_be_cancelled),
		ON_BOTH(destroy_waits_for_the_acknowledgement),
		ON_BOTH(destroy_discards_an_event_that_was_not_taken),
	};

	return RUN_CASES(cases, argc, argv);
}
