#include "preload/sysfs/tree.h"

#include <limits.h>
#include <poll.h>
#include <string.h>

#include "base/append.h"
#include "base/log.h"
#include "base/shm.h"
#include "control/client/client.h"
#include "control/settings/devices.h"
#include "preload/libc/libc.h"
#include "preload/sysfs/mounts.h"

/* A connection that only keeps the agent, and so the tree, in place. Forked children share it. */
struct visit {
	struct client client;
	struct settings settings;
	struct devices *devices;
	struct sysfs_request request;
	char tree[PATH_MAX + sizeof(struct sysfs_reply)];
	char root[PATH_MAX]; /* The same, but canonical. */
};

/* Never changed or freed once it is here, since another thread may be reading it. */
static struct visit *_Atomic current_visit;

/* Not inlined, so that its frame is not on the stack while the agent is started. */
__attribute__((noinline)) static int request_tree(struct visit *visit)
{
	const struct devices *devices = visit->devices;
	const struct settings *settings = &visit->settings;
	struct sysfs_request *request = &visit->request;
	char *tree = visit->tree;
	struct message message;

	request->digest = devices->digest;
	for_each_rail(rail, devices->rail_set) {
		int error;

		request->host = devices->rails[rail].spec;
		request->profile = devices->rails[rail].profile;
		message_init(&message, REQUEST_SYSFS, request, sizeof(*request));
		error = client_call(&visit->client, &message, sizeof(struct sysfs_reply), 0);
		if (error) {
			log_error("cannot join fabric '%s': %s", settings->fabric, message.body);
			return error;
		}
		request->umad_index++;
	}
	settings_fabric_directory(settings, tree);
	append_text(tree, sizeof(visit->tree), "/%.*s", (int)sizeof(struct sysfs_reply) - 1,
		    message.body);
	if (!real_libc()->realpath(tree, visit->root))
		return log_fail(-ENOENT, "cannot find %s: %s", tree, strerror(errno));
	return 0;
}

/* If the agent dies meanwhile, the next one answers. */
static int reach_tree(struct visit *visit)
{
	const struct settings *settings = &visit->settings;
	int error = -ENOTCONN;

	for (int attempt = 0; error == -ENOTCONN && attempt < AGENT_ATTEMPTS; attempt++)
		error = client_connect_or_start(&visit->client, settings) ?: request_tree(visit);
	if (error == -ENOTCONN)
		log_error("cannot join fabric '%s': its agent keeps dying", settings->fabric);
	return error;
}

static void end_visit(struct visit *visit)
{
	client_close(&visit->client);
	devices_free(visit->devices);
	pages_free(visit, sizeof(*visit));
}

static struct visit *start_visit(void)
{
	struct visit *visit = pages_alloc(sizeof(*visit));

	if (!visit)
		return NULL;
	visit->client.socket.fd = -1;
	/* Starting the agent in one of our mounts would bring us back here. */
	if (settings_from_environment(&visit->settings) || mount_of(visit->settings.root) ||
	    devices_load(&visit->devices, &visit->settings) || reach_tree(visit)) {
		end_visit(visit);
		return NULL;
	}
	return visit;
}

/* The agent sends nothing unasked, so a readable socket means that it has gone. */
static bool visit_lasts(const struct visit *visit)
{
	int socket = guarded_fd_get(&visit->client.socket);

	return socket >= 0 && sys_wait_fd(socket, POLLIN, 0) == 0;
}

static const struct visit *obtain_visit(void)
{
	struct visit *known = atomic_load(&current_visit);
	struct visit *fresh;

	if (known && visit_lasts(known))
		return known;
	fresh = start_visit();
	if (!fresh)
		return NULL;
	if (!atomic_compare_exchange_strong(&current_visit, &known, fresh)) {
		end_visit(fresh);
		return known;
	}
	if (known)
		sys_close(guarded_fd_get(&known->client.socket));
	return fresh;
}

const char *tree_obtain(void)
{
	const struct visit *visit = obtain_visit();

	return visit ? visit->root : NULL;
}

const char *tree_known(void)
{
	const struct visit *visit = atomic_load(&current_visit);

	return visit ? visit->root : NULL;
}
