#include "cli/cluster/network.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "cli/cli.h"
#include "tools/common/die.h"

#define SWITCH "switch"
#define NODE_MAC "02:00:0a:00:00:%02x"

/* A user other than root would lose it in exec. */
static void pass_on_network_capability(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

	must((int)syscall(SYS_capget, &header, sets), "capget");
	sets[0].inheritable |= CAP_TO_MASK(CAP_NET_ADMIN);
	must((int)syscall(SYS_capset, &header, sets), "capset");
	must(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_NET_ADMIN, 0, 0), "prctl");
}

static _Noreturn void exec_ip(int script, int inherited_fds_end)
{
	char *path;

	pass_on_network_capability();
	must(dup2(script, STDIN_FILENO) < 0 ? errno : 0, "dup2");
	for (int fd = 0; fd < inherited_fds_end; fd++)
		fcntl(fd, F_SETFD, 0);
	if (asprintf(&path, "/usr/sbin:/sbin:/usr/bin:/bin:%s", getenv("PATH")) >= 0 &&
	    !clearenv() && !setenv("PATH", path, 1))
		execlp("ip", "ip", "-batch", "-", NULL);
	_exit(EXIT_NOT_FOUND);
}

static FILE *script_open(void)
{
	return must_get(fdopen(memfd_create("ip", MFD_CLOEXEC), "w"), "memfd_create");
}

/* The script may name descriptors below @inherited_fds_end. */
static void script_run(FILE *script, int inherited_fds_end)
{
	int status = 0;

	if (ftell(script)) {
		pid_t child;

		rewind(script);
		child = fork();
		if (!child)
			exec_ip(fileno(script), inherited_fds_end);
		must(child < 0 || waitpid(child, &status, 0) < 0 ? errno : 0, "cannot run ip");
	}
	if (status == W_EXITCODE(EXIT_NOT_FOUND, 0))
		die("a cluster needs the program ip; install iproute2");
	if (status)
		die("cannot build the cluster's network, which needs the kernel's veth and bridge");
	fclose(script);
}

void network_add_switch(void)
{
	FILE *script = script_open();

	fputs("link add " SWITCH " type bridge mcast_snooping 0\n"
	      "link set " SWITCH " arp off up\n",
	      script);
	script_run(script, 0);
}

void network_add_cables(const struct node_set *set, const int *networks)
{
	FILE *script = script_open();
	uint32_t highest_fd = 0;

	node_set_for_each(number, set)
	{
		fprintf(script,
			"link add " NODE_NAME " up master " SWITCH " type veth "
			"peer name eth0 address " NODE_MAC " netns /proc/self/fd/%d\n",
			number, number, networks[number]);
		highest_fd = max_u32(highest_fd, (uint32_t)networks[number]);
	}
	script_run(script, (int)highest_fd + 1);
}

static void for_each_port(const struct node_set *set, const char *verb, const char *arguments)
{
	FILE *script = script_open();

	node_set_for_each(number, set)
		fprintf(script, "link %s " NODE_NAME " %s\n", verb, number, arguments);
	script_run(script, 0);
}

void network_unplug(const struct node_set *set)
{
	for_each_port(set, "set", "nomaster");
}

void network_remove_cables(const struct node_set *set)
{
	for_each_port(set, "delete", "");
}

/*
 * All namespaces share one table of 1,024 learnt neighbours, which 33 nodes would fill. Permanent
 * ones do not count.
 */
void network_configure(unsigned int number, unsigned int count)
{
	FILE *script = script_open();
	/* A link-local address would be unusable for its first second, and be offered anyway. */
	int ipv6 = sys_open("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", O_WRONLY);

	sys_write(ipv6, "1", 1);
	sys_close(ipv6);
	fprintf(script,
		"link set lo up\n"
		"link set eth0 up\n"
		"address add " NODE_ADDRESS "/24 broadcast + dev eth0\n",
		number);
	for (unsigned int peer = 1; peer <= count; peer++) {
		if (peer != number)
			fprintf(script,
				"neighbour add " NODE_ADDRESS " lladdr " NODE_MAC " dev eth0\n",
				peer, peer);
	}
	script_run(script, 0);
}
