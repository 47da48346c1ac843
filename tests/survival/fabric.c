#include "fabric.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

struct scarcity *scarcity(void)
{
	static struct scarcity *shared;
	struct scarcity *(*attach)(void) = dlsym(RTLD_DEFAULT, "scarcity_attach");
	char path[PATH_MAX];
	int fd;

	if (shared)
		return shared;
	assert_non_null(attach); /* libscarcity.so must be preloaded. */
	snprintf(path, sizeof(path), "%s/.scarcity", getenv("VERBENA_DIR"));
	fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	assert_return_code(ftruncate(fd, sizeof(*shared)), errno);
	close(fd);
	setenv(SCARCITY_FILE, path, 1);
	shared = attach ? attach() : NULL;
	return shared;
}

void use_new_fabric(void)
{
	static unsigned int count;
	char name[32];

	snprintf(name, sizeof(name), "f%d-%u", getpid(), count++);
	setenv("VERBENA_FABRIC", name, 1);
}

static void become_agent(struct peer *test, void *unused)
{
	const char *verbena = getenv("VERBENA"), *options = getenv("ASAN_OPTIONS");
	char with_leak_check[PATH_MAX];
	Dl_info library;

	assert_true(dladdr(dlsym(RTLD_DEFAULT, "scarcity_attach"), &library));
	setenv("LD_PRELOAD", library.dli_fname, 1);
	snprintf(with_leak_check, sizeof(with_leak_check), "%s:detect_leaks=1",
		 options ? options : "");
	setenv("ASAN_OPTIONS", with_leak_check, 1);
	scarcity()->agent = getpid();
	dup2(test->fd, STDOUT_FILENO);
	if (verbena)
		execl(verbena, verbena, "agent", NULL);
	fail_msg("cannot run $VERBENA; use tests/with-fabric");
}

struct peer *start_agent(void)
{
	struct peer *agent;

	scarcity();
	use_new_fabric();
	agent = peer_start(become_agent, NULL);
	for (char said = 0; said != '\n';)
		peer_receive(agent, &said, 1);
	return agent;
}

void assert_alive(const struct peer *peer)
{
	siginfo_t ending = { 0 };

	assert_return_code(waitid(P_PID, peer->pid, &ending, WEXITED | WNOHANG | WNOWAIT), errno);
	if (ending.si_pid)
		fail_msg("process %d has ended with status or signal %d", peer->pid,
			 ending.si_status);
}

void stop_agent(struct peer *agent)
{
	assert_alive(agent);
	assert_return_code(kill(agent->pid, SIGTERM), errno);
	peer_join(agent);
}

const char *shell_output(const char *command)
{
	static char line[PATH_MAX];
	FILE *output;

	snprintf(line, sizeof(line), "unset LD_PRELOAD; %s", command);
	output = popen(line, "re"); /* NOLINT(cert-env33-c): the commands are the tests' own. */
	assert_non_null(output);
	if (!fgets(line, sizeof(line), output))
		line[0] = '\0';
	line[strcspn(line, "\n")] = '\0';
	assert_int_equal(pclose(output), 0);
	return line;
}

pid_t current_agent(void)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	struct ucred agent = { 0 };

	snprintf(address.sun_path, sizeof(address.sun_path), "%s/%s/agent.sock",
		 getenv("VERBENA_DIR"), getenv("VERBENA_FABRIC"));
	if (!connect(fd, (struct sockaddr *)&address, sizeof(address)))
		getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &agent, &(socklen_t){ sizeof(agent) });
	close(fd);
	return agent.pid;
}

struct holdings holdings_of(pid_t pid)
{
	struct holdings holdings = { .blocks = pid == scarcity()->agent ? scarcity()->agent_blocks :
									  0 };
	char text[PATH_MAX + 100];
	DIR *descriptors;
	FILE *maps;

	snprintf(text, sizeof(text), "/proc/%d/fd", pid);
	descriptors = opendir(text);
	assert_non_null(descriptors);
	while (descriptors && readdir(descriptors))
		holdings.descriptors++;
	if (descriptors)
		closedir(descriptors);
	snprintf(text, sizeof(text), "/proc/%d/maps", pid);
	maps = fopen(text, "re");
	assert_non_null(maps);
	while (fgets(text, sizeof(text), maps))
		holdings.shared_mappings += strstr(text, "/memfd:verbena") != NULL;
	fclose(maps);
	return holdings;
}

void assert_returns_to(pid_t pid, struct holdings before)
{
	for (int waited_ms = 0;; waited_ms += 20) {
		const struct holdings now = holdings_of(pid);

		if (now.descriptors <= before.descriptors && now.blocks <= before.blocks &&
		    now.shared_mappings <= before.shared_mappings)
			return;
		if (waited_ms > PATIENCE_MS)
			fail_msg(
				"descriptors, mappings and blocks were %d, %d, %ld, and are %d, %d, %ld",
				before.descriptors, before.shared_mappings, before.blocks,
				now.descriptors, now.shared_mappings, now.blocks);
		sleep_ms(20);
	}
}

static void use_fabric(struct peer *test, void *unused)
{
	struct endpoint *a = open_pair();
	struct cm_link link = open_link();

	assert_delivers(a, a->other);
	assert_delivers(a->other, a);
	close_link(&link);
	close_all_endpoints();
}

void assert_fabric_works(void)
{
	peer_join(peer_start(use_fabric, NULL));
}

static void open_and_close(struct peer *test, void *unused)
{
	assert_non_null(rdma_create_event_channel());
	assert_return_code(access("/sys/class/infiniband", F_OK), errno);
}

struct holdings holdings_when_idle(const struct peer *agent)
{
	const struct holdings unused = holdings_of(agent->pid);

	peer_join(peer_start(open_and_close, NULL));
	wait_until(holdings_of(agent->pid).descriptors == unused.descriptors);
	return holdings_of(agent->pid);
}
