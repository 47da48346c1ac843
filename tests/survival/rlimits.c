/* Limits of a program, or of whoever started the agent, and mlockall(). */
#include <dlfcn.h>
#include <limits.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/task.h"
#include "control/protocol/message.h"
#include "fabric.h"

/* A sanitizer maps terabytes, and makes mlockall() do nothing. */
#define IS_SANITIZED (dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace") != NULL)

#define MESH_SIZE 32
/* The agent needs two for each process, and a few of its own. The mesh has 496 pairs. */
#define MESH_DESCRIPTORS (2 * MESH_SIZE + 32)
#define MAX_ADDED_KIB (32 * 1024)

struct limit {
	int resource;
	rlim_t value;
};

static void impose(struct limit limit)
{
	assert_return_code(setrlimit(limit.resource, &(struct rlimit){ limit.value, limit.value }),
			   errno);
}

/* Each sends to the stopped ones too, whose rings so stay with the agent. */
static void mesh_with_few_descriptors(struct peer *test, void *unused)
{
	struct endpoint *mesh[MESH_SIZE];

	use_new_fabric();
	impose((struct limit){ RLIMIT_NOFILE, MESH_DESCRIPTORS });
	for (int i = 0; i < MESH_SIZE; i++) {
		mesh[i] = open_peer(.type = IBV_QPT_UD, .size = 4 * KIB);
		connect_pair(mesh[i], mesh[i]);
		for (int j = 1; j < MESH_SIZE; j++)
			post_recv(mesh[i], .offset = KIB, .length = KIB);
	}
	for (int i = 1; i < MESH_SIZE; i++)
		peer_stop(mesh[i]->peer);
	for (int i = 0; i < MESH_SIZE; i++) {
		for (int j = 1; j < MESH_SIZE; j++) {
			mesh[i]->remote = mesh[(i + j) % MESH_SIZE]->self;
			complete_send(mesh[i], IBV_WR_SEND, .length = 8);
		}
		if (i + 1 < MESH_SIZE)
			peer_continue(mesh[i + 1]->peer);
	}
	for (int i = 0; i < MESH_SIZE; i++) {
		for (int j = 1; j < MESH_SIZE; j++)
			expect_recv(mesh[i], 0, IBV_WC_SUCCESS);
	}
	close_all_endpoints();
}

static void connect_with_no_descriptor_to_spare(struct peer *test, void *unused)
{
	struct peer *agent = start_agent();
	struct endpoint *b = open_peer(), *a = open_local();

	impose((struct limit){ RLIMIT_NOFILE, 64 });
	while (dup(STDERR_FILENO) >= 0)
		continue;
	connect_pair(a, b);
	assert_delivers(a, b);
	peer_kill(agent);
}

/* The kernel then refuses to pass a descriptor for this process, unless it has capabilities. */
static void open_with_too_many_descriptors_in_flight(struct peer *test, void *unused)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct none[2] = { 0 };
	struct peer *agent = start_agent();
	struct endpoint *b = open_peer();
	struct message message;
	int ends[2];

	assert_return_code(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), errno);
	assert_return_code(syscall(SYS_capset, &header, none), errno);
	impose((struct limit){ RLIMIT_NOFILE, 64 });
	message_init(&message, 0, NULL, 0);
	message_add_fd(&message, STDERR_FILENO);
	while (!message_send(ends[0], &message))
		continue;
	assert_int_equal(message_send(ends[0], &message), -ETOOMANYREFS);
	assert_delivers(connect_pair(open_local(), b), b);
	close_all_endpoints();
	stop_agent(agent);
}

static void talk_under_a_small_file_size_limit(struct peer *test, void *unused)
{
	struct peer *agent = start_agent();
	struct endpoint *b = open_peer(), *a;

	impose((struct limit){ RLIMIT_FSIZE, 2 * MIB });
	a = connect_pair(open_local(), b);
	assert_delivers(a, b);
	close_all_endpoints();
	stop_agent(agent);
}

static void start_fabric_under(struct peer *test, void *limit)
{
	struct rdma_cm_id *listener;

	impose(*(struct limit *)limit);
	listener = listen_at(RDMA_PS_TCP, ip("0.0.0.0", 20000), 0);
	peer_meet(test);
	expect_cm(answer(listener), ESTABLISHED);
}

static void connect_to_first(struct peer *test, void *unused)
{
	confirm(dial(ip("127.0.0.1", 20000)));
	peer_meet(test);
}

static bool has_ended(pid_t pid)
{
	int state = task_inspect(pid, &(uint64_t){ 0 });

	return state < 0 || state == 'Z';
}

static void the_limits_of_the_first_program_bind_no_other(void **state)
{
	const struct limit *limit = *state;
	struct rlimit own, agents;
	struct peer *first, *client;
	struct endpoint *hub;
	pid_t successor;

	assert_return_code(getrlimit(limit->resource, &own), errno);
	if (own.rlim_max <= 2 * limit->value || (limit->resource == RLIMIT_AS && IS_SANITIZED))
		skip();
	use_new_fabric();
	first = peer_start(start_fabric_under, *state);
	peer_meet(first);
	hub = open_peer(.size = 4 * KIB);
	for (int i = 0; i < 24; i++) {
		struct endpoint *spoke = open_peer(.size = 4 * KIB);

		assert_delivers(spoke, connect_pair(open_sibling(hub), spoke));
	}
	assert_return_code(prlimit(current_agent(), limit->resource, NULL, &agents), errno);
	assert_int_equal(agents.rlim_cur, own.rlim_max);

	client = peer_start(connect_to_first, NULL);
	peer_join(first);
	peer_meet(client);

	/* The agent that has taken over leaves when idle, like any other. */
	successor = current_agent();
	peer_join(client);
	close_all_endpoints();
	wait_until(has_ended(successor));
}

/* The agent's file then holds one process, and the rest go to further files. */
static void run_a_fabric_under_a_file_size_limit(struct peer *test, void *unused)
{
	use_new_fabric();
	impose((struct limit){ RLIMIT_FSIZE, 24 * MIB });
	assert_fabric_works();
	assert_fabric_works();
}

static long status_kib(const char *key)
{
	FILE *status = fopen("/proc/self/status", "re");
	char line[256];
	long kib = -1;

	assert_non_null(status);
	while (fgets(line, sizeof(line), status)) {
		if (!strncmp(line, key, strlen(key)))
			kib = strtol(line + strlen(key), NULL, 10);
	}
	fclose(status);
	return kib;
}

static bool is_resident(void *page)
{
	unsigned char resident = 0;

	assert_return_code(mincore(page, 1, &resident), errno);
	return resident & 1;
}

static void *map_page(void)
{
	return mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void lock_all(struct peer *test, void *argument)
{
	bool locks_first = *(bool *)argument, may_lock;
	struct endpoint *peers[8];
	long before_kib;
	void *early;

	for (size_t i = 0; i < ARRAY_SIZE(peers); i++)
		peers[i] = open_peer(.size = 4 * KIB);
	may_lock = !IS_SANITIZED && !mlockall(MCL_CURRENT | MCL_FUTURE);
	peer_send(test, &may_lock, sizeof(may_lock));
	if (!may_lock)
		return;
	before_kib = status_kib("VmRSS:");
	if (!locks_first)
		munlockall();
	early = map_page();
	for (size_t i = 0; i < ARRAY_SIZE(peers); i++)
		assert_delivers(connect_pair(open_local(.size = 4 * KIB), peers[i]), peers[i]);
	if (!locks_first)
		assert_return_code(mlockall(MCL_CURRENT | MCL_FUTURE), errno);
	assert_in_range(status_kib("VmRSS:") - before_kib, 0, MAX_ADDED_KIB);
	assert_true(is_resident(early) && is_resident(map_page()));
	close_all_endpoints();
}

static void mlockall_costs_little(void **state)
{
	struct peer *program;
	bool may_lock;

	use_new_fabric();
	program = peer_start(lock_all, *state);
	peer_receive(program, &may_lock, sizeof(may_lock));
	if (!may_lock)
		skip();
	peer_join(program);
}

static blkcnt_t fabric_file_blocks(pid_t agent)
{
	for (int fd = 0; fd < 64; fd++) {
		char path[64], target[PATH_MAX] = "";
		struct stat status;

		snprintf(path, sizeof(path), "/proc/%d/fd/%d", agent, fd);
		if (readlink(path, target, sizeof(target) - 1) > 0 &&
		    strstr(target, "memfd:verbena-fabric") && !stat(path, &status))
			return status.st_blocks;
	}
	fail_msg("the agent has no fabric's file");
	return 0;
}

static void serve_one_client(struct endpoint *server)
{
	struct endpoint *own = connect_pair(open_sibling(server), open_peer()),
			*client = own->other;

	assert_delivers(client, own);
	close_endpoint(client);
	close_endpoint(own);
}

static void peers_that_have_gone_leave_no_memory(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *server = open_peer();
	blkcnt_t with_one_client;

	connect_pair(server, open_peer());
	assert_delivers(server->other, server);
	with_one_client = fabric_file_blocks(agent->pid);
	for (int i = 0; i < 20; i++)
		serve_one_client(server);
	wait_until(fabric_file_blocks(agent->pid) < 2 * with_one_client);
}

#define FIRST_UNDER(resource, value)                                        \
	CASE_WITH(the_limits_of_the_first_program_bind_no_other, #resource, \
		  (&(struct limit){ resource, value }))

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CHILD_CASE(mesh_with_few_descriptors),
		CHILD_CASE(connect_with_no_descriptor_to_spare),
		CHILD_CASE(open_with_too_many_descriptors_in_flight),
		CHILD_CASE(talk_under_a_small_file_size_limit),
		CHILD_CASE(run_a_fabric_under_a_file_size_limit),
		FIRST_UNDER(RLIMIT_NOFILE, 40),
		FIRST_UNDER(RLIMIT_AS, 200 * MIB),
		FIRST_UNDER(RLIMIT_FSIZE, GIB),
		CASE_WITH(mlockall_costs_little, "first", &(bool){ true }),
		CASE_WITH(mlockall_costs_little, "last", &(bool){ false }),
		CASE(peers_that_have_gone_leave_no_memory),
	};

	return RUN_CASES(cases, argc, argv);
}
