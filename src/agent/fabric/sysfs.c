#include "agent/fabric/sysfs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/fabric/sysfs_tree.h"
#include "base/log.h"

/* A tree that has the port in it. */
struct known_tree {
	struct list node;
	struct sysfs_reply name;
	struct profile profile;
};

static struct tree open_tree(const struct agent *agent, const struct host *host,
			     const struct known_tree *known)
{
	int fd = openat(agent->run_dir.fd, known->name.tree, O_PATH | O_DIRECTORY | O_CLOEXEC);

	return (struct tree){ fd, fd < 0 ? -errno : 0, host, &known->profile };
}

static int write_port(const struct agent *agent, const struct host *host,
		      const struct known_tree *known, uint32_t umad_index)
{
	struct tree tree = { .fd = agent->run_dir.fd };

	tree_make_directories(&tree, short_text("%s/", known->name.tree).bytes);
	if (tree.error)
		return tree.error;
	tree = open_tree(agent, host, known);
	if (rail_port_num(host->spec.rail) == 1)
		tree_put_device(&tree);
	tree_put_port(&tree, &agent->directory->hosts[host->index]);
	if (!host->spec.is_ethernet)
		tree_put_management(&tree, umad_index);
	sys_close(tree.fd);
	return tree.error;
}

static struct sysfs_reply name_tree(const struct host *host, uint64_t digest)
{
	struct sysfs_reply reply = { "" };

	if (digest)
		snprintf(reply.tree, sizeof(reply.tree), SYSFS_DIRECTORY "/%s@%016" PRIx64,
			 host->spec.name, digest);
	else
		snprintf(reply.tree, sizeof(reply.tree), SYSFS_DIRECTORY "/%s", host->spec.name);
	return reply;
}

static struct known_tree *find_tree(const struct host *host, const struct sysfs_reply *name)
{
	list_for_each(known, &host->trees, struct known_tree, node) {
		if (!strcmp(known->name.tree, name->tree))
			return known;
	}
	return NULL;
}

int sysfs_obtain_tree(struct agent *agent, struct host *host, const struct sysfs_request *request,
		      struct sysfs_reply *name)
{
	struct known_tree *known;
	int error;

	*name = name_tree(host, request->digest);
	if (find_tree(host, name))
		return 0;
	known = malloc(sizeof(*known));
	if (!known)
		return -ENOMEM;
	*known = (struct known_tree){ .name = *name, .profile = request->profile };
	error = write_port(agent, host, known, request->umad_index % MAX_RAILS);
	if (error) {
		free(known);
		return error;
	}
	list_append(&host->trees, &known->node);
	agent->hooks->adapter_described(agent, host, &known->profile);
	return 0;
}

/* Writes the port's GIDs if there is no @old. */
static void update_trees(const struct agent *agent, const struct host *host,
			 const struct port_attr *old)
{
	list_for_each(known, &host->trees, struct known_tree, node) {
		struct tree tree = open_tree(agent, host, known);

		if (old)
			tree_put_port_attr(&tree, old);
		else
			tree_put_gids(&tree, &agent->directory->hosts[host->index]);
		sys_close(tree.fd);
		if (tree.error)
			log_error("cannot update %s/%s: %s", agent->run_dir.path, known->name.tree,
				  strerror(-tree.error));
	}
}

void sysfs_show_port(const struct agent *agent, const struct host *host,
		     const struct port_attr *old)
{
	update_trees(agent, host, old);
}

void sysfs_show_gids(const struct agent *agent, const struct host *host)
{
	update_trees(agent, host, NULL);
}

static void remove_tree(const struct agent *agent, const struct host *host, struct sysfs_reply name)
{
	/* A subnet manager's logs and cache stay. */
	run_dir_remove(&agent->run_dir, short_text("%s/sys", name.tree).bytes);
	run_dir_remove(&agent->run_dir, short_text("%s/dev", name.tree).bytes);
	for (uint32_t rail = 0; rail < MAX_RAILS; rail++) {
		const struct host *port = host_rail(agent, host, rail);
		struct known_tree *known = port ? find_tree(port, &name) : NULL;

		if (known)
			list_remove(&known->node);
		free(known);
	}
}

void sysfs_remove_trees(const struct agent *agent, struct host *host)
{
	list_for_each_safe(known, &host->trees, struct known_tree, node)
		remove_tree(agent, host, known->name);
}

void sysfs_forget(struct host *host)
{
	list_for_each_safe(known, &host->trees, struct known_tree, node)
		free(known);
}
