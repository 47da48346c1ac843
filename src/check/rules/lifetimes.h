/* Objects, events and receives that are used beyond their time. */
#pragma once

#include "base/log.h"
#include "device/queues/qp.h"

/* Where an object was made and destroyed: ids of stacks, or 0 if that is no longer known. */
struct lifetime {
	enum object_kind kind;
	uint16_t created;
	uint16_t destroyed;
};

/* These two are called without the engine's lock. @object is only compared. */
struct lifetime lifetimes_recall(const struct object *object);
void lifetimes_acknowledges(struct ibv_context *context, const struct object *object,
			    const uint32_t *acknowledged, uint32_t count);

void lifetimes_object_destroyed(struct object *object);
void lifetimes_receives_discarded(struct qp *qp);
/* Takes any breach that a QP's transport has found. */
void lifetimes_note(struct engine *engine, struct breach breach);
