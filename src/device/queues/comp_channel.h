/* Completion channels. */
#pragma once

#include "device/objects/context.h"

struct channel {
	struct ibv_comp_channel ibv;
	struct object object;
	struct event_queue *events;
};

static inline struct channel *to_channel(struct ibv_comp_channel *ibv)
{
	return container_of(ibv, struct channel, ibv);
}

int channel_create(struct ibv_context *context, struct ibv_comp_channel **channel);
int channel_destroy(struct ibv_comp_channel *channel);

/* Blocks as event_take() does. */
int channel_take_event(struct ibv_comp_channel *channel, struct ibv_cq **cq);
