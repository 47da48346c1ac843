/* Threads that wait for completion events in poll() or epoll_wait(), where the library helps. */
#include "harness.h"

#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/syscall.h>

#define STEPS 5000
#define MESSAGES 100

/* Passes no hook, as in a Go program. */
static bool kernel_finds_readable(int fd, int ms)
{
	struct timespec patience = timespec_from_ns(ms * NS_PER_MS);

	return syscall(SYS_ppoll, &(struct pollfd){ fd, POLLIN, 0 }, 1L, &patience, NULL, 0L) == 1;
}

/* Its QP has failed, so a receive completes within the call that posts it. */
static struct endpoint *open_failed(void)
{
	struct endpoint *a = open_pair(.channel = true);

	set_state(a, IBV_QPS_ERR);
	return a;
}

static void raise_event(struct endpoint *a)
{
	arm_cq(a->recv_cq, false);
	post_recv(a);
	expect_recv(a, 0, IBV_WC_WR_FLUSH_ERR);
}

/* Turns like a busy loop, until it has an event that poll() reports and the kernel has not seen. */
static void defer_an_event(struct endpoint *a)
{
	uint64_t deadline_ns = patience_deadline();

	for (;;) {
		raise_event(a);
		assert_true(readable_within(a->channel->fd, 0));
		if (!kernel_finds_readable(a->channel->fd, 0))
			return;
		take_cq_event(a->channel);
		assert_true(clock_now_ns() < deadline_ns);
	}
}

static void deferred_event_reaches_the_kernel(void **state)
{
	struct endpoint *a = open_failed();

	for (int i = 0; i < 10; i++) {
		defer_an_event(a);
		assert_true(kernel_finds_readable(a->channel->fd, PATIENCE_MS));
		take_cq_event(a->channel);
		assert_false(kernel_finds_readable(a->channel->fd, 0));
	}
}

static void deferred_event_reaches_the_kernel_while_the_thread_polls(void **state)
{
	struct endpoint *a = open_failed();
	struct ibv_wc wc;

	defer_an_event(a);
	for (uint64_t deadline_ns = patience_deadline();
	     !kernel_finds_readable(a->channel->fd, 0);) {
		assert_int_equal(ibv_poll_cq(a->send_cq, 1, &wc), 0);
		assert_true(clock_now_ns() < deadline_ns);
	}
	take_cq_event(a->channel);
}

/* A descriptor, and the epolls that may watch it. The second watches the first. */
struct watched {
	int fd;
	int epolls[2];
};

/* What one step has returned. */
struct outcome {
	int result;
	uint64_t events, data;
};

static void open_epolls(struct watched *w)
{
	for (size_t i = 0; i < ARRAY_SIZE(w->epolls); i++)
		w->epolls[i] = epoll_create1(EPOLL_CLOEXEC);
	assert_return_code(epoll_ctl(w->epolls[1], EPOLL_CTL_ADD, w->epolls[0],
				     &(struct epoll_event){ .events = EPOLLIN }),
			   errno);
}

static void close_epolls(const struct watched *w)
{
	close(w->epolls[0]);
	close(w->epolls[1]);
}

/* Gives the same numbers to new epolls, in each of the ways that a program can. */
static void replace_epolls(struct watched *w, uint64_t way)
{
	struct watched fresh;

	if (way % 3 == 0) {
		open_epolls(&fresh);
		dup2(fresh.epolls[0], w->epolls[0]);
		dup3(fresh.epolls[1], w->epolls[1], 0);
		close_epolls(&fresh);
		return;
	}
	if (way % 3 == 1) {
		close_epolls(w);
	} else {
		syscall(SYS_close, w->epolls[0]);
		syscall(SYS_close, w->epolls[1]);
	}
	open_epolls(w);
}

static struct outcome control(const struct watched *w, uint64_t choice)
{
	static const int operations[] = { EPOLL_CTL_ADD, EPOLL_CTL_ADD, EPOLL_CTL_MOD,
					  EPOLL_CTL_DEL };
	static const uint32_t interests[] = { EPOLLIN, EPOLLIN | EPOLLOUT, EPOLLIN | EPOLLRDNORM,
					      EPOLLOUT, EPOLLIN | EPOLLONESHOT };
	struct epoll_event event = { interests[choice % ARRAY_SIZE(interests)], { .u64 = choice } };

	return (struct outcome){ .result = epoll_ctl(w->epolls[0],
						     operations[choice % ARRAY_SIZE(operations)],
						     w->fd, &event) };
}

static struct outcome look_with_epoll(int epoll, bool masks_signals)
{
	struct epoll_event events[2] = { 0 };
	int count = masks_signals ? epoll_pwait(epoll, events, 2, 0, &(sigset_t){ 0 }) :
				    epoll_wait(epoll, events, 2, 0);

	return (struct outcome){ count, events[0].events, events[0].data.u64 };
}

static struct outcome look_with_poll(int fd, uint64_t choice)
{
	struct pollfd fds[] = { { fd, choice & 1 ? POLLIN | POLLRDNORM : POLLOUT, 0 },
				{ choice & 2 ? fd : -1, POLLIN, 0 } };
	int count = choice & 12 ? poll(fds, 2, 0) : ppoll(fds, 2, &(struct timespec){ 0 }, NULL);

	return (struct outcome){ count, (uint64_t)fds[0].revents, (uint64_t)fds[1].revents };
}

static struct outcome look_with_select(int fd, bool masks_signals)
{
	fd_set set;

	FD_ZERO(&set);
	FD_SET(fd, &set);
	return (struct outcome){ .result = masks_signals ? pselect(fd + 1, &set, NULL, NULL,
								   &(struct timespec){ 0 }, NULL) :
							   select(fd + 1, &set, NULL, NULL,
								  &(struct timeval){ 0 }) };
}

static struct outcome step(struct watched *w, uint64_t choice)
{
	uint64_t kind = choice % 64, rest = choice / 64;

	if (kind == 0)
		replace_epolls(w, rest);
	else if (kind == 1)
		return look_with_select(w->fd, rest & 1);
	else if (kind == 2)
		return look_with_epoll(w->epolls[1], false);
	else if (kind < 12)
		return control(w, rest);
	else if (kind < 20)
		return look_with_poll(w->fd, rest);
	else
		return look_with_epoll(w->epolls[0], rest & 1);
	return (struct outcome){ 0 };
}

/* A pipe with a byte for each event is the model, and gets each step just after the channel. */
static void channel_is_as_ready_as_a_pipe(void **state)
{
	struct endpoint *a = open_failed();
	struct watched channel = { .fd = a->channel->fd }, model;
	int ends[2], pending = 0;
	char byte = 0;

	assert_return_code(pipe(ends), errno);
	model.fd = ends[0];
	open_epolls(&channel);
	open_epolls(&model);
	for (uint64_t i = 0; i < STEPS; i++) {
		uint64_t choice = hash_u64(hash_u64(harness_options.seed) + i);
		struct outcome got, wanted;

		if (!pending && choice >> 60 == 0)
			defer_an_event(a);
		else if (pending < 2 && choice >> 62 == 1)
			raise_event(a);
		else if (pending && choice >> 63)
			pending -= take_cq_event(a->channel) && read(ends[0], &byte, 1) == 1;
		else
			continue;
		if (!(choice >> 63))
			pending += write(ends[1], &byte, 1) == 1;
		for (int repeats = 0; repeats < 3; repeats++) {
			choice = hash_u64(choice);
			got = step(&channel, choice);
			wanted = step(&model, choice);
			assert_int_equal(got.result, wanted.result);
			assert_int_equal(got.events, wanted.events);
			assert_int_equal(got.data, wanted.data);
		}
	}
	close_epolls(&channel);
	close_epolls(&model);
	close(ends[0]);
	close(ends[1]);
}

static void edge_triggered_epoll_fires_once(void **state)
{
	struct endpoint *a = open_failed();
	int epoll = epoll_create1(EPOLL_CLOEXEC);
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };

	assert_return_code(epoll_ctl(epoll, EPOLL_CTL_ADD, a->channel->fd, &event), errno);
	defer_an_event(a);
	assert_int_equal(epoll_wait(epoll, &event, 1, 0), 1);
	assert_int_equal(epoll_wait(epoll, &event, 1, QUIET_MS), 0);
	take_cq_event(a->channel);
	close(epoll);
}

static void epoll_with_room_for_one_starves_nobody(void **state)
{
	struct endpoint *a = open_failed();
	int epoll = epoll_create1(EPOLL_CLOEXEC), ends[2];
	struct epoll_event event = { .events = EPOLLIN, .data.u32 = 1 };
	uint32_t seen = 0;

	assert_return_code(pipe(ends), errno);
	assert_return_code(epoll_ctl(epoll, EPOLL_CTL_ADD, a->channel->fd, &event), errno);
	event = (struct epoll_event){ .events = EPOLLOUT, .data.u32 = 2 };
	assert_return_code(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[1], &event), errno);
	defer_an_event(a);
	for (int i = 0; i < 3; i++) {
		assert_int_equal(epoll_wait(epoll, &event, 1, 0), 1);
		seen |= event.data.u32;
	}
	assert_int_equal(seen, 3);
	take_cq_event(a->channel);
	close(ends[0]);
	close(ends[1]);
	close(epoll);
}

/* A thread that takes each message of an endpoint in an event loop, until that is interrupted. */
struct loop {
	struct endpoint *a;
	pthread_t thread;
	_Atomic pid_t id;
	_Atomic int messages;
};

static void *run_loop(void *argument)
{
	struct loop *loop = argument;
	struct endpoint *a = loop->a;

	loop->id = gettid();
	for (;;) {
		arm_cq(a->recv_cq, false);
		if (poll(&(struct pollfd){ a->channel->fd, POLLIN, 0 }, 1, -1) < 0)
			return errno == EINTR ? loop : NULL;
		take_cq_event(a->channel);
		expect_recv(a, 0, IBV_WC_SUCCESS);
		post_recv(a, .length = KIB);
		loop->messages++;
	}
}

/* The number after @label in a file of one of our threads, or -1. */
static long thread_figure(pid_t id, const char *name, const char *label)
{
	char path[64], text[4096] = "", *end;
	const char *found;
	FILE *file;
	long figure;

	snprintf(path, sizeof(path), "/proc/self/task/%d/%s", id, name);
	file = fopen(path, "re");
	assert_non_null(file);
	found = fread(text, 1, sizeof(text) - 1, file) ? strstr(text, label) : NULL;
	fclose(file);
	if (!found)
		return -1;
	figure = strtol(found + strlen(label), &end, 10);
	return end == found + strlen(label) ? -1 : figure;
}

static void await_sleep(const struct loop *loop)
{
	wait_until(loop->id && thread_figure(loop->id, "syscall", "") == SYS_ppoll);
}

/* Its peer sends datagrams, and so has no timer that would make up for a wake-up that was missed.
 */
static void start_loop(struct loop *loop)
{
	skip_under_loss(UNRELIABLE);
	skip_under_check("the checker has threads wait in the call that they made");
	*loop = (struct loop){ .a = open_pair(.type = IBV_QPT_UD, .channel = true) };
	post_recv(loop->a, .length = KIB);
	loop->thread = thread_start(run_loop, loop);
	await_sleep(loop);
}

static void wake_loop(struct loop *loop)
{
	int before = loop->messages;

	complete_send(loop->a->other, IBV_WR_SEND);
	wait_until(loop->messages > before);
}

static void cancel_loop(const struct loop *loop)
{
	pthread_cancel(loop->thread);
	assert_ptr_equal(thread_join(loop->thread), PTHREAD_CANCELED);
}

static long sleeps_of_library_threads(const struct loop *loop)
{
	DIR *tasks = opendir("/proc/self/task");
	long sum = 0;

	assert_non_null(tasks);
	for (const struct dirent *entry; (entry = readdir(tasks));) {
		pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);

		if (id && id != gettid() && id != loop->id)
			sum += thread_figure(id, "status", "\nvoluntary_ctxt_switches:");
	}
	closedir(tasks);
	return sum;
}

static void packet_wakes_only_the_loop(void **state)
{
	struct loop loop;
	long before;

	skip_over_udp("a thread of the link watches its socket");
	start_loop(&loop);
	wake_loop(&loop);
	/* Until its timers have stopped. */
	do {
		before = sleeps_of_library_threads(&loop);
		sleep_ms(QUIET_MS);
	} while (sleeps_of_library_threads(&loop) != before);
	for (int i = 0; i < MESSAGES; i++) {
		await_sleep(&loop);
		wake_loop(&loop);
	}
	assert_in_range(sleeps_of_library_threads(&loop) - before, 0, MESSAGES / 2);
	cancel_loop(&loop);
}

static void packet_arrives_after_the_loop_is_cancelled(void **state)
{
	struct loop loop;

	start_loop(&loop);
	cancel_loop(&loop);
	complete_send(loop.a->other, IBV_WR_SEND);
	assert_true(kernel_finds_readable(loop.a->channel->fd, PATIENCE_MS));
}

static void *wait_for_nothing(void *argument)
{
	struct loop *loop = argument;

	arm_cq(loop->a->recv_cq, false);
	loop->id = gettid();
	poll(NULL, 0, -1);
	return NULL;
}

static void sleeping_loop_does_not_keep_the_device_open(void **state)
{
	struct loop loop = { .a = open_local(.channel = true) };

	skip_under_check("the checker has a thread of its own");
	loop.thread = thread_start(wait_for_nothing, &loop);
	await_sleep(&loop);
	close_all_endpoints();
	wait_until(!sleeps_of_library_threads(&loop));
	cancel_loop(&loop);
}

static void close_unconnected_datagram_sockets(struct endpoint *e, void *closed)
{
	for (int fd = 0; fd < FD_SETSIZE; fd++) {
		struct sockaddr_storage address = { 0 };
		socklen_t size = sizeof(address);

		if (!getsockname(fd, (struct sockaddr *)&address, &size) &&
		    address.ss_family == AF_UNIX &&
		    getpeername(fd, (struct sockaddr *)&address, &size))
			*(int *)closed += !close(fd);
	}
}

static void sender_without_its_socket_wakes_the_loop(void **state)
{
	struct loop loop;
	int closed = 0;

	start_loop(&loop);
	run_in(loop.a->other, close_unconnected_datagram_sockets, &closed, sizeof(closed));
	assert_int_equal(closed, 1);
	for (int i = 0; i < 3; i++) {
		await_sleep(&loop);
		wake_loop(&loop);
	}
	cancel_loop(&loop);
}

static void do_nothing(int number)
{
}

struct interruption {
	pid_t thread;
	uint64_t delay_us;
};

static void send_and_signal(struct endpoint *e, void *argument)
{
	const struct interruption *interruption = argument;
	uint64_t until_ns;

	post_send(e, IBV_WR_SEND);
	until_ns = clock_now_ns() + interruption->delay_us * NS_PER_US;
	while (clock_now_ns() < until_ns)
		;
	assert_return_code(tgkill(getppid(), interruption->thread, SIGUSR1), errno);
	expect_send(e, 0, IBV_WC_SUCCESS);
}

/* A packet for another QP wakes the loop first, and brings it no event. */
static void signal_interrupts_the_loop(void **state)
{
	struct sigaction action = { .sa_handler = do_nothing, .sa_flags = SA_RESTART }, before;
	struct loop loop;
	struct endpoint *stray;

	start_loop(&loop);
	stray = open_local(.type = IBV_QPT_UD);
	connect_pair(stray, open_sibling(loop.a->other));
	sigaction(SIGUSR1, &action, &before);
	for (uint64_t delay_us = 0; delay_us < 100; delay_us += 4) {
		struct interruption interruption = { loop.id, delay_us };

		run_in(stray->other, send_and_signal, &interruption, sizeof(interruption));
		assert_ptr_equal(thread_join(loop.thread), &loop);
		loop.id = 0;
		loop.thread = thread_start(run_loop, &loop);
		await_sleep(&loop);
	}
	cancel_loop(&loop);
	sigaction(SIGUSR1, &before, NULL);
}

static void send_with_pauses(struct endpoint *e, void *count)
{
	for (int i = 0; i < *(int *)count; i++) {
		sleep_ms(2);
		complete_send(e, IBV_WR_SEND);
	}
}

static void timeout_holds_under_packets_that_bring_no_event(void **state)
{
	struct endpoint *a = warm_up(open_pair(.channel = true));

	arm_cq(a->send_cq, false);
	for (int count = 1; count <= 6; count++) {
		uint64_t start_ns = clock_now_ns();

		for (int i = 0; i < count; i++)
			post_recv(a);
		start_in(a->other, send_with_pauses, &count, sizeof(count));
		assert_false(readable_within(a->channel->fd, QUIET_MS));
		assert_true(clock_now_ns() - start_ns >= QUIET_MS * NS_PER_MS);
		finish_in(a->other, &count, sizeof(count));
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(deferred_event_reaches_the_kernel),
		CASE(deferred_event_reaches_the_kernel_while_the_thread_polls),
		CASE(channel_is_as_ready_as_a_pipe),
		CASE(edge_triggered_epoll_fires_once),
		CASE(epoll_with_room_for_one_starves_nobody),
		CASE(packet_wakes_only_the_loop),
		CASE(packet_arrives_after_the_loop_is_cancelled),
		CASE(sleeping_loop_does_not_keep_the_device_open),
		CASE(sender_without_its_socket_wakes_the_loop),
		CASE(signal_interrupts_the_loop),
		CASE(timeout_holds_under_packets_that_bring_no_event),
	};

	return RUN_CASES(cases, argc, argv);
}
