/* What the library costs a process before, while and after it uses the device. */
#include "harness.h"

#include <dirent.h>
#include <limits.h>
#include <signal.h>
#include <sys/resource.h>

static char fabrics_directory[PATH_MAX];

/* `verbena run` keeps an agent for the job. Here only the library starts one. */
static void use_another_directory(void)
{
	const char *usual = getenv("VERBENA_DIR");

	assert_non_null(usual); /* The fabric must be this test's own: use tests/with-fabric. */
	snprintf(fabrics_directory, sizeof(fabrics_directory), "%s/.own", usual);
	setenv("VERBENA_DIR", fabrics_directory, 1);
}

static int count_entries(const char *path)
{
	DIR *directory = opendir(path);
	int count = 0;

	if (!directory)
		return 0;
	for (struct dirent *entry; (entry = readdir(directory));)
		count += entry->d_name[0] != '.';
	closedir(directory);
	return count;
}

struct footprint {
	int threads, descriptors, shared_mappings;
	size_t mapped_bytes;
};

static struct footprint measure(void)
{
	struct footprint f = { .threads = count_entries("/proc/self/task"),
			       .descriptors = count_entries("/proc/self/fd") };
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[PATH_MAX + 100];

	assert_non_null(maps);
	while (fgets(line, sizeof(line), maps)) {
		char *rest;
		size_t start = strtoull(line, &rest, 16);

		f.mapped_bytes += strtoull(rest + 1, &rest, 16) - start;
		f.shared_mappings += rest[4] == 's';
	}
	fclose(maps);
	return f;
}

static void process_that_uses_no_verb_gains_nothing(void **state)
{
	assert_int_equal(measure().threads, 1);
	assert_int_equal(count_entries(fabrics_directory), 0);
}

static void use_and_close(void)
{
	struct endpoint *a = open_pair(.channel = true, .srq = true);

	assert_delivers(a, a->other);
	assert_delivers(a->other, a);
	complete_send(warm_up(a), IBV_WR_RDMA_WRITE, .length = MIB);
	close_all_endpoints();
	peer_kill_all();
}

static void last_close_releases_everything(void **state)
{
	struct footprint before = measure(), after;

	use_and_close();
	/* The kernel lists a thread for a moment after it has been joined. */
	wait_until((after = measure()).threads == before.threads);
	assert_int_equal(after.descriptors, before.descriptors);
	/* The checker's counts stay, for the verdict at the end of the job. */
	assert_in_range(after.shared_mappings - before.shared_mappings, 0,
			harness_options.is_checked);

	/* libc keeps a thread's stack and heap for the next, so only growth is a leak. */
	for (int i = 0; i < 20; i++)
		use_and_close();
	assert_in_range(measure().mapped_bytes, 0, after.mapped_bytes + MIB);
	assert_int_equal(measure().shared_mappings, after.shared_mappings);
}

static void departed_peers_cost_nothing(void **state)
{
	struct endpoint *a = warm_up(open_pair());
	struct footprint before = measure();

	for (int i = 0; i < 20; i++) {
		struct endpoint *b = connect_pair(open_peer(), open_sibling(a));

		warm_up(warm_up(b)->other);
		close_endpoint(b->other);
		if (i % 2)
			peer_kill(b->peer);
		close_endpoint(b);
	}
	wait_until(measure().shared_mappings <= before.shared_mappings);
	assert_in_range(measure().descriptors, 0, before.descriptors + 20); /* Our sockets. */
}

static long context_switches(void)
{
	struct rusage usage;

	assert_return_code(getrusage(RUSAGE_SELF, &usage), errno);
	return usage.ru_nvcsw;
}

static void assert_idle(pid_t peer)
{
	uint64_t ours, theirs;
	long switches;

	sleep_ms(300);
	ours = cpu_time_ns(0);
	theirs = cpu_time_ns(peer);
	switches = context_switches();
	sleep_ms(700);
	assert_in_range(cpu_time_ns(0) - ours, 0, 5 * NS_PER_MS);
	assert_in_range(cpu_time_ns(peer) - theirs, 0, 5 * NS_PER_MS);
	assert_in_range(context_switches() - switches, 0, 5);
}

static void sleep_until_a_message(struct endpoint *e, void *unused)
{
	sleep_on_cq(e->recv_cq);
}

static void idle_process_uses_no_processor(void **state)
{
	struct endpoint *a = open_pair(.channel = true), *b = a->other;

	assert_delivers(a, b);
	assert_delivers(b, a);
	post_recv(b);
	start_in(b, sleep_until_a_message, NULL, 0);
	assert_idle(b->peer->pid);
	complete_send(a, IBV_WR_SEND);
	finish_in(b, NULL, 0);
}

static void waiting_for_a_stopped_peer_does_not_spin(void **state)
{
	struct endpoint *a = warm_up(open_pair(.size = 32 * MIB, .timeout = 18));
	uint64_t before_ns;

	peer_stop(a->other->peer);
	post_send(a, IBV_WR_SEND, .length = 32 * MIB);
	before_ns = cpu_time_ns(0);
	sleep_ms(500);
	assert_in_range(cpu_time_ns(0) - before_ns, 0, 50 * NS_PER_MS);
}

/* An agent's environment names its directory. */
static bool is_our_agent(const char *pid)
{
	char path[PATH_MAX], text[PATH_MAX] = "";
	FILE *file;
	size_t size;

	snprintf(path, sizeof(path), "/proc/%s/exe", pid);
	if (readlink(path, text, sizeof(text) - 1) < 0 || strcmp(basename(text), "verbena-agent"))
		return false;
	snprintf(path, sizeof(path), "/proc/%s/environ", pid);
	file = fopen(path, "re");
	if (!file)
		return false;
	size = fread(text, 1, sizeof(text), file);
	fclose(file);
	return memmem(text, size, fabrics_directory, strlen(fabrics_directory) + 1);
}

static int count_agents(void)
{
	DIR *processes = opendir("/proc");
	int count = 0;

	assert_non_null(processes);
	for (struct dirent *entry; (entry = readdir(processes));)
		count += is_our_agent(entry->d_name);
	closedir(processes);
	return count;
}

static void await_agents(int count)
{
	for (int waited_ms = 0; count_agents() != count; waited_ms += 100) {
		assert_in_range(waited_ms, 0, PATIENCE_MS);
		sleep_ms(100);
	}
}

static void agent_and_files_go_after_the_last_process(void **state)
{
	struct endpoint *a = warm_up(connect_pair(open_peer(), open_peer()));

	await_agents(1); /* Over UDP, that of earlier cases leaves first. */
	assert_int_equal(count_entries(fabrics_directory), 1);
	peer_kill(a->peer);
	close_all_endpoints();
	await_agents(0);
	assert_int_equal(count_entries(fabrics_directory), 0);
	use_and_close();
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(process_that_uses_no_verb_gains_nothing),
		CASE(last_close_releases_everything),
		CASE(departed_peers_cost_nothing),
		CASE(idle_process_uses_no_processor),
		CASE(waiting_for_a_stopped_peer_does_not_spin),
		CASE(agent_and_files_go_after_the_last_process),
	};

	use_another_directory();
	return RUN_CASES(cases, argc, argv);
}
