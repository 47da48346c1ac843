/* An open device, and the objects that belong to it. */
#pragma once

#include "base/hashmap.h"
#include "device/objects/event_queue.h"
#include "device/objects/subscription.h"
#include "device/observer.h"
#include "device/progress/progress.h"

struct context {
	struct verbs_context verbs;
	struct engine *engine;
	uint8_t device; /* Its index. */
	struct event_queue *async_events;
	struct subscription subscription;
	struct guarded_fd command_fd; /* Carries nothing, but programs duplicate it. */
	struct list objects[OBJECT_KIND_COUNT];
	struct hashmap_node by_address;
	uint32_t last_handle;
	bool is_parents; /* It only holds the parent's objects, after context_claim(). */
	_Atomic bool is_changing_hands;
	bool is_closing; /* Nobody is left to acknowledge events. */
	struct list watched; /* The observer's. */
};

static inline struct context *to_context(struct ibv_context *ibv)
{
	return container_of(ibv, struct context, verbs.context);
}

static inline struct engine *engine_of(struct ibv_context *ibv)
{
	return to_context(ibv)->engine;
}

static inline struct device *device_of(struct ibv_context *ibv)
{
	return &engine_of(ibv)->devices[to_context(ibv)->device];
}

/* Returns -EINVAL, and logs whose it is, unless the @owner of an object is @context. */
int context_check_owner(const struct ibv_context *context, const struct ibv_context *owner,
			const char *object);

/* Leaves the tables of ops for the caller to fill in. */
int context_open(struct ibv_device *device, uint8_t index, struct context **context);
/* Destroys whatever the program has left, as the kernel does. */
void context_close(struct context *context);

/*
 * Called first by each verb that needs only a context or a PD. In a forked child, this makes an
 * inherited context and its plain PDs the child's own, with none of the parent's other objects.
 * Programs have no choice here: librdmacm opens the device once, and for good. If this fails,
 * it says why, and the engine refuses the verb.
 */
void context_claim(struct ibv_context *context);

/* Enters the engine for a verb that changes or queries an object, unless the device is fatal. */
int context_enter(struct ibv_context *context);

/*
 * Enters the engine and makes @object the context's. On success the caller finishes setting it up
 * and calls engine_leave(). Fails with -ENOMEM at the device's limit for its kind.
 */
int object_enter_new(struct ibv_context *context, struct object *object, void *public,
		     enum object_kind kind, int (*destroy)(struct object *object));

/* The reverse. Fails with -EBUSY while other objects depend on it. */
int object_enter_last(struct ibv_context *context, struct object *object);

/* Undoes object_enter_new() after a later step has failed, and leaves the engine. */
void object_abandon(struct ibv_context *context, struct object *object);

enum profile_key_index object_kind_limit(enum object_kind kind);

void context_await_acknowledgements(struct ibv_context *context, const struct object *object,
				    struct acknowledgements acknowledgements, uint32_t delivered);
