#include "device/objects/pd.h"

#include <stdlib.h>

#include "base/log.h"
#include "device/objects/profile_limits.h"

/* The rest of a deep queue takes memory only if it is used. */
#define MAX_TOUCHED (64 * 1024)

static int create(struct ibv_context *context, const struct ibv_parent_domain_init_attr *parent,
		  struct ibv_pd **created)
{
	struct pd *pd = malloc(sizeof(*pd));
	int error;

	if (!pd)
		return -ENOMEM;
	*pd = (struct pd){ .ibv.context = context, .parent = *parent };
	error = pd_add(pd);
	if (error)
		free(pd);
	else
		*created = &pd->ibv;
	return error;
}

int pd_create(struct ibv_context *context, struct ibv_pd **pd)
{
	context_claim(context);
	return create(context, &(struct ibv_parent_domain_init_attr){ 0 }, pd);
}

int pd_create_parent(struct ibv_context *context, const struct ibv_parent_domain_init_attr *attr,
		     struct ibv_pd **pd)
{
	struct ibv_parent_domain_init_attr parent = { .pd = attr->pd, .td = attr->td };

	context_claim(context);
	if (feature_check(context, "parent domains", KEY_parent_domains))
		return -EOPNOTSUPP;
	if (!attr->pd || attr->pd->context != context || (attr->td && attr->td->context != context))
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "a parent domain needs domains of the same context");
	if (attr->comp_mask &
	    ~(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT))
		return log_refusal(-EOPNOTSUPP, RULE_UNSUPPORTED,
				   "a parent domain's comp_mask 0x%x has unknown bits",
				   attr->comp_mask);
	if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) {
		if (!attr->alloc || !attr->free)
			return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
					   "a parent domain's allocator lacks a function");
		parent.alloc = attr->alloc;
		parent.free = attr->free;
	}
	if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
		parent.pd_context = attr->pd_context;
	return create(context, &parent, pd);
}

static int destroy_td_object(struct object *object)
{
	return td_destroy(&container_of(object, struct td, object)->ibv);
}

/* A thread domain is the program's promise that lets a driver skip locks. Ours are still needed. */
int td_create(struct ibv_context *context, const struct ibv_td_init_attr *attr,
	      struct ibv_td **created)
{
	struct td *td;
	int error;

	if (feature_check(context, "thread domains", KEY_parent_domains))
		return -EOPNOTSUPP;
	if (attr->comp_mask)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "a thread domain's comp_mask must be 0");
	context_claim(context);
	td = malloc(sizeof(*td));
	error = td ? object_enter_new(context, &td->object, &td->ibv, OBJECT_TD,
				      destroy_td_object) :
		     -ENOMEM;
	if (error) {
		free(td);
		return error;
	}
	td->ibv.context = context;
	engine_leave(engine_of(context));
	*created = &td->ibv;
	return 0;
}

int td_destroy(struct ibv_td *td)
{
	int error = object_enter_last(td->context, &to_td(td)->object);

	if (error)
		return error;
	engine_leave(engine_of(td->context));
	free(to_td(td));
	return 0;
}

/* A page fault takes as long as ten messages, and hardware's queues have none. */
static void touch(volatile char *memory, size_t size)
{
	for (size_t offset = 0; offset < size; offset += (size_t)getpagesize())
		memory[offset] = 0;
}

int buffer_alloc(struct buffer *buffer, struct ibv_pd *pd, size_t size, enum buffer_use use)
{
	const struct ibv_parent_domain_init_attr *parent = pd ? &to_pd(pd)->parent : NULL;

	size = align_up(size, CACHE_LINE);
	*buffer = (struct buffer){ .allocator = pd, .use = use };
	if (parent && parent->alloc)
		buffer->memory = parent->alloc(pd, parent->pd_context, size, CACHE_LINE, use);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	if (!parent || !parent->alloc || buffer->memory == IBV_ALLOCATOR_USE_DEFAULT) {
		buffer->allocator = NULL;
		buffer->memory = malloc(size);
		touch(buffer->memory, buffer->memory ? min_u64(size, MAX_TOUCHED) : 0);
	}
	return buffer->memory ? 0 : log_fail(-ENOMEM, "no memory for a queue of %zu bytes", size);
}

void buffer_free(const struct buffer *buffer)
{
	const struct ibv_parent_domain_init_attr *parent =
		buffer->allocator ? &to_pd(buffer->allocator)->parent : NULL;

	if (!parent)
		free(buffer->memory);
	else if (buffer->memory)
		parent->free(buffer->allocator, parent->pd_context, buffer->memory, buffer->use);
}
