#include "device/objects/ah.h"

#include <stdlib.h>

#include "base/log.h"
#include "device/objects/query.h"
#include "wire/roce.h"

#define MAX_SERVICE_LEVEL 15

static int resolve_on_ethernet(const struct port *port, struct ibv_ah_attr *attr)
{
	const union ibv_gid *dgid = &attr->grh.dgid;
	bool is_group = gid_is_multicast(dgid->raw);

	if (!attr->is_global)
		return log_refusal(-EINVAL, RULE_ROCE_GRH,
				   "is_global is 0, but an Ethernet port needs a GID to send to%s",
				   profile_blame(port->profile, KEY_link_layer).bytes);
	if (!is_group &&
	    gid_is_ipv4(dgid->raw) != gid_is_ipv4(port->gids[attr->grh.sgid_index].raw))
		return log_refusal(-EINVAL, RULE_ROCE_GRH,
				   "dgid and the GID at sgid_index %u differ in IP version",
				   attr->grh.sgid_index);
	attr->dlid = is_group ? ethernet_group_lid(dgid) : 0;
	return 0;
}

static int check_source_gid(const struct port *port, uint8_t index)
{
	int error = port_check_index(index, port->gid_count, "GID");
	int usable = -1;

	if (error || port_has_gid_at(port, index))
		return error;
	for (int i = MAX_GIDS - 1; i >= 0; i--) {
		if (port_has_gid_at(port, (uint32_t)i) && !(port->v1_gids >> i & 1) &&
		    (usable < 0 || gid_is_ipv4(port->gids[i].raw)))
			usable = i;
	}
	if (usable < 0)
		return log_refusal(-ENODATA, RULE_PORT_INDEX, "the port has no GID at index %u",
				   index);
	return log_refusal(-ENODATA, RULE_PORT_INDEX,
			   "the port has no GID at index %u now; there is one at index %d", index,
			   usable);
}

int address_resolve(const struct device *device, struct ibv_ah_attr *attr)
{
	const struct port *port;
	int error;

	if (attr->sl > MAX_SERVICE_LEVEL)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT, "sl is %u, but at most %d", attr->sl,
				   MAX_SERVICE_LEVEL);
	port = device_port(device, attr->port_num);
	if (!port)
		return -EINVAL;
	error = attr->is_global ? check_source_gid(port, attr->grh.sgid_index) : 0;
	return error || !port->is_ethernet ? error : resolve_on_ethernet(port, attr);
}

/* The port's first GID of RoCE v2 with the scope and the IP version of @gid, or else its first. */
static int find_gid_like(const struct port *port, const uint8_t *gid)
{
	for (uint32_t index = 0; port->is_ethernet && index < MAX_GIDS; index++) {
		const uint8_t *own = port->gids[index].raw;

		if (port_has_gid_at(port, index) && !(port->v1_gids >> index & 1) &&
		    (own[0] == 0xfe) == (gid[0] == 0xfe) && gid_is_ipv4(own) == gid_is_ipv4(gid))
			return (int)index;
	}
	return 0;
}

int address_of_sender(struct ibv_context *context, uint8_t port, const struct ibv_wc *wc,
		      const struct ibv_grh *bytes, struct ibv_ah_attr *attr)
{
	const struct port *own = device_port(device_of(context), port);
	struct grh grh;
	int index;

	*attr = (struct ibv_ah_attr){
		.dlid = wc->slid,
		.sl = wc->sl,
		.src_path_bits = wc->dlid_path_bits,
		.port_num = port,
	};
	if (!(wc->wc_flags & IBV_WC_GRH))
		return 0;
	if (!own)
		return -EINVAL;
	if (!(own->is_ethernet ? roce_decode_grh : grh_decode)(&grh, (const uint8_t *)bytes))
		return log_refusal(-EPROTONOSUPPORT, RULE_BAD_ARGUMENT,
				   "these 40 bytes are no global route header");
	/*
	 * A group's GID is not ours, and the answer comes from the one that is like the sender's.
	 */
	index = gid_is_multicast(grh.dgid) ? find_gid_like(own, grh.sgid) :
					     port_find_gid(own, grh.dgid);
	if (index < 0)
		return log_refusal(-ENOENT, RULE_BAD_ARGUMENT,
				   "that datagram was not sent to this port's GID");
	attr->is_global = 1;
	attr->grh.sgid_index = (uint8_t)index;
	attr->grh.flow_label = grh.flow_label;
	attr->grh.hop_limit = grh.hop_limit;
	attr->grh.traffic_class = grh.traffic_class;
	memcpy(attr->grh.dgid.raw, grh.sgid, GID_SIZE);
	return 0;
}

int address_find_mac(struct ibv_context *context, const struct ibv_ah_attr *attr,
		     uint8_t mac[ETHERNET_LL_SIZE])
{
	const struct port *port = device_port(device_of(context), attr->port_num);
	const uint8_t *gid = attr->grh.dgid.raw;
	struct ibv_ah_attr resolved = *attr;
	int error;

	if (!port)
		return -EINVAL;
	if (!port->is_ethernet)
		return log_refusal(-EINVAL, RULE_UNSUPPORTED, "the port is not Ethernet");
	resolved.is_global = 1;
	error = address_resolve(device_of(context), &resolved);
	if (error)
		return error;
	/* No frame of ours has a MAC. A group's is as on any Ethernet, and a port's is made up. */
	memcpy(mac, gid + GID_SIZE - ETHERNET_LL_SIZE, ETHERNET_LL_SIZE);
	if (!gid_is_multicast(gid)) {
		memcpy(mac, (uint8_t[]){ 0x02, 0x00 }, 2);
	} else if (gid_is_ipv4(gid)) {
		memcpy(mac, (uint8_t[]){ 0x01, 0x00, 0x5e }, 3);
		mac[3] &= 0x7f;
	} else {
		memcpy(mac, (uint8_t[]){ 0x33, 0x33 }, 2);
	}
	return 0;
}

static int destroy_object(struct object *object)
{
	return ah_destroy(&container_of(object, struct ah, object)->ibv);
}

int ah_create(struct ibv_pd *pd, const struct ibv_ah_attr *attr, struct ibv_ah **created)
{
	struct ibv_ah_attr resolved = *attr;
	struct ah *ah;
	int error;

	context_claim(pd->context);
	error = address_resolve(device_of(pd->context), &resolved);
	if (error)
		return error;
	ah = malloc(sizeof(*ah));
	error = ah ? object_enter_new(pd->context, &ah->object, &ah->ibv, OBJECT_AH,
				      destroy_object) :
		     -ENOMEM;
	if (error) {
		free(ah);
		return error;
	}
	ah->ibv = (struct ibv_ah){ .context = pd->context, .pd = pd, .handle = ah->object.handle };
	ah->attr = resolved;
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
