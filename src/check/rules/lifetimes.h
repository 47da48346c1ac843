/* Objects, events and receives that are used beyond their time. */
#pragma once

#include "base/log.h"
#include "device/inspect/inspect.h"

/* Where an object was made and destroyed: ids of stacks, or 0 if that is no longer known. */
struct lifetime {
	enum object_kind kind;
	uint16_t created;
	uint16_t destroyed;
};

/* These two are called without the engine's lock. @object is only compared. */
struct lifetime lifetimes_recall(const struct object *object);
void lifetimes_acknowledges(const struct object *object, const uint32_t *acknowledged,
			    uint32_t count);

void lifetimes_object_destroyed(struct object *object);
void lifetimes_qp_resetting(const struct qp_info *qp);
/* Takes any breach that a QP's transport has found. */
void lifetimes_note(struct engine *engine, struct breach breach);
