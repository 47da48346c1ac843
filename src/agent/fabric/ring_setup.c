#include "agent/fabric/ring_setup.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "agent/fabric/host.h"
#include "base/bitmap.h"
#include "base/shm.h"

struct pending_ring {
	struct list node;
	struct ring_setup terms;
	int link_fd;
	int view_fd;
};

static void free_setup(struct pending_ring *setup)
{
	if (!setup)
		return;
	list_remove(&setup->node);
	sys_close(setup->link_fd);
	sys_close(setup->view_fd);
	free(setup);
}

static struct pending_ring *make_setup(struct process *process, const struct process *peer,
				       int link_fd)
{
	struct pending_ring *setup = malloc(sizeof(*setup));

	if (!setup)
		return NULL;
	*setup = (struct pending_ring){
		.terms = { .peer = peer->id, .host = peer->host->index },
		.link_fd = fcntl(link_fd, F_DUPFD_CLOEXEC, 0),
		.view_fd = fcntl(peer->view_fd, F_DUPFD_CLOEXEC, 0),
	};
	list_append(&process->ring_setups, &setup->node);
	bitmap_assign(process->linked_slots, process_slot(peer->id), true);
	if (setup->link_fd < 0 || setup->view_fd < 0) {
		free_setup(setup);
		return NULL;
	}
	return setup;
}

static size_t link_file_size(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < LINK_FILE_SIZE)
		return LINK_MEMORY_SIZE + LINK_SPROUT_SIZE;
	return LINK_FILE_SIZE;
}

/* Returns the setup of @process. */
static struct pending_ring *introduce(struct agent *agent, struct process *process,
				      struct process *peer)
{
	int link_fd = shm_create("verbena-link", link_file_size());
	struct pending_ring *setup = make_setup(process, peer, link_fd);

	if (setup && make_setup(peer, process, link_fd)) {
		process_notify(agent, peer);
	} else {
		free_setup(setup);
		setup = NULL;
	}
	sys_close(link_fd);
	return setup;
}

/* A @peer of 0 matches any. */
static struct pending_ring *find_setup(const struct process *process, uint32_t peer)
{
	list_for_each(setup, &process->ring_setups, struct pending_ring, node) {
		if (!peer || setup->terms.peer == peer)
			return setup;
	}
	return NULL;
}

int serve_link(struct call *call)
{
	struct process *process = call->client->process;
	struct pending_ring *setup;
	uint32_t id;

	memcpy(&id, call->request.body, sizeof(id));
	setup = find_setup(process, id);
	if (!setup) {
		struct process *peer = process_by_id(call->agent, id);

		/* A process may see that its peer has died, and close their rings, before we do. */
		if (!peer || peer == process || view_says_dead(peer->view))
			return -ENOENT;
		if (find_setup(peer, process->id))
			return refuse(call, -EEXIST, "this process has already taken that link");
		setup = introduce(call->agent, process, peer);
		if (!setup)
			return refuse(call, -ENOMEM, "the agent is out of memory or descriptors");
	}
	message_set_body(&call->reply, &setup->terms, sizeof(setup->terms));
	message_add_fd(&call->reply, setup->link_fd);
	message_add_fd(&call->reply, setup->view_fd);
	return 0;
}

int serve_link_taken(struct call *call)
{
	uint32_t id;

	memcpy(&id, call->request.body, sizeof(id));
	free_setup(find_setup(call->client->process, id));
	return 0;
}

void ring_setups_release(struct process *process)
{
	list_for_each_safe(setup, &process->ring_setups, struct pending_ring, node)
		free_setup(setup);
}
