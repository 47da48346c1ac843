/* A protection domain's place in its context, and its number. */
#include <stdlib.h>

#include "device/objects/pd.h"

static int destroy_pd_object(struct object *object)
{
	return pd_destroy(&container_of(object, struct pd, object)->ibv);
}

struct key_device pd_find_device(const struct key_table *table, uint32_t number)
{
	const struct pd *pd = idtable_get(&container_of(table, struct engine, keys)->pds, number);
	const struct profile *profile = pd ? device_of(pd->ibv.context)->profile : &default_profile;

	return (struct key_device){ profile->device, profile->flush_key };
}

int pd_add(struct pd *pd)
{
	struct ibv_context *context = pd->ibv.context;
	int error = object_enter_new(context, &pd->object, &pd->ibv, OBJECT_PD, destroy_pd_object);
	int id;

	if (error)
		return error;
	id = pd->parent.pd ? (int)pd->parent.pd->handle : idtable_add(&engine_of(context)->pds, pd);
	if (id < 0) {
		object_abandon(context, &pd->object);
		return id;
	}
	pd->ibv.handle = pd->object.handle = (uint32_t)id;
	if (pd->parent.pd)
		to_pd(pd->parent.pd)->object.users++;
	if (pd->parent.td)
		to_td(pd->parent.td)->object.users++;
	engine_leave(engine_of(context));
	return 0;
}

int pd_destroy(struct ibv_pd *ibv)
{
	struct engine *engine = engine_of(ibv->context);
	struct pd *pd = to_pd(ibv);
	int error = object_enter_last(ibv->context, &pd->object);

	if (error)
		return error;
	if (pd->parent.pd)
		to_pd(pd->parent.pd)->object.users--;
	else
		idtable_remove(&engine->pds, pd->object.handle);
	if (pd->parent.td)
		to_td(pd->parent.td)->object.users--;
	engine_leave(engine);
	free(pd);
	return 0;
}
