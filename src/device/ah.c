#include "device/ah.h"

#include <stdlib.h>

#include "base/log.h"
#include "device/query.h"
#include "wire/grh.h"

#define MAX_SERVICE_LEVEL 15

int address_check(const struct ibv_ah_attr *attr)
{
	if (attr->sl > MAX_SERVICE_LEVEL)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT, "sl is %u, but at most %d", attr->sl,
				   MAX_SERVICE_LEVEL);
	return attr->is_global ? port_check_index(attr->port_num, attr->grh.sgid_index, "GID") :
				 port_check(attr->port_num);
}

int address_of_sender(struct ibv_context *context, uint8_t port, const struct ibv_wc *wc,
		      const struct ibv_grh *bytes, struct ibv_ah_attr *attr)
{
	const union ibv_gid *own = &engine_of(context)->gid;
	struct grh grh;

	*attr = (struct ibv_ah_attr){
		.dlid = wc->slid,
		.sl = wc->sl,
		.src_path_bits = wc->dlid_path_bits,
		.port_num = port,
	};
	if (!(wc->wc_flags & IBV_WC_GRH))
		return 0;
	if (!grh_decode(&grh, (const uint8_t *)bytes))
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "these 40 bytes are no global route header");
	/* A group's GID is not ours, and the answer comes from our only one. */
	if (memcmp(grh.dgid, own->raw, GID_SIZE) && grh.dgid[0] != 0xff)
		return log_refusal(-ENOENT, RULE_BAD_ARGUMENT,
				   "that datagram was not sent to this port's GID");
	attr->is_global = 1;
	attr->grh.flow_label = grh.flow_label;
	attr->grh.hop_limit = grh.hop_limit;
	attr->grh.traffic_class = grh.traffic_class;
	memcpy(attr->grh.dgid.raw, grh.sgid, GID_SIZE);
	return 0;
}

static int destroy_object(struct object *object)
{
	return ah_destroy(&container_of(object, struct ah, object)->ibv);
}

int ah_create(struct ibv_pd *pd, const struct ibv_ah_attr *attr, struct ibv_ah **created)
{
	int error = address_check(attr);
	struct ah *ah;

	if (error)
		return error;
	ah = malloc(sizeof(*ah));
	error = ah ? object_enter_new(pd->context, &ah->object, OBJECT_AH, destroy_object) :
		     -ENOMEM;
	if (error) {
		free(ah);
		return error;
	}
	ah->ibv = (struct ibv_ah){ .context = pd->context, .pd = pd };
	ah->attr = *attr;
	to_pd(pd)->object.users++;
	engine_leave(engine_of(pd->context));
	*created = &ah->ibv;
	return 0;
}

int ah_destroy(struct ibv_ah *ah)
{
	int error = object_enter_last(ah->context, &to_ah(ah)->object);

	if (error)
		return error;
	to_pd(ah->pd)->object.users--;
	engine_leave(engine_of(ah->context));
	free(to_ah(ah));
	return 0;
}
