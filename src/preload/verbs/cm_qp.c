/*
 * librdmacm refuses a protection domain of another context than its id's before it calls a verb.
 * These two stand in front of it, so that the refusal has a reason.
 */
#include "device/objects/context.h"
#include "preload/libc/loader.h"
#include "preload/verbs/verbs.h"

/* How struct rdma_cm_id begins. */
struct rdma_cm_id {
	struct ibv_context *verbs;
};

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *attr);
int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr);

struct search {
	const char *name;
	void *function;
};

/* The list of objects does not change during this call. */
static int search_objects(struct dl_phdr_info *info, size_t size, void *argument)
{
	struct search *search = argument;

	for (const struct link_map *object = own_object()->l_next; object && !search->function;
	     object = object->l_next)
		search->function = object_function(object, search->name);
	return 1;
}

/* RTLD_NEXT would miss a librdmacm that came with a plugin. Sets errno if there is none. */
static void *next_function(const char *name)
{
	struct search search = { name, NULL };

	dl_iterate_phdr(search_objects, &search);
	if (!search.function)
		errno = ENOSYS;
	return search.function;
}

static int check_domain(const struct rdma_cm_id *id, struct ibv_pd *pd)
{
	if (!pd || !id->verbs || pd->context == id->verbs)
		return 0;
	OBSERVE(call_enter);
	return handle_check(pd) ?:
				  context_check_owner(id->verbs, pd->context,
						      "protection domain, which must come from id->verbs,");
}

VERB int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	__typeof__(rdma_create_qp) *next = next_function(__func__);

	return !next || as_errno(check_domain(id, pd)) ? -1 : next(id, pd, attr);
}

VERB int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
	__typeof__(rdma_create_qp_ex) *next = next_function(__func__);
	struct ibv_pd *pd = attr->comp_mask & IBV_QP_INIT_ATTR_PD ? attr->pd : NULL;

	return !next || as_errno(check_domain(id, pd)) ? -1 : next(id, attr);
}
