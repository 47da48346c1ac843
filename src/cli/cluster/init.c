#include "cli/cluster/init.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "cli/cli.h"
#include "cli/cluster/fabric.h"
#include "cli/cluster/login.h"
#include "cli/run/launch.h"
#include "tools/common/die.h"

/* For what still runs when the command has ended, between SIGTERM and SIGKILL. */
#define GRACE_NS NS_PER_S
#define REQUEST_PATIENCE_NS (5 * NS_PER_S)

/* A node's listener follows at WATCH_POWER plus its number. */
enum {
	WATCH_PARENT,
	WATCH_SIGNALS,
	WATCH_POWER,
	WATCH_COUNT = WATCH_POWER + 1 + MAX_NODES
};

struct init {
	const struct cluster *cluster;
	struct nodes nodes;
	struct rlimit original_files;
	int parent, signals, power_listener;
	pid_t command; /* 0 once it has ended. */
	int status;
};

static void extend_path(const struct cluster *cluster)
{
	static const char *const names[] = { "ssh", "verbena" };
	char self[PATH_MAX], standard[PATH_MAX], *path;

	confstr(_CS_PATH, standard, sizeof(standard));
	must_get(realpath("/proc/self/exe", self), "/proc/self/exe");
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		unlinkat(cluster->directory_fd, names[i], 0);
		must(symlinkat(self, cluster->directory_fd, names[i]), cluster->directory);
	}
	if (asprintf(&path, "%s:%s", cluster->directory,
		     setting_text("PATH") ? getenv("PATH") : standard) < 0)
		die("no memory for PATH");
	must(setenv("PATH", path, 1), "PATH");
	free(path);
}

/* What an administrator would configure. Open MPI would bind each node's first rank to core 0. */
static void configure_middleware(void)
{
	static const char *const defaults[][2] = {
		{ "DAPL_SCM_NETDEV", "eth0" },
		{ "OMPI_MCA_hwloc_base_binding_policy", "none" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(defaults); i++) {
		if (!setting_text(defaults[i][0]))
			login_export(defaults[i][0], defaults[i][1]);
	}
}

static int listen_for_power(const struct cluster *cluster)
{
	const struct sockaddr_un address = power_address(cluster->directory_fd);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	must(fd < 0 ? errno : 0, "socket");
	unlinkat(cluster->directory_fd, POWER_SOCKET, 0);
	must(bind(fd, (const struct sockaddr *)&address, sizeof(address)), cluster->directory);
	must(listen(fd, SOMAXCONN), "listen");
	return fd;
}

static void build(struct init *init)
{
	const struct cluster *cluster = init->cluster;
	struct node_set all;
	sigset_t signals;

	/* Each node takes six descriptors. */
	getrlimit(RLIMIT_NOFILE, &init->original_files);
	setrlimit(RLIMIT_NOFILE,
		  &(struct rlimit){ init->original_files.rlim_max, init->original_files.rlim_max });
	extend_path(cluster);
	configure_middleware();
	if (launch_describe(&cluster->settings, login_export))
		_exit(EXIT_CANNOT_LAUNCH);

	memset(&all, 0xff, sizeof(all));
	nodes_init(&init->nodes, cluster->node_count);
	nodes_power_on(&init->nodes, &all);
	init->power_listener = listen_for_power(cluster);
	sigfillset(&signals);
	init->signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	must(init->signals < 0 ? errno : 0, "signalfd");
}

/* A shell wants to give the terminal back to its first process group, and cannot see ours. */
static void take_terminal(void)
{
	if (!tcgetpgrp(STDIN_FILENO) && !setpgid(0, 0))
		tcsetpgrp(STDIN_FILENO, getpid());
}

static int exec_command(const struct init *init)
{
	char *shell[] = { strdup(login_shell()), NULL };
	char **command = init->cluster->command;
	struct settings settings;

	node_enter(&init->nodes, 1);
	if (!*command) {
		command = shell;
		take_terminal();
	}
	setrlimit(RLIMIT_NOFILE, &init->original_files);
	signal(SIGCHLD, init->cluster->original_on_child);
	sigprocmask(SIG_SETMASK, &init->cluster->original_mask, NULL);
	if (setenv(ENV_HOST, node_host(1).bytes, 1) || settings_from_environment(&settings))
		return EXIT_CANNOT_LAUNCH;
	return launch_exec(&settings, command);
}

static void serve_ssh(const struct init *init, unsigned int origin)
{
	int socket = accept4(init->nodes.at[origin].ssh_listener, NULL, NULL, SOCK_CLOEXEC);

	if (socket >= 0 && !fork())
		login_serve(&init->nodes, origin, socket, &init->original_files);
	sys_close(socket);
}

static void serve_power(struct init *init)
{
	int socket = accept4(init->power_listener, NULL, NULL, SOCK_CLOEXEC);
	struct message message;
	struct node_set set;

	if (socket >= 0 && !cluster_receive(socket, &message, REQUEST_PATIENCE_NS) &&
	    message.size == sizeof(set)) {
		message_close_fds(&message);
		memcpy(&set, message.body, sizeof(set));
		if (message.header.type == CLUSTER_UNPLUG)
			nodes_unplug(&init->nodes, &set);
		else if (message.header.type == CLUSTER_POWER_OFF)
			nodes_power_off(&init->nodes, &set);
		else if (message.header.type == CLUSTER_POWER_ON)
			nodes_power_on(&init->nodes, &set);
		message_send(socket, &message);
	}
	sys_close(socket);
}

/* Passes signals on, and reaps. Returns false if no child is left. */
static bool serve_signals(struct init *init)
{
	struct signalfd_siginfo info;
	int status;
	pid_t child;

	while (read(init->signals, &info, sizeof(info)) > 0) {
		/* A sender outside the cluster has no process id here. */
		if (init->command && info.ssi_signo != SIGCHLD && !info.ssi_pid)
			kill(init->command, (int)info.ssi_signo);
	}
	while ((child = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
		if (child == init->command) {
			init->command = 0;
			init->status = status;
		}
	}
	return !child;
}

static void serve(struct init *init)
{
	const struct nodes *nodes = &init->nodes;
	struct pollfd watches[WATCH_COUNT] = {
		[WATCH_PARENT] = { init->parent, POLLIN, 0 },
		[WATCH_SIGNALS] = { init->signals, POLLIN, 0 },
		[WATCH_POWER] = { init->power_listener, POLLIN, 0 },
	};

	while (init->command && !watches[WATCH_PARENT].revents) {
		for (unsigned int number = 1; number <= nodes->count; number++)
			watches[WATCH_POWER + number] = (struct pollfd){
				nodes->at[number].is_on ? nodes->at[number].ssh_listener : -1,
				POLLIN, 0
			};
		if (poll(watches, WATCH_POWER + 1 + nodes->count, -1) < 0)
			continue;
		for (unsigned int number = 1; number <= nodes->count; number++) {
			if (watches[WATCH_POWER + number].revents)
				serve_ssh(init, number);
		}
		if (watches[WATCH_POWER].revents)
			serve_power(init);
		serve_signals(init);
	}
}

static void end_processes(struct init *init, int number)
{
	uint64_t deadline_ns = clock_now_ns() + GRACE_NS;

	kill(-1, number);
	kill(-1, SIGCONT);
	while (serve_signals(init) && sys_wait_fd(init->signals, POLLIN, deadline_ns) > 0)
		;
}

void init_run(const struct cluster *cluster, int parent)
{
	static struct init init;

	init.cluster = cluster;
	init.parent = parent;
	prctl(PR_SET_NAME, "verbena-init");
	build(&init);
	init.command = fork();
	must(init.command < 0 ? errno : 0, "cannot start a process");
	if (!init.command)
		_exit(exec_command(&init));
	/* The command stays with the terminal. Init is to outlive a SIGKILL to that group. */
	setsid();
	serve(&init);

	close(init.power_listener);
	if (!init.command)
		end_processes(&init, SIGTERM);
	end_processes(&init, SIGKILL);
	cluster_fabric_restore(cluster);
	sys_write(parent, &init.status, sizeof(init.status));
	_exit(EXIT_SUCCESS);
}
