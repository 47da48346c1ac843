/* `verbena cluster`: several nodes in one command. This part stays outside them. */
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/number.h"
#include "cli/cli.h"
#include "cli/cluster/fabric.h"
#include "cli/cluster/protocol.h"
#include "cli/cluster/userns.h"
#include "cli/run/child.h"
#include "cli/run/supervise.h"

#define DEFAULT_NODES 2

static uint64_t node_count = DEFAULT_NODES;

static const char *set_nodes(const char *value)
{
	return parse_number(value, 1, MAX_NODES, &node_count) ? NULL : "a number from 1 to 250";
}

static const struct command_option options[] = {
	{ .name = "nodes",
	  .letter = 'n',
	  .value = "N",
	  .help = "start node1 to nodeN, up to 250 (default: 2)",
	  .set = set_nodes },
	VERDICT_OPTIONS,
	{ 0 },
};

/* Runs init, and ends as its command did. */
static int run_init(const struct settings *settings, void *argument)
{
	struct cluster *cluster = argument;
	bool has_terminal = tcgetpgrp(STDIN_FILENO) == getpgrp();
	int sockets[2], status = W_EXITCODE(EXIT_CANNOT_LAUNCH, 0);
	sigset_t all;
	pid_t init;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets)) {
		log_error("cannot create a socket: %s", strerror(errno));
		return EXIT_CANNOT_LAUNCH;
	}
	cluster->original_on_child = signal(SIGCHLD, SIG_DFL);
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &cluster->original_mask);
	init = userns_fork(sockets);
	if (init < 0)
		return EXIT_CANNOT_LAUNCH;
	if (!init)
		init_run(cluster, sockets[1]);
	child_await(init);
	sys_read(sockets[0], &status, sizeof(status));
	/* A shell has left it to a process group that no longer exists. */
	if (has_terminal && kill(-tcgetpgrp(STDIN_FILENO), 0))
		tcsetpgrp(STDIN_FILENO, getpgrp());
	return child_end_like(status);
}

static int run_cluster(const struct settings *settings, char **command)
{
	static struct cluster cluster;
	bool owns_fabric = !setting_text(ENV_FABRIC);
	struct client client = { .socket.fd = -1 };
	int status;

	cluster.settings = *settings;
	cluster.node_count = (unsigned int)node_count;
	cluster.command = command;
	if (cluster_fabric_take(&cluster, &client))
		return EXIT_CANNOT_LAUNCH;
	status = supervise_job(&cluster.settings, run_init, &cluster);
	if (owns_fabric)
		down_command.run(&cluster.settings, NULL);
	return status;
}

const struct command cluster_command = {
	.name = "cluster",
	.summary = "run a job on several nodes",
	.operands = "[--] [COMMAND...]",
	.description =
		"Starts the hosts node1 to nodeN, each with its own name, address, network and\n"
		"/dev/shm, and runs COMMAND, or else a shell, on node1. `ssh node2 COMMAND` needs\n"
		"no keys there. The exit status is COMMAND's, and the cluster ends with it.\n"
		"Without --fabric, the cluster has a fabric to itself.\n",
	.examples = "  verbena cluster --nodes 4 -- mpirun -H node1,node2,node3,node4 ./app\n"
		    "  verbena cluster --nodes 2 --check --require-traffic -- ./my-test\n"
		    "  verbena cluster --nodes 3 --profile connectx6\n",
	.max_operands = OPERANDS_MAY_BE_A_COMMAND,
	.settings = TAKES_ALL_SETTINGS & ~TAKES_HOST,
	.options = options,
	.run = run_cluster,
};
