/* Event channels as descriptors: blocking, polling, signals, threads and migration. */
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/wait.h>

#include "rdma.h"

/* Gives @id an event, without the agent's thread. */
static void resolve(struct rdma_cm_id *id)
{
	assert_int_equal(rdma_resolve_addr(id, NULL, ip("127.0.0.1", 1), 2000), 0);
}

/* Returns the errno of rdma_get_cm_event(), or 0. */
static void *get_event(void *channel)
{
	struct rdma_cm_event *event;

	if (rdma_get_cm_event(channel, &event))
		return u64_to_ptr((uint64_t)errno);
	rdma_ack_cm_event(event);
	return NULL;
}

static void the_descriptor_is_readable_exactly_while_there_are_events(void **state)
{
	struct rdma_cm_id *a = new_id(RDMA_PS_TCP), *b = new_id_on(a->channel, RDMA_PS_TCP);
	struct epoll_event ready = { .events = EPOLLIN | EPOLLET };
	int epoll = epoll_create1(0), fd = a->channel->fd;

	assert_int_equal(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &ready), 0);
	assert_int_equal(fcntl(fd, F_SETFL, O_NONBLOCK), 0);
	assert_int_equal(get_event(a->channel), EAGAIN);
	assert_int_equal(epoll_wait(epoll, &ready, 1, 0), 0);
	resolve(a);
	assert_int_equal(epoll_wait(epoll, &ready, 1, PATIENCE_MS), 1);
	assert_int_equal(epoll_wait(epoll, &ready, 1, 0), 0);
	resolve(b); /* Each event is an edge, though the last has not been taken. */
	assert_int_equal(epoll_wait(epoll, &ready, 1, PATIENCE_MS), 1);
	assert_ptr_equal(expect_cm(a, ADDR_RESOLVED).event.id, a);
	assert_true(readable_within(fd, 0));
	assert_int_equal(rdma_destroy_id(b), 0);
	assert_false(readable_within(fd, 0));
	assert_int_equal(get_event(a->channel), EAGAIN);
	assert_int_equal(rdma_resolve_route(a, 2000), 0);
	assert_int_equal(epoll_wait(epoll, &ready, 1, PATIENCE_MS), 1);
	close(epoll);
	end_id(a);
}

static void each_blocked_thread_gets_an_event(void **state)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *ids[4];
	pthread_t threads[4];

	for (int i = 0; i < 4; i++)
		threads[i] = thread_start(get_event, channel);
	assert_blocked(threads[3]);
	for (int i = 0; i < 4; i++)
		resolve(ids[i] = new_id_on(channel, RDMA_PS_TCP));
	for (int i = 0; i < 4; i++)
		assert_null(thread_join(threads[i]));
	for (int i = 0; i < 4; i++)
		assert_int_equal(rdma_destroy_id(ids[i]), 0);
	rdma_destroy_event_channel(channel);
}

static void ignore(int number)
{
}

static void a_signal_interrupts_the_wait_unless_it_restarts(void **state)
{
	struct sigaction action = { .sa_handler = ignore, .sa_flags = SA_RESTART };
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	pthread_t thread = thread_start(get_event, id->channel);
	void *result;

	sigaction(SIGUSR1, &action, NULL);
	assert_blocked(thread);
	pthread_kill(thread, SIGUSR1);
	assert_blocked(thread);
	action.sa_flags = 0;
	sigaction(SIGUSR1, &action, NULL);
	wait_until(!pthread_tryjoin_np(thread, &result) || pthread_kill(thread, SIGUSR1));
	assert_int_equal(result, EINTR);
	end_id(id);
}

static void a_blocked_thread_can_be_cancelled_even_after_the_close(void **state)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	struct rdma_event_channel copy = *id->channel;
	pthread_t first = thread_start(get_event, &copy), second = thread_start(get_event, &copy);

	assert_blocked(first);
	pthread_cancel(first);
	assert_ptr_equal(thread_join(first), PTHREAD_CANCELED);
	end_id(id);
	pthread_cancel(second);
	thread_join(second);
	end_id(route_to(new_id(RDMA_PS_TCP), ip("127.0.0.1", 1)));
}

struct dawdler {
	struct rdma_event_channel channel;
	atomic_bool has_acknowledged, is_closing;
};

static void *dawdle_between_events(void *argument)
{
	struct dawdler *dawdler = argument;

	assert_null(get_event(&dawdler->channel));
	dawdler->has_acknowledged = true;
	while (!dawdler->is_closing)
		;
	for (uint64_t until_ns = clock_now_ns() + NS_PER_MS; clock_now_ns() < until_ns;)
		;
	return get_event(&dawdler->channel);
}

static bool dawdler_sleeps_on(void)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	struct dawdler dawdler = { .channel = *id->channel };
	pthread_t thread = thread_start(dawdle_between_events, &dawdler);

	resolve(id);
	wait_until(dawdler.has_acknowledged);
	dawdler.is_closing = true;
	end_id(id);
	sleep_ms(QUIET_MS);
	pthread_cancel(thread);
	return thread_join(thread) == PTHREAD_CANCELED;
}

/* As in rping. The close does not wait for ever, so a busy machine may need several tries. */
static void an_event_thread_gets_back_to_its_wait_and_is_cancelled_there(void **state)
{
	wait_until(dawdler_sleeps_on());
}

static void *destroy(void *id)
{
	assert_int_equal(rdma_destroy_id(id), 0);
	return NULL;
}

static void destroying_an_id_waits_for_its_events_to_be_acknowledged(void **state)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	struct rdma_event_channel *channel = id->channel;
	struct rdma_cm_event *event;
	pthread_t thread;

	resolve(id);
	assert_int_equal(rdma_get_cm_event(channel, &event), 0);
	thread = thread_start(destroy, id);
	assert_blocked(thread);
	rdma_ack_cm_event(event);
	thread_join(thread);
	rdma_destroy_event_channel(channel);
}

static void migration_takes_waiting_events_along(void **state)
{
	struct rdma_cm_id *listener = listen_at(RDMA_PS_TCP, ip("0.0.0.0", 0), 0);
	struct rdma_cm_id *client = dial(ip("127.0.0.1", port_of(listener))), *server;
	struct rdma_event_channel *first = listener->channel, *third = rdma_create_event_channel();

	assert_true(readable_within(first->fd, PATIENCE_MS));
	assert_int_equal(rdma_migrate_id(listener, rdma_create_event_channel()), 0);
	assert_false(readable_within(first->fd, 0));
	rdma_destroy_event_channel(first);
	server = answer(listener);
	assert_int_equal(rdma_migrate_id(server, third), 0);
	confirm(client);
	expect_cm(server, ESTABLISHED);
	assert_no_event(listener);
	end_id(server);
	end_id(client);
	end_id(listener);
}

static void closing_the_descriptor_ends_its_ids(void **state)
{
	struct cm_link link = open_link();
	struct rdma_cm_id *successor = new_id(RDMA_PS_TCP);

	assert_int_equal(close(link.listener->channel->fd), 0);
	expect_cm(link.client, DISCONNECTED);
	assert_int_equal(rdma_bind_addr(successor, ip("0.0.0.0", port_of(link.listener))), 0);
	end_id(successor);
	end_id(link.client);
}

static void a_number_that_was_reused_behind_our_back_is_the_programs(void **state)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	char text[6] = "";
	int ends[2];

	assert_int_equal(pipe(ends), 0);
	assert_int_equal(dup2(ends[1], channel->fd), channel->fd);
	assert_int_equal(write(channel->fd, "hello", 5), 5);
	assert_int_equal(read(ends[0], text, 5), 5);
	assert_string_equal(text, "hello");
	rdma_destroy_event_channel(channel);
	close(ends[0]);
	close(ends[1]);
}

static void so_is_what_looks_like_a_command_there(void **state)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	/* The header of RDMA_USER_CM_CMD_LISTEN, and its eight bytes. */
	uint32_t frame[4] = { 7, 8 }, got[4];
	int ends[2];

	assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
	new_id_on(id->channel, RDMA_PS_TCP);
	assert_int_equal(dup2(ends[1], id->channel->fd), id->channel->fd);
	assert_int_equal(write(id->channel->fd, frame, sizeof(frame)), sizeof(frame));
	assert_int_equal(read(ends[0], got, sizeof(got)), sizeof(got));
	rdma_destroy_event_channel(id->channel);
	close(ends[0]);
	close(ends[1]);
}

static void a_child_that_runs_no_fork_handler_is_refused(void **state)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	pid_t child = _Fork();
	int status;

	if (!child)
		_exit(rdma_listen(id, 0) ? errno : 0);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, W_EXITCODE(EACCES, 0));
	end_id(id);
}

static int count_entries(const char *path)
{
	DIR *directory = opendir(path);
	int count = 0;

	assert_non_null(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

static int count_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	int count = 0;

	assert_non_null(maps);
	for (int c; (c = getc(maps)) != EOF;)
		count += c == '\n';
	fclose(maps);
	return count;
}

static void connections_cost_no_descriptor_thread_or_mapping(void **state)
{
	static struct rdma_cm_id *ids[2000];
	struct cm_link link = open_link();
	int fds = count_entries("/proc/self/fd"), threads = count_entries("/proc/self/task");
	int mappings = count_mappings();

	for (size_t i = 0; i < ARRAY_SIZE(ids); i += 2) {
		ids[i] = new_id_on(link.client->channel, RDMA_PS_TCP);
		route_to(ids[i], ip("127.0.0.1", port_of(link.listener)));
		assert_int_equal(rdma_connect(ids[i], fresh_param()), 0);
		ids[i + 1] = answer(link.listener);
		confirm(ids[i]);
		expect_cm(link.listener, ESTABLISHED);
	}
	assert_int_equal(count_entries("/proc/self/fd"), fds);
	assert_int_equal(count_entries("/proc/self/task"), threads);
	assert_in_range(count_mappings(), 0, mappings + 50);
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		assert_int_equal(rdma_destroy_id(ids[i]), 0);
	close_link(&link);
}

static void the_descriptor_is_never_writable(void **state)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	struct pollfd entry = { .fd = id->channel->fd, .events = POLLIN | POLLOUT };

	assert_int_equal(poll(&entry, 1, 0), 0);
	assert_int_equal(rdma_resolve_addr(id, NULL, ip("127.0.0.1", 1), 1000), 0);
	assert_int_equal(poll(&entry, 1, PATIENCE_MS), 1);
	assert_int_equal(entry.revents, POLLIN);
	end_id(id);
}

static const struct CMUnitTest cases[] = {
	CASE(the_descriptor_is_readable_exactly_while_there_are_events),
	CASE(the_descriptor_is_never_writable),
	CASE(each_blocked_thread_gets_an_event),
	CASE(a_signal_interrupts_the_wait_unless_it_restarts),
	CASE(a_blocked_thread_can_be_cancelled_even_after_the_close),
	CASE(an_event_thread_gets_back_to_its_wait_and_is_cancelled_there),
	CASE(destroying_an_id_waits_for_its_events_to_be_acknowledged),
	CASE(migration_takes_waiting_events_along),
	CASE(closing_the_descriptor_ends_its_ids),
	CASE(a_number_that_was_reused_behind_our_back_is_the_programs),
	CASE(so_is_what_looks_like_a_command_there),
	CASE(a_child_that_runs_no_fork_handler_is_refused),
	CASE(connections_cost_no_descriptor_thread_or_mapping),
};

int main(int argc, char **argv)
{
	return RUN_CASES(cases, argc, argv);
}
