/* The objects that exist, by the addresses that the program has for them. */
#pragma once

#include "device/objects/context.h"

/* Stands for a context, where an object's kind is wanted. */
#define HANDLE_CONTEXT OBJECT_KIND_COUNT

/* These may be called under any lock. Removing does nothing to what is not there. */
void handles_add(struct object *object);
void handles_remove(struct object *object);
void handles_add_context(struct context *context);
void handles_remove_context(struct context *context);

/* Makes @context the owner of @object, in the public structure too. */
void handles_move(struct object *object, struct context *context);

bool handles_have(unsigned int kind, const void *ibv);
/* True only in a signal handler, which must then call none of the above. */
bool handles_are_changing(void);
