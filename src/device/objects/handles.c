#include "device/objects/handles.h"

/* By kind and public address. No other lock is taken under this one. */
static struct hashmap existing;
static struct lock lock;

static void take_lock(void)
{
	lock_acquire(&lock);
}

static void release_lock(void)
{
	lock_release(&lock);
}

static void reset_lock(void)
{
	lock = (struct lock){ 0 };
}

/* Registered before the engine's, so that a fork takes this lock last. */
__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(take_lock, release_lock, reset_lock);
}

static void add(struct hashmap_node *node, unsigned int kind, const void *ibv)
{
	take_lock();
	hashmap_add(&existing, node, (struct hashmap_key){ kind, (uintptr_t)ibv });
	release_lock();
}

static void drop(struct hashmap_node *node)
{
	take_lock();
	hashmap_remove(&existing, node);
	if (!existing.count)
		hashmap_clear(&existing);
	release_lock();
}

bool handles_have(unsigned int kind, const void *ibv)
{
	bool is_found;

	take_lock();
	is_found = hashmap_first(&existing, (struct hashmap_key){ kind, (uintptr_t)ibv });
	release_lock();
	return is_found;
}

void handles_add(struct object *object)
{
	add(&object->by_address, object->kind, object->ibv);
}

void handles_remove(struct object *object)
{
	drop(&object->by_address);
}

void handles_add_context(struct context *context)
{
	add(&context->by_address, HANDLE_CONTEXT, &context->verbs.context);
}

void handles_remove_context(struct context *context)
{
	drop(&context->by_address);
}

void handles_move(struct object *object, struct context *context)
{
	object->context = context;
	*(struct ibv_context **)object->ibv = &context->verbs.context;
}

bool handles_are_changing(void)
{
	return lock_is_mine(&lock);
}
