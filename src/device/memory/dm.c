#include "device/memory/dm.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/shm.h"
#include "device/objects/profile_limits.h"

#define MAX_LOG_ALIGNMENT 12

/* As on the adapters that have such memory. */
#define COPY_ALIGNMENT 4

/* Kept apart from the engine, which a forked child cannot enter. */
static _Atomic size_t bytes_in_use[MAX_DEVICES];

static struct dm *to_dm(struct ibv_dm *ibv)
{
	return container_of(ibv, struct dm, ibv);
}

static int check_range(const struct dm *dm, uint64_t offset, size_t length)
{
	if (!range_within(offset, length, 0, dm->length))
		return log_refusal(-EFAULT, RULE_BAD_ARGUMENT,
				   "%zu bytes at offset %" PRIu64
				   " are outside %zu bytes of device memory",
				   length, offset, dm->length);
	if (offset % COPY_ALIGNMENT || length % COPY_ALIGNMENT)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "device memory is copied in multiples of %d bytes, "
				   "not %zu bytes at offset %" PRIu64,
				   COPY_ALIGNMENT, length, offset);
	return 0;
}

/* The program calls these two directly, so they return a positive errno. */

static int copy_to(struct ibv_dm *ibv, uint64_t offset, const void *from, size_t length)
{
	int error = check_range(to_dm(ibv), offset, length);

	if (!error)
		memcpy(to_dm(ibv)->memory + offset, from, length);
	else
		OBSERVE(call_return, "ibv_memcpy_to_dm", error);
	return -error;
}

static int copy_from(void *to, struct ibv_dm *ibv, uint64_t offset, size_t length)
{
	int error = check_range(to_dm(ibv), offset, length);

	if (!error)
		memcpy(to, to_dm(ibv)->memory + offset, length);
	else
		OBSERVE(call_return, "ibv_memcpy_from_dm", error);
	return -error;
}

static int destroy_object(struct object *object)
{
	return dm_destroy(&container_of(object, struct dm, object)->ibv);
}

static int reserve(const struct device *device, size_t length)
{
	const struct profile *profile = device->profile;
	size_t used = atomic_load(&bytes_in_use[device->index]);

	do {
		if (length > profile->max_dm_size - used)
			return log_refusal(-ENOMEM, RULE_DEVICE_LIMIT,
					   "only %zu bytes of device memory are free%s",
					   (size_t)profile->max_dm_size - used,
					   profile_blame(profile, KEY_max_dm_size).bytes);
	} while (!atomic_compare_exchange_weak(&bytes_in_use[device->index], &used, used + length));
	return 0;
}

/* Allocating and copying need nothing of the adapter's, so they work on an inherited context. */
static int add(struct dm *dm)
{
	struct engine *engine = engine_of(dm->ibv.context);
	int error = reserve(device_of(dm->ibv.context), dm->length);

	if (error || engine->is_inherited)
		return error;
	error = object_enter_new(dm->ibv.context, &dm->object, &dm->ibv, OBJECT_DM, destroy_object);
	if (error) {
		bytes_in_use[to_context(dm->ibv.context)->device] -= dm->length;
		return error;
	}
	dm->is_listed = true;
	engine_leave(engine);
	return 0;
}

static void free_dm(struct dm *dm)
{
	pages_free(dm->memory, dm->length);
	free(dm);
}

int dm_create(struct ibv_context *context, const struct ibv_alloc_dm_attr *attr,
	      struct ibv_dm **created)
{
	struct dm *dm;
	int error;

	if (feature_check(context, "memory of its own", KEY_max_dm_size))
		return -EOPNOTSUPP;
	if (attr->comp_mask || !attr->length || attr->length > MAX_DM_BYTES ||
	    attr->log_align_req > MAX_LOG_ALIGNMENT)
		return log_refusal(-EINVAL, RULE_DEVICE_LIMIT,
				   "device memory comes in 1 to %u bytes, aligned to at most 2^%d",
				   MAX_DM_BYTES, MAX_LOG_ALIGNMENT);
	dm = malloc(sizeof(*dm));
	if (!dm)
		return -ENOMEM;
	*dm = (struct dm){
		.ibv = { .context = context, .memcpy_to_dm = copy_to, .memcpy_from_dm = copy_from },
		.memory = pages_alloc_shared(attr->length),
		.length = attr->length,
	};
	error = dm->memory ? add(dm) : -ENOMEM;
	if (error)
		free_dm(dm);
	else
		*created = &dm->ibv;
	return error;
}

int dm_destroy(struct ibv_dm *ibv)
{
	struct dm *dm = to_dm(ibv);

	if (dm->is_listed) {
		int error = object_enter_last(ibv->context, &dm->object);

		if (error)
			return error;
		engine_leave(engine_of(ibv->context));
	}
	bytes_in_use[to_context(dm->ibv.context)->device] -= dm->length;
	free_dm(dm);
	return 0;
}

int dm_register(struct ibv_pd *pd, struct ibv_dm *ibv, uint64_t offset, size_t length,
		unsigned int access, struct ibv_mr **mr)
{
	struct dm *dm = to_dm(ibv);

	if (pd->context != ibv->context || !range_within(offset, length, 0, dm->length))
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "a region must lie within device memory of its own context");
	return mr_register_within(pd, &dm->object, dm->memory + offset, length, access, mr);
}
