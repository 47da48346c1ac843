#include "agent/offer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "agent/host.h"
#include "base/bitmap.h"
#include "base/shm.h"

struct offer {
	struct list node;
	struct link_offer terms;
	int link_fd;
	int view_fd;
};

static void free_offer(struct offer *offer)
{
	if (!offer)
		return;
	list_remove(&offer->node);
	sys_close(offer->link_fd);
	sys_close(offer->view_fd);
	free(offer);
}

static struct offer *make_offer(struct member *member, const struct member *peer, int link_fd)
{
	struct offer *offer = malloc(sizeof(*offer));

	if (!offer)
		return NULL;
	*offer = (struct offer){
		.terms = { .peer = peer->id, .host = peer->host->index },
		.link_fd = fcntl(link_fd, F_DUPFD_CLOEXEC, 0),
		.view_fd = fcntl(peer->view_fd, F_DUPFD_CLOEXEC, 0),
	};
	list_append(&member->offers, &offer->node);
	bitmap_assign(member->linked_slots, process_slot(peer->id), true);
	if (offer->link_fd < 0 || offer->view_fd < 0) {
		free_offer(offer);
		return NULL;
	}
	return offer;
}

static size_t link_file_size(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < LINK_FILE_SIZE)
		return LINK_MEMORY_SIZE + LINK_SPROUT_SIZE;
	return LINK_FILE_SIZE;
}

/* Returns the offer to @member. */
static struct offer *introduce(struct agent *agent, struct member *member, struct member *peer)
{
	int link_fd = shm_create("verbena-link", link_file_size());
	struct offer *offer = make_offer(member, peer, link_fd);

	if (offer && make_offer(peer, member, link_fd)) {
		member_send_mail(agent, peer);
	} else {
		free_offer(offer);
		offer = NULL;
	}
	sys_close(link_fd);
	return offer;
}

/* A @peer of 0 matches any. */
static struct offer *find_offer(const struct member *member, uint32_t peer)
{
	list_for_each(offer, &member->offers, struct offer, node) {
		if (!peer || offer->terms.peer == peer)
			return offer;
	}
	return NULL;
}

int serve_link(struct call *call)
{
	struct member *member = call->connection->member;
	struct offer *offer;
	uint32_t id;

	memcpy(&id, call->request.body, sizeof(id));
	offer = find_offer(member, id);
	if (!offer) {
		struct member *peer = member_by_id(call->agent, id);

		if (!peer || peer == member)
			return -ENOENT;
		if (find_offer(peer, member->id))
			return refuse(call, -EEXIST, "this process has already taken that link");
		offer = introduce(call->agent, member, peer);
		if (!offer)
			return refuse(call, -ENOMEM, "the agent is out of memory or descriptors");
	}
	message_set_body(&call->reply, &offer->terms, sizeof(offer->terms));
	message_add_fd(&call->reply, offer->link_fd);
	message_add_fd(&call->reply, offer->view_fd);
	return 0;
}

int serve_link_taken(struct call *call)
{
	uint32_t id;

	memcpy(&id, call->request.body, sizeof(id));
	free_offer(find_offer(call->connection->member, id));
	return 0;
}

void offers_withdraw(struct member *member)
{
	list_for_each_safe(offer, &member->offers, struct offer, node)
		free_offer(offer);
}
