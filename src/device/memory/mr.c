#include "device/memory/mr.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/memory_tool.h"
#include "device/memory/memlock.h"
#include "device/memory/pin.h"
#include "device/memory/uaccess.h"
#include "device/objects/profile_limits.h"
#include "link/direct/export.h"

#define KNOWN_ACCESS                                                                           \
	(IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | \
	 IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE)

static int check_access(unsigned int access)
{
	if (access & ~(unsigned int)KNOWN_ACCESS)
		return log_refusal(-EINVAL, RULE_UNSUPPORTED, "access flags 0x%x have unknown bits",
				   access);
	if (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) &&
	    !(access & IBV_ACCESS_LOCAL_WRITE))
		return log_refusal(-EINVAL, RULE_MR_ACCESS_FLAGS,
				   "remote write and atomic access need IBV_ACCESS_LOCAL_WRITE");
	return 0;
}

static enum backing pinned_backing(void)
{
	return memory_tool_is_present() ? BACKING_WATCHED : BACKING_MAPPED;
}

/* Checks the arguments, and describes the program's memory in @key. */
static int describe(struct ibv_context *context, struct memory_key *key, uint64_t address,
		    uint64_t length, uint64_t iova, unsigned int access)
{
	bool on_demand = access & IBV_ACCESS_ON_DEMAND;
	int error = check_access(access);

	if (error)
		return error;
	if (on_demand && feature_check(context, "on-demand paging", KEY_odp))
		return -EOPNOTSUPP;
	/* An implicit region has the length of the whole address space. */
	if (!(on_demand && length == SIZE_MAX) &&
	    limit_check(context, "the region's length", length, KEY_max_mr_size))
		return -EINVAL;
	if (address + length < address || iova + length < iova)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "%" PRIu64 " bytes at 0x%" PRIx64 " wrap around", length,
				   address);
	/* Linux counts the pages that a region touches, and wants one at least. */
	if (!length && !(address % (uint64_t)getpagesize()))
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT, "the region's length is 0");
	if ((address ^ iova) % (uint64_t)getpagesize())
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "address 0x%" PRIx64 " and iova 0x%" PRIx64
				   " differ within a page",
				   address, iova);
	*key = (struct memory_key){
		.access = access,
		.valid = true,
		.backing = on_demand ? BACKING_ON_DEMAND : pinned_backing(),
		.iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
		.length = length,
		.address = address,
	};
	return 0;
}

static bool pins_pages(const struct memory_key *key, const struct object *dm)
{
	return !dm && key->backing != BACKING_ON_DEMAND && key->backing != BACKING_NONE;
}

/* Does what pinning would, but for the lock's part. memlock_uncharge() undoes it. */
static int prepare_pages(struct ibv_context *context, const struct memory_key *key)
{
	int error = memlock_charge(profile_of(context), key);

	if (error)
		return error;
	/* Linux pins for writing under IBV_ACCESS_MW_BIND too, but no window here could write. */
	/* Linux pins for writing whatever a window may be bound to. */
	error = memory_check(key->address, key->length,
			     key->access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));
	if (error)
		memlock_uncharge(key);
	return error;
}

/* Called with the lock, once the key has its number. */
static void activate(struct mr *mr, struct ibv_pd *pd)
{
	mr->key.pd = pd->handle;
	mr->ibv = (struct ibv_mr){
		.context = pd->context,
		.pd = pd,
		.addr = mr->dm ? NULL : u64_to_ptr(mr->key.address),
		.length = mr->key.length,
		.handle = key_index(mr->key.key),
		.lkey = mr->key.key ^ device_lkey_mask(device_of(pd->context)),
		.rkey = mr->key.key,
	};
	to_pd(pd)->object.users++;
	if (mr->key.backing != BACKING_DISPLACED)
		direct_export_show_key(&engine_of(pd->context)->links.rings, &mr->key);
}

static void deactivate(struct mr *mr)
{
	direct_export_hide_key(&engine_of(mr->ibv.context)->links.rings, &mr->key);
	to_pd(mr->ibv.pd)->object.users--;
}

static int destroy_object(struct object *object)
{
	return mr_deregister(&container_of(object, struct mr, object)->ibv);
}

static int add(struct mr *mr, struct ibv_pd *pd)
{
	struct engine *engine = engine_of(pd->context);
	int error = object_enter_new(pd->context, &mr->object, &mr->ibv, OBJECT_MR, destroy_object);
	struct extent *extent = NULL;

	if (error)
		return error;
	if (pins_pages(&mr->key, mr->dm))
		error = pin_create(&mr->key, &extent);
	if (!error)
		error = keys_add(&engine->keys, &mr->key);
	if (error) {
		pin_discard(extent);
		object_abandon(pd->context, &mr->object);
		return error;
	}
	activate(mr, pd);
	pin_attach(mr, extent);
	if (mr->dm)
		mr->dm->users++;
	engine_leave(engine);
	return 0;
}

static int create(struct ibv_pd *pd, const struct memory_key *key, struct object *dm,
		  struct ibv_mr **created)
{
	struct mr *mr = malloc(sizeof(*mr));
	int error;

	if (!mr)
		return -ENOMEM;
	*mr = (struct mr){ .key = *key, .dm = dm };
	error = add(mr, pd);
	if (error)
		free(mr);
	else
		*created = &mr->ibv;
	return error;
}

int mr_register(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned int access,
		struct ibv_mr **mr)
{
	struct memory_key key;
	int error = describe(pd->context, &key, (uintptr_t)address, length, iova, access);

	context_claim(pd->context);
	if (error || !pins_pages(&key, NULL))
		return error ? error : create(pd, &key, NULL, mr);
	error = prepare_pages(pd->context, &key);
	if (error)
		return error;
	error = create(pd, &key, NULL, mr);
	if (error)
		memlock_uncharge(&key);
	return error;
}

int mr_register_null(struct ibv_pd *pd, struct ibv_mr **mr)
{
	const struct memory_key key = {
		.access = IBV_ACCESS_LOCAL_WRITE,
		.valid = true,
		.backing = BACKING_NONE,
		.length = SIZE_MAX,
	};

	context_claim(pd->context);
	return create(pd, &key, NULL, mr);
}

int mr_register_within(struct ibv_pd *pd, struct object *dm, void *memory, size_t length,
		       unsigned int access, struct ibv_mr **mr)
{
	const struct memory_key key = {
		.access = access,
		.valid = true,
		.length = length,
		.address = (uintptr_t)memory,
	};
	int error = check_access(access);

	if (!error && (!(access & IBV_ACCESS_ZERO_BASED) || access & IBV_ACCESS_ON_DEMAND))
		error = log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				    "a region of device memory is zero-based and not on demand");
	return error ? error : create(pd, &key, dm, mr);
}

/* What ibv_rereg_mr() is to make of a region. */
struct change {
	struct ibv_pd *pd;
	struct memory_key key;
	bool is_moved;
	bool has_new_pages;
};

static void apply_change(struct mr *mr, struct change *change, struct extent *extent)
{
	if (change->is_moved)
		OBSERVE(object, OBJECT_DESTROYED, &mr->object);
	deactivate(mr);
	if (!change->has_new_pages)
		change->key.backing = mr->key.backing;
	else if (pins_pages(&mr->key, NULL))
		memlock_uncharge(&mr->key);
	change->key.key = mr->key.key;
	mr->key = change->key;
	if (change->is_moved)
		keys_renew(&engine_of(mr->ibv.context)->keys, &mr->key);
	activate(mr, change->pd);
	if (change->is_moved)
		OBSERVE(object, OBJECT_CREATED, &mr->object);
	if (change->has_new_pages) {
		pin_detach(mr);
		pin_attach(mr, extent);
	}
}

static int replace(struct mr *mr, struct change *change)
{
	struct engine *engine = engine_of(mr->ibv.context);
	struct extent *extent = NULL;
	int error;

	OBSERVE(call_enter);
	error = context_enter(mr->ibv.context);
	if (error)
		return error;
	progress_run(engine);
	if (mr->object.users)
		error = log_refusal(-EBUSY, RULE_OBJECT_BUSY,
				    "cannot change a region that has windows bound to it");
	else if (change->has_new_pages && pins_pages(&change->key, NULL))
		error = pin_create(&change->key, &extent);
	if (!error)
		apply_change(mr, change, extent);
	engine_leave(engine);
	pin_await_users();
	return error;
}

/* As in Linux, a region keeps its pages unless it moves, or needs to write to them for once. */
static int change_region(struct mr *mr, struct change *change)
{
	uint32_t access = change->key.access;
	bool is_charged;
	int error;

	change->has_new_pages = change->is_moved ||
				(access ^ mr->key.access) & IBV_ACCESS_ON_DEMAND ||
				(access & IBV_ACCESS_LOCAL_WRITE && !mr->is_writable);
	is_charged = change->has_new_pages && pins_pages(&change->key, NULL);
	error = is_charged ? prepare_pages(mr->ibv.context, &change->key) : 0;
	if (error)
		return error;
	error = replace(mr, change);
	if (error && is_charged)
		memlock_uncharge(&change->key);
	return error;
}

int mr_change(struct ibv_mr *ibv, int flags, struct ibv_pd *pd, void *address, size_t length,
	      unsigned int access)
{
	struct mr *mr = to_mr(ibv);
	bool is_moved = flags & IBV_REREG_MR_CHANGE_TRANSLATION;
	struct memory_key key = mr->key;
	int error;

	if (!(flags & IBV_REREG_MR_CHANGE_PD))
		pd = ibv->pd;
	if (!(flags & IBV_REREG_MR_CHANGE_ACCESS))
		access = key.access;
	if (!pd || pd->context != ibv->context)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "a region can move only to a domain of the same context");
	if (mr->dm || key.backing == BACKING_NONE)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "only a region of the program's memory can be changed");
	if (is_moved)
		error = describe(pd->context, &key, (uintptr_t)address, length, (uintptr_t)address,
				 access);
	else
		error = describe(pd->context, &key, key.address, key.length,
				 key.access & IBV_ACCESS_ZERO_BASED ? key.address : key.iova,
				 access);
	return error ? error : change_region(mr, &(struct change){ pd, key, is_moved, false });
}

int mr_deregister(struct ibv_mr *ibv)
{
	struct engine *engine = engine_of(ibv->context);
	struct mr *mr = to_mr(ibv);
	int error = object_enter_last(ibv->context, &mr->object);

	if (error)
		return error;
	deactivate(mr);
	keys_remove(&engine->keys, &mr->key);
	pin_detach(mr);
	if (pins_pages(&mr->key, mr->dm))
		memlock_uncharge(&mr->key);
	if (mr->dm)
		mr->dm->users--;
	engine_leave(engine);
	pin_await_users();
	free(mr);
	return 0;
}

/* Finds where the memory of @sge is. */
static int locate_on_demand(struct ibv_pd *pd, const struct ibv_sge *sge, uint32_t access,
			    uint64_t *address)
{
	struct engine *engine = engine_of(pd->context);
	uint32_t lkey = sge->lkey ^ device_lkey_mask(device_of(pd->context));
	const struct memory_key *key;
	int error = context_enter(pd->context);

	if (error)
		return error;
	key = keys_find(&engine->keys, lkey);
	/* As from mlx5, which looks only among its on-demand regions. */
	if (!key || key->key != lkey || !(key->access & IBV_ACCESS_ON_DEMAND))
		error = log_refusal(-ENOENT, RULE_BAD_ARGUMENT,
				    "lkey 0x%x is not an on-demand region's", sge->lkey);
	else if (key->pd != pd->handle || access & ~key->access)
		error = log_refusal(-EPERM, RULE_BAD_ARGUMENT,
				    "the region of lkey 0x%x is in another domain, or is read-only",
				    sge->lkey);
	else if (!range_within(sge->addr, sge->length, key->iova, key->length))
		error = log_refusal(-EFAULT, RULE_MR_BOUNDS,
				    "the range is not within the region of lkey 0x%x", sge->lkey);
	else
		*address = key_address(key, sge->addr);
	engine_leave(engine);
	return error;
}

int mr_advise(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
	      const struct ibv_sge *sges, uint32_t count)
{
	bool for_writing = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;

	if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return log_refusal(-EOPNOTSUPP, RULE_UNSUPPORTED, "there is no advice %d", advice);
	if (flags & ~(uint32_t)IBV_ADVISE_MR_FLAG_FLUSH)
		return log_refusal(-EINVAL, RULE_UNSUPPORTED, "advice flags 0x%x have unknown bits",
				   flags);
	for (uint32_t i = 0; i < count; i++) {
		uint64_t address = 0;
		int error = locate_on_demand(pd, &sges[i], for_writing ? IBV_ACCESS_LOCAL_WRITE : 0,
					     &address);

		if (error)
			return error;
		if (advice != IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
			error = memory_prefetch(address, sges[i].length, for_writing);
		/* Without the flag this is a hint, whose failure hardware does not report. */
		if (error && flags & IBV_ADVISE_MR_FLAG_FLUSH)
			return error;
	}
	return 0;
}
