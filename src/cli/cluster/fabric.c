#include "cli/cluster/fabric.h"

#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/append.h"
#include "base/log.h"
#include "cli/cli.h"
#include "cli/cluster/node.h"
#include "cli/run/add_host.h"

#define OWN_FABRIC "cluster"

/* Returns -EBUSY, in silence, if another cluster is there. */
static int lock_fabric(struct cluster *cluster, struct client *client)
{
	int error = client_connect_or_start(client, &cluster->settings);
	int fd;

	if (error)
		return error;
	fd = cluster_directory_open(&cluster->settings, cluster->directory);
	if (fd == -ENOENT) {
		mkdir(cluster->directory, 0700);
		fd = cluster_directory_open(&cluster->settings, cluster->directory);
	}
	cluster->directory_fd = fd;
	error = fd < 0 ? fd : (int)sys_call(flock, fd, LOCK_EX | LOCK_NB);
	if (!error)
		return 0;
	sys_close(fd);
	client_close(client);
	if (error == -EWOULDBLOCK)
		return -EBUSY;
	log_error("cannot use %s: %s", cluster->directory, strerror(-error));
	return error;
}

/* An agent that is still there from an earlier cluster has that one's hosts and counters. */
static int lock_unused_fabric(struct cluster *cluster, struct client *client)
{
	char *name = cluster->settings.fabric;
	int error = -EBUSY;

	for (unsigned int attempt = 1; error == -EBUSY; attempt++) {
		snprintf(name, NAME_SIZE, OWN_FABRIC);
		if (attempt > 1)
			append_text(name, NAME_SIZE, "-%u", attempt);
		error = client_connect(client, &cluster->settings);
		client_close(client);
		error = error == -ENOENT ? lock_fabric(cluster, client) : error ? error : -EBUSY;
	}
	if (!error && setenv(ENV_FABRIC, name, 1))
		return -ENOMEM;
	return error;
}

/* So that a node can be named, by `verbena fault` or in a connection, before it runs anything. */
static int add_node(struct cluster *cluster, struct client *client, unsigned int number)
{
	if (setenv(ENV_HOST, node_host(number).bytes, 1) ||
	    settings_from_environment(&cluster->settings))
		return -EINVAL;
	return add_host(client, &cluster->settings);
}

int cluster_fabric_take(struct cluster *cluster, struct client *client)
{
	int error = setting_text(ENV_FABRIC) ? lock_fabric(cluster, client) :
					       lock_unused_fabric(cluster, client);

	if (error == -EBUSY)
		log_error("fabric '%s' already has a cluster; name another with --fabric",
			  cluster->settings.fabric);
	unsetenv(ENV_ROCE);
	for (unsigned int number = 1; !error && number <= cluster->node_count; number++)
		error = add_node(cluster, client, number);
	return error;
}

void cluster_fabric_restore(const struct cluster *cluster)
{
	char verb[] = "clear", hosts[MAX_NODES * sizeof("node250,")] = "";
	struct client client;

	unlinkat(cluster->directory_fd, POWER_SOCKET, 0);
	for (unsigned int number = 1; number <= cluster->node_count; number++)
		append_text(hosts, sizeof(hosts), "%s" NODE_NAME, *hosts ? "," : "", number);
	if (!client_connect(&client, &cluster->settings))
		fault_command.run(&cluster->settings, (char *[]){ verb, hosts, NULL });
}
