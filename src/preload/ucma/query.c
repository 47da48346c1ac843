/* What an id tells about itself, and its options. */
#include <string.h>

#include "base/log.h"
#include "preload/ucma/ucma.h"

/* The index that ibv_get_device_index() reports, which makes librdmacm go by the GUID. */
#define NO_DEVICE_INDEX UINT32_MAX

#define USABLE_PATH (IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL)

static int respond_addresses(struct ucma_call *call, const union ucma_address *source,
			     const union ucma_address *destination)
{
	struct rdma_ucm_query_addr_resp response = {
		.src_size = (uint16_t)ucma_address_size(source),
		.dst_size = (uint16_t)ucma_address_size(destination),
		.ibdev_index = NO_DEVICE_INDEX,
	};

	if (call->out_size < offsetof(struct rdma_ucm_query_addr_resp, ibdev_index))
		return -ENOSPC;
	if (call->id->has_device) {
		response.node_guid = htobe64(ucma_host(call->id)->guid);
		response.port_num = ucma_port_num(call->id);
		response.pkey = htons(ucma_pkey(call->id));
	}
	memcpy(&response.src_addr, source, response.src_size);
	memcpy(&response.dst_addr, destination, response.dst_size);
	ucma_respond(call, &response, sizeof(response));
	return 0;
}

static union ucma_address as_ib(const struct ucma_id *id, const union ucma_address *address,
				const struct in6_addr *gid)
{
	if (address->family == AF_IB)
		return *address;
	return (union ucma_address){ .ib = {
					     .family = AF_IB,
					     .pkey = id->has_device ? htons(ucma_pkey(id)) : 0,
					     .gid = *gid,
					     .service_id = htobe64(ucma_service_id(id, address)),
				     } };
}

static const struct in6_addr *own_gid(const struct ucma_id *id)
{
	return id->has_device ? &ucma_host(id)->gid : &in6addr_any;
}

static int respond_gids(struct ucma_call *call)
{
	const struct ucma_id *id = call->id;
	const union ucma_address source = as_ib(id, &id->source, own_gid(id));
	const union ucma_address destination = as_ib(id, &id->destination, &id->path.dgid);

	return respond_addresses(call, &source, &destination);
}

static int respond_path(struct ucma_call *call)
{
	const struct rdma_ucm_query_path_resp header = { .num_paths = call->id->has_path };
	struct ib_path_rec_data data = { .flags = USABLE_PATH };

	ucma_respond(call, &header, sizeof(header));
	if (header.num_paths && call->out_size >= sizeof(header) + sizeof(data)) {
		path_record_encode(&call->id->path, (uint8_t *)data.path_rec);
		memcpy((char *)call->out + sizeof(header), &data, sizeof(data));
	}
	return 0;
}

int ucma_query(struct ucma_call *call)
{
	switch (call->in.query.option) {
	case RDMA_USER_CM_QUERY_ADDR:
		return respond_addresses(call, &call->id->source, &call->id->destination);
	case RDMA_USER_CM_QUERY_GID:
		return respond_gids(call);
	case RDMA_USER_CM_QUERY_PATH:
		return respond_path(call);
	default:
		return log_fail(-ENOSYS, "rdma_cm: there is no query %u", call->in.query.option);
	}
}

/* The older form of all three queries. */
int ucma_query_route(struct ucma_call *call)
{
	const struct ucma_id *id = call->id;
	const struct path_record *path = &id->path;
	struct rdma_ucm_query_route_resp response = {
		.node_guid = id->has_device ? htobe64(ucma_host(id)->guid) : 0,
		.port_num = ucma_port_num(id),
		.num_paths = id->has_path,
		.ibdev_index = NO_DEVICE_INDEX,
		.ib_route[0] = {
			.dlid = htons(path->dlid),
			.slid = htons(path->slid),
			.flow_label = htonl(path->flow_label),
			.reversible = path->reversible,
			.mtu = path->mtu,
			.pkey = htons(ucma_pkey(id)),
			.hop_limit = path->hop_limit,
			.traffic_class = path->traffic_class,
			.numb_path = path->path_count,
			.sl = path->sl,
			.mtu_selector = path->mtu_selector,
			.rate_selector = path->rate_selector,
			.rate = path->rate,
			.packet_life_time_selector = path->packet_life_selector,
			.packet_life_time = path->packet_life,
		},
	};

	memcpy(response.ib_route[0].sgid, own_gid(id), sizeof(path->sgid));
	memcpy(response.ib_route[0].dgid, &path->dgid, sizeof(path->dgid));
	memcpy(&response.src_addr, &id->source, sizeof(response.src_addr));
	memcpy(&response.dst_addr, &id->destination, sizeof(response.dst_addr));
	ucma_respond(call, &response, sizeof(response));
	return 0;
}

static int set_path(struct ucma_id *id, const void *value, size_t size)
{
	struct ib_path_rec_data data;

	if (id->state != UCMA_HAS_ADDRESS)
		return log_refusal(-EINVAL, RULE_CM_CALL_ORDER,
				   "rdma_set_option: a path must follow rdma_resolve_addr");
	for (size_t offset = 0; size % sizeof(data) == 0 && offset < size; offset += sizeof(data)) {
		memcpy(&data, (const char *)value + offset, sizeof(data));
		if (data.flags != USABLE_PATH)
			continue;
		path_record_decode(&id->path, (const uint8_t *)data.path_rec);
		id->state = UCMA_HAS_ROUTE;
		id->has_path = true;
		return ucma_raise(id, UCMA_ROUTE_RESOLVED, 0);
	}
	return log_fail(-EINVAL, "rdma_set_option: no path is primary, bidirectional and for GMPs");
}

static int set_ack_timeout(struct ucma_id *id, uint8_t timeout)
{
	if (id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_XRC_SEND)
		return log_fail(-EINVAL, "rdma_set_option: this QP type has no ACK timeout");
	if (timeout > CM_MAX_TIME)
		log_mistake(RULE_QP_ATTR_RANGE, "rdma_set_option",
			    "the ACK timeout is %u, but its range is 0 to %d, so it becomes %u",
			    timeout, CM_MAX_TIME, timeout & CM_MAX_TIME);
	id->ack_timeout = timeout & CM_MAX_TIME;
	id->has_ack_timeout = true;
	return 0;
}

/* Linux also lets a bound id start to share its port; here the call succeeds, to no effect. */
static int set_reuse(struct ucma_id *id, bool shares_port)
{
	if (id->state != UCMA_IDLE && (!shares_port || id->state == UCMA_LISTENING))
		return log_refusal(-EINVAL, RULE_CM_CALL_ORDER,
				   "rdma_set_option: REUSEADDR must precede the bind");
	id->shares_port = shares_port;
	return 0;
}

static int set_family_only(struct ucma_id *id, bool family_only)
{
	if (id->state != UCMA_IDLE && id->state != UCMA_BOUND)
		return log_refusal(-EINVAL, RULE_CM_CALL_ORDER,
				   "rdma_set_option: AFONLY must precede rdma_listen");
	id->family_only = family_only;
	id->has_family_only = true;
	return 0;
}

static int set_id_option(struct ucma_id *id, uint32_t name, const uint8_t *value, size_t size)
{
	bool is_byte = name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT;
	int flag;

	if (size != (is_byte ? 1 : sizeof(flag)))
		return log_fail(-EINVAL, "rdma_set_option: option %u takes %s, not %zu bytes", name,
				is_byte ? "a uint8_t" : "an int", size);
	if (name == RDMA_OPTION_ID_ACK_TIMEOUT)
		return set_ack_timeout(id, *value);
	if (name == RDMA_OPTION_ID_TOS) {
		id->tos = *value;
		return 0;
	}
	memcpy(&flag, value, sizeof(flag));
	return name == RDMA_OPTION_ID_AFONLY ? set_family_only(id, flag) : set_reuse(id, flag);
}

int ucma_set_option(struct ucma_call *call)
{
	const struct rdma_ucm_set_option *request = &call->in.set_option;
	const void *value = u64_to_ptr(request->optval);

	if (!value)
		return log_fail(-EFAULT, "rdma_set_option: the value is NULL");
	if (request->level == RDMA_OPTION_ID && request->optname <= RDMA_OPTION_ID_ACK_TIMEOUT)
		return set_id_option(call->id, request->optname, value, request->optlen);
	if (request->level == RDMA_OPTION_IB && request->optname == RDMA_OPTION_IB_PATH)
		return set_path(call->id, value, request->optlen);
	return log_fail(-ENOSYS, "rdma_set_option: there is no option %u at level %u",
			request->optname, request->level);
}
