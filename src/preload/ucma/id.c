/* The life of ids, and how a command answers. */
#include "preload/ucma/id.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/idtable.h"
#include "base/random.h"
#include "wire/packet.h"

static struct idtable handles = { .limit = CM_MAX_CONNECTIONS };

struct ucma_id *ucma_id_allocate(void)
{
	struct ucma_id *id = calloc(1, sizeof(*id));
	int handle = id ? idtable_add(&handles, id) : -ENOMEM;

	if (handle < 0) {
		free(id);
		return NULL;
	}
	id->handle = (uint32_t)handle;
	id->psn = hash_u64(clock_now_ns() + id->handle) & PSN_MASK;
	list_init(&id->memberships);
	list_init(&id->sibling);
	return id;
}

struct ucma_id *ucma_id_find(uint32_t handle)
{
	return idtable_get(&handles, handle);
}

static void free_one(struct ucma_id *id)
{
	if (id->core)
		cm_id_destroy(id->core);
	list_remove(&id->sibling);
	idtable_remove(&handles, id->handle);
	free(id);
}

void ucma_id_free(struct ucma_id *id)
{
	list_for_each_safe(membership, &id->memberships, struct ucma_id, sibling)
		free_one(membership);
	free_one(id);
}

void ucma_close_channel(struct cm_channel *channel)
{
	list_for_each(core, &channel->ids, struct cm_id, node) {
		struct ucma_id *id = core->owner;

		if (id) {
			idtable_remove(&handles, id->handle);
			free(id);
		}
	}
	cm_channel_close(channel);
}

void ucma_forget_ids(void)
{
	handles = (struct idtable){ .limit = handles.limit };
}

void ucma_respond(struct ucma_call *call, const void *response, size_t size)
{
	memcpy(call->out, response, min_u64(size, call->out_size));
}

int ucma_raise(struct ucma_id *id, enum ucma_event_type event, int status)
{
	return cm_id_raise(id->core, (struct cm_local_event){ event, status, 0 }) ? 0 : -ENOMEM;
}
