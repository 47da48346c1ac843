#include "device/verify.h"

#include "base/log.h"
#include "device/memory/dm.h"
#include "device/memory/mr.h"
#include "device/memory/mw.h"
#include "device/objects/ah.h"
#include "device/objects/pd.h"
#include "device/objects/xrcd.h"
#include "device/queues/comp_channel.h"
#include "device/queues/cq.h"
#include "device/queues/qp.h"
#include "device/queues/srq.h"

#define DISTANCE(type) (offsetof(struct type, object) - offsetof(struct type, ibv))

/* From the public structure, each of which begins with its context, to the object. */
static const size_t distances[OBJECT_KIND_COUNT] = {
	[OBJECT_AH] = DISTANCE(ah),	[OBJECT_QP] = DISTANCE(qp),
	[OBJECT_SRQ] = DISTANCE(srq),	[OBJECT_MW] = DISTANCE(mw),
	[OBJECT_MR] = DISTANCE(mr),	[OBJECT_DM] = DISTANCE(dm),
	[OBJECT_CQ] = DISTANCE(cq),	[OBJECT_CHANNEL] = DISTANCE(channel),
	[OBJECT_XRCD] = DISTANCE(xrcd), [OBJECT_PD] = DISTANCE(pd),
	[OBJECT_TD] = DISTANCE(td),
};

static bool has_its_handle(const struct object *object, const void *ibv)
{
	switch (object->kind) {
	case OBJECT_AH:
		return ((const struct ibv_ah *)ibv)->handle == object->handle;
	case OBJECT_SRQ:
		return ((const struct ibv_srq *)ibv)->handle == object->handle;
	case OBJECT_CQ:
		return ((const struct ibv_cq *)ibv)->handle == object->handle;
	case OBJECT_PD:
		return ((const struct ibv_pd *)ibv)->handle == object->handle;
	case OBJECT_QP:
		return ((const struct ibv_qp *)ibv)->handle ==
		       container_of(object, struct qp, object)->numbered.number;
	case OBJECT_MR:
		return ((const struct ibv_mr *)ibv)->handle ==
		       key_index(container_of(object, struct mr, object)->key.key);
	case OBJECT_MW:
		return ((const struct ibv_mw *)ibv)->handle ==
		       key_index(container_of(object, struct mw, object)->key.key);
	default:
		return true;
	}
}

int handle_verify(unsigned int kind, const void *ibv, int error)
{
	const char *name = kind == HANDLE_CONTEXT ? "context" : object_kind_name(kind);
	const struct object *object;

	if (!ibv)
		return log_refusal(error, RULE_BAD_ARGUMENT, "the %s is NULL", name);
	/* In a signal handler that has interrupted a change to the table. */
	if (handles_are_changing())
		return log_fail(-EDEADLK, "a signal handler has interrupted another verb");
	if (kind == HANDLE_CONTEXT)
		return handles_have(kind, ibv) ?
			       0 :
			       log_refusal(error, RULE_STALE_OBJECT, "the context has been closed");
	object = (const void *)((const char *)ibv + distances[kind]);
	if (!handles_have(kind, ibv)) {
		OBSERVE(object, OBJECT_MISSING, (struct object *)object);
		return log_refusal(error, RULE_STALE_OBJECT,
				   "the %s has been destroyed, or has gone with its context", name);
	}
	/* A channel outlives its context. */
	if (object->context &&
	    (*(struct ibv_context *const *)ibv != &object->context->verbs.context ||
	     !has_its_handle(object, ibv)))
		return log_refusal(error, RULE_STALE_OBJECT,
				   "the %s's handle or context is not the one that it was given",
				   name);
	return 0;
}
