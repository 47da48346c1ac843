#include "cli/cluster/node.h"

#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/bitmap.h"
#include "base/clock.h"
#include "base/number.h"
#include "cli/cluster/mounts.h"
#include "cli/cluster/network.h"
#include "tools/common/die.h"

/* For a process that SIGKILL cannot end at once, such as one that waits for a disk. */
#define KILL_PATIENCE_NS (5 * NS_PER_S)

static const char *const namespace_files[NAMESPACE_COUNT] = {
	[NAMESPACE_UTS] = "/proc/self/ns/uts",
	[NAMESPACE_IPC] = "/proc/self/ns/ipc",
	[NAMESPACE_NET] = "/proc/self/ns/net",
	[NAMESPACE_MOUNT] = "/proc/self/ns/mnt",
};

static int hold(const char *path, int flags)
{
	int fd = open(path, flags | O_CLOEXEC);

	must(fd < 0 ? errno : 0, path);
	return fd;
}

static void namespaces_hold(struct namespaces *namespaces)
{
	for (int i = 0; i < NAMESPACE_COUNT; i++)
		namespaces->fds[i] = hold(namespace_files[i], O_RDONLY);
	namespaces->working_directory = hold("/proc/self/cwd", O_PATH);
}

static void namespaces_enter(const struct namespaces *namespaces)
{
	for (int i = 0; i < NAMESPACE_COUNT; i++)
		must(setns(namespaces->fds[i], 0), "setns");
	/* A directory that its user may not search is of no more use than the root. */
	sys_call(fchdir, namespaces->working_directory);
}

static void namespaces_release(const struct namespaces *namespaces)
{
	for (int i = 0; i < NAMESPACE_COUNT; i++)
		close(namespaces->fds[i]);
	close(namespaces->working_directory);
}

struct node_host node_host(unsigned int number)
{
	struct node_host host;

	snprintf(host.bytes, sizeof(host.bytes), NODE_NAME "=" NODE_ADDRESS, number, number);
	return host;
}

void node_enter(const struct nodes *nodes, unsigned int number)
{
	namespaces_enter(&nodes->at[number].namespaces);
}

void nodes_init(struct nodes *nodes, unsigned int count)
{
	nodes->count = count;
	mounts_prepare_hub(count);
	namespaces_hold(&nodes->hub);
	network_add_switch();
}

static int listen_for_ssh(void)
{
	const struct sockaddr_un address = { AF_UNIX, SSH_SOCKET };
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	must(fd < 0 ? errno : 0, "socket");
	must(bind(fd, (const struct sockaddr *)&address, sizeof(address)), "bind");
	must(listen(fd, SOMAXCONN), "listen");
	return fd;
}

/* Leaves the caller on the node. */
static void create_node(struct node *node, unsigned int number)
{
	char name[NAME_SIZE];
	int length = snprintf(name, sizeof(name), NODE_NAME, number);

	must(unshare(CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS),
	     "cannot create a node's namespaces");
	must(sethostname(name, (size_t)length), "sethostname");
	mounts_prepare_node(name);
	namespaces_hold(&node->namespaces);
	node->ssh_listener = listen_for_ssh();
	node->is_on = true;
}

/* Those of @set that exist and have, or have no, power. */
static struct node_set select_nodes(const struct nodes *nodes, const struct node_set *set, bool on)
{
	struct node_set selected = { 0 };

	for (unsigned int number = 1; number <= nodes->count; number++)
		bitmap_assign(selected.bits, number,
			      bitmap_test(set->bits, number) && nodes->at[number].is_on == on);
	return selected;
}

void nodes_power_on(struct nodes *nodes, const struct node_set *set)
{
	const struct node_set starting = select_nodes(nodes, set, false);
	int networks[MAX_NODES + 1];

	node_set_for_each(number, &starting)
	{
		create_node(&nodes->at[number], number);
		networks[number] = nodes->at[number].namespaces.fds[NAMESPACE_NET];
		namespaces_enter(&nodes->hub);
	}
	network_add_cables(&starting, networks);
	node_set_for_each(number, &starting)
	{
		node_enter(nodes, number);
		network_configure(number, nodes->count);
	}
	namespaces_enter(&nodes->hub);
}

void nodes_unplug(struct nodes *nodes, const struct node_set *set)
{
	const struct node_set running = select_nodes(nodes, set, true);

	network_unplug(&running);
}

/* Returns how many it has found. A zombie has no namespace, and so does not count. */
static unsigned int kill_processes_in(ino_t uts)
{
	DIR *processes = must_get(opendir("/proc"), "/proc");
	unsigned int count = 0;

	for (const struct dirent *entry; (entry = readdir(processes));) {
		char path[sizeof(entry->d_name) + sizeof("/ns/uts")];
		struct stat status;
		uint64_t pid;

		snprintf(path, sizeof(path), "%s/ns/uts", entry->d_name);
		if (parse_number(entry->d_name, 2, INT_MAX, &pid) &&
		    !fstatat(dirfd(processes), path, &status, 0) && status.st_ino == uts)
			count += !kill((pid_t)pid, SIGKILL);
	}
	closedir(processes);
	return count;
}

static void destroy_node(struct node *node)
{
	uint64_t deadline_ns = clock_now_ns() + KILL_PATIENCE_NS;
	struct stat uts;

	must(fstat(node->namespaces.fds[NAMESPACE_UTS], &uts), "fstat");
	while (kill_processes_in(uts.st_ino) && clock_now_ns() < deadline_ns)
		sys_sleep(NS_PER_MS);
	close(node->ssh_listener);
	namespaces_release(&node->namespaces);
	node->is_on = false;
}

void nodes_power_off(struct nodes *nodes, const struct node_set *set)
{
	const struct node_set running = select_nodes(nodes, set, true);

	network_remove_cables(&running);
	node_set_for_each(number, &running) destroy_node(&nodes->at[number]);
}
