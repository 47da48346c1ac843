#include "device/memory/mw.h"

#include <stdlib.h>

#include "base/log.h"
#include "device/objects/profile_limits.h"

static int destroy_object(struct object *object)
{
	return mw_destroy(&container_of(object, struct mw, object)->ibv);
}

static int add(struct mw *mw)
{
	struct ibv_context *context = mw->ibv.context;
	int error = object_enter_new(context, &mw->object, &mw->ibv, OBJECT_MW, destroy_object);

	if (error)
		return error;
	error = keys_add(&engine_of(context)->keys, &mw->key);
	if (error) {
		object_abandon(context, &mw->object);
		return error;
	}
	mw->ibv.rkey = mw->key.key;
	mw->ibv.handle = key_index(mw->key.key);
	to_pd(mw->ibv.pd)->object.users++;
	engine_leave(engine_of(context));
	return 0;
}

int mw_create(struct ibv_pd *pd, enum ibv_mw_type type, struct ibv_mw **created)
{
	struct mw *mw;
	int error;

	if (feature_check(pd->context, "memory windows", KEY_max_mw))
		return -EOPNOTSUPP;
	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "there is no memory window of type %d", type);
	context_claim(pd->context);
	mw = malloc(sizeof(*mw));
	if (!mw)
		return -ENOMEM;
	*mw = (struct mw){
		.ibv = { .context = pd->context, .pd = pd, .type = type },
		.key = { .pd = pd->handle, .is_window = true },
	};
	error = add(mw);
	if (error)
		free(mw);
	else
		*created = &mw->ibv;
	return error;
}

static void unbind(struct mw *mw)
{
	if (mw->region)
		mw->region->object.users--;
	mw->region = NULL;
	mw->key.valid = false;
}

int mw_destroy(struct ibv_mw *ibv)
{
	struct engine *engine = engine_of(ibv->context);
	struct mw *mw = container_of(ibv, struct mw, ibv);
	int error = object_enter_last(ibv->context, &mw->object);

	if (error)
		return error;
	unbind(mw);
	keys_remove(&engine->keys, &mw->key);
	to_pd(ibv->pd)->object.users--;
	engine_leave(engine);
	free(mw);
	return 0;
}

int mw_describe_binding(struct window_binding *binding, const struct ibv_mw *mw,
			enum ibv_mw_type type, uint32_t rkey, const struct ibv_mw_bind_info *info)
{
	if (!mw || mw->type != type)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "this call binds only windows of type %d", type);
	if (info->mw_access_flags &
	    ~(unsigned int)(REMOTE_ACCESS | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ZERO_BASED |
			    IBV_ACCESS_MW_BIND | IBV_ACCESS_OPTIONAL_RANGE))
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "a window cannot have access flags 0x%x", info->mw_access_flags);
	*binding = (struct window_binding){
		.rkey = key_index(mw->rkey) << 8 | (rkey & 0xff),
		.region = info->mr ? info->mr->lkey ^ device_lkey_mask(device_of(mw->context)) : 0,
		.access = info->mw_access_flags,
		.iova = info->addr,
		.length = info->length,
	};
	return 0;
}

/* The window with the index of @key, if that is in domain @pd. */
static struct mw *find_window(const struct transport *transport, uint32_t pd, uint32_t key)
{
	struct memory_key *entry = keys_find(transport->keys.table, key);

	if (!entry || !entry->is_window || entry->pd != pd) {
		log_fault(RULE_MW_BIND, transport->keys.qpn,
			  "key 0x%x is no window's in this protection domain", key);
		return NULL;
	}
	return container_of(entry, struct mw, key);
}

/* Returns NULL, or why the window cannot take the binding. */
static const char *bind_fault(const struct mw *mw, const struct window_binding *binding)
{
	if (mw->ibv.type == IBV_MW_TYPE_1)
		return binding->access & IBV_ACCESS_ZERO_BASED ? "type 1 cannot be zero-based" :
								 NULL;
	if (mw->key.valid)
		return "type 2 must be invalidated before it is bound again";
	return binding->length ? NULL : "type 2 cannot be bound to 0 bytes";
}

static bool bind_window(const struct transport *transport, const struct window_binding *binding)
{
	bool writes = binding->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
	struct mw *mw = find_window(transport, transport->keys.pd, binding->rkey);
	const char *fault = mw ? bind_fault(mw, binding) : NULL;
	const struct memory_key *region = NULL;

	if (fault)
		log_fault(RULE_MW_BIND, transport->keys.qpn, "a window of %s", fault);
	if (!mw || fault)
		return false;
	if (binding->length) {
		region =
			key_check(&transport->keys, binding->region, binding->iova, binding->length,
				  IBV_ACCESS_MW_BIND | (writes ? IBV_ACCESS_LOCAL_WRITE : 0));
		if (!region)
			return false;
	}

	unbind(mw);
	mw->key.key = binding->rkey;
	if (!region)
		return true;
	mw->region = container_of(region, struct mr, key);
	mw->region->object.users++;
	mw->key.valid = true;
	mw->key.access = binding->access & REMOTE_ACCESS;
	mw->key.qpn = mw->ibv.type == IBV_MW_TYPE_2 ? transport->keys.qpn : 0;
	mw->key.region = region;
	mw->key.iova = binding->access & IBV_ACCESS_ZERO_BASED ? 0 : binding->iova;
	mw->key.length = binding->length;
	mw->key.address = key_address(region, binding->iova);
	return true;
}

static bool invalidate(const struct transport *transport, uint32_t pd, uint32_t key, bool is_remote)
{
	struct mw *mw = find_window(transport, pd, key);

	if (!mw)
		return false;
	if (mw->ibv.type != IBV_MW_TYPE_2 || mw->key.key != key ||
	    (is_remote && mw->key.valid && mw->key.qpn != transport->keys.qpn)) {
		log_fault(RULE_MW_BIND, transport->keys.qpn,
			  "key 0x%x is not that of a type 2 window of this QP", key);
		return false;
	}
	unbind(mw);
	return true;
}

enum ibv_wc_status mw_execute(struct transport *transport, const struct send_wqe *wqe)
{
	bool is_done = wqe->opcode == IBV_WR_BIND_MW ?
			       bind_window(transport, &wqe->bind) :
			       invalidate(transport, transport->keys.pd, wqe->immediate, false);

	return is_done ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;
}

bool mw_invalidate_remotely(struct transport *transport, uint32_t pd, uint32_t key)
{
	return invalidate(transport, pd, key, true);
}
