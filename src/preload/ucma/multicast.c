/* Joining multicast groups. librdmacm attaches the QP when it gets the event. */
#include <string.h>

#include "base/bytes.h"
#include "base/log.h"
#include "preload/ucma/ucma.h"
#include "wire/roce.h"

/* The first 32 bits of an MGID, of link-local scope, that stands for an IP group (RFC 4391). */
#define MGID_FOR_IPV4 0xff12401b
#define MGID_FOR_IPV6 0xff12601b
#define MGID_ASSIGNED 0xff10a01b
#define MGID_SCOPE 0x000f0000
/* In place of the last byte above, this keeps rdma_cm's groups apart from IPoIB's. */
#define RDMA_CM_SIGNATURE 0x01

static bool is_on_ethernet(const struct ucma_id *id)
{
	return session_port(&id->core->channel->client->engine->session, cm_id_rail(id->core))
		->is_ethernet;
}

/* In RoCEv2, an IP group's address is its GID. */
static struct in6_addr mgid_of(const struct ucma_id *id, const union ucma_address *address)
{
	struct in6_addr mgid = ucma_address_host(address);

	if (is_on_ethernet(id) || IN6_IS_ADDR_UNSPECIFIED(&mgid) || address->family == AF_IB ||
	    (load_be32(mgid.s6_addr) & ~MGID_SCOPE) == MGID_ASSIGNED)
		return mgid;
	if (address->family == AF_INET) {
		mgid.s6_addr32[2] = 0;
		mgid.s6_addr[12] &= 0x0f;
	}
	store_be32(mgid.s6_addr, address->family == AF_INET ? MGID_FOR_IPV4 : MGID_FOR_IPV6);
	store_be16(mgid.s6_addr + 4, ucma_pkey(id) | PKEY_FULL_MEMBER);
	if (id->port_space == RDMA_PS_UDP)
		mgid.s6_addr[3] = RDMA_CM_SIGNATURE;
	return mgid;
}

/* The event comes when the subnet administrator has answered. */
static int enter_group(struct ucma_id *membership, const union ucma_address *address)
{
	const struct ucma_id *id = membership->member;
	struct cm_command command = {
		.type = CM_COMMAND_JOIN,
		.join = { mgid_of(id, address), id->qkey, ucma_pkey(id) | PKEY_FULL_MEMBER },
	};
	struct cm_reply reply;
	int error = cm_id_command(membership->core, &command, &reply);

	return !error || error == -EIO ? error :
					 ucma_raise(membership, UCMA_MULTICAST_ERROR, error);
}

static int join(struct ucma_call *call, const void *bytes, size_t size, uint64_t uid)
{
	union ucma_address address = { .ib = { 0 } };
	struct ucma_id *id = call->id;
	struct ucma_id *membership;
	int error;

	memcpy(&address, bytes, min_u64(size, sizeof(address)));
	if (!ucma_address_size(&address) || id->qp_type != IBV_QPT_UD)
		return log_fail(-EINVAL, "rdma_join_multicast: this takes an address and a UD id");
	if (!id->has_device || (id->state != UCMA_BOUND && id->state != UCMA_HAS_ADDRESS))
		return log_refusal(-EINVAL, RULE_CM_CALL_ORDER,
				   "rdma_join_multicast: this must follow rdma_resolve_addr, "
				   "or a bind to one address");
	if (is_on_ethernet(id) && !gid_is_multicast(mgid_of(id, &address).s6_addr))
		return log_refusal(
			-EINVAL, RULE_BAD_ARGUMENT,
			"rdma_join_multicast: on Ethernet this takes a multicast address");
	membership = ucma_id_allocate();
	if (!membership)
		return -ENOMEM;
	membership->state = UCMA_MEMBERSHIP;
	membership->uid = uid;
	membership->qkey = id->qkey;
	membership->member = id;
	list_append(&id->memberships, &membership->sibling);
	membership->core = cm_id_create(call->channel, membership);
	if (membership->core)
		cm_id_set_rail(membership->core, cm_id_rail(id->core));
	error = membership->core ? enter_group(membership, &address) : -ENOMEM;
	if (error)
		ucma_id_free(membership);
	else
		ucma_respond(call, &membership->handle, sizeof(membership->handle));
	return error;
}

int ucma_join(struct ucma_call *call)
{
	const struct rdma_ucm_join_mcast *command = &call->in.join;

	if (command->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return log_fail(-EINVAL, "rdma_join_multicast: no flag %u", command->join_flags);
	return join(call, &command->addr, command->addr_size, command->uid);
}

int ucma_join_ip(struct ucma_call *call)
{
	const struct rdma_ucm_join_ip_mcast *command = &call->in.join_ip;

	return join(call, &command->addr, sizeof(command->addr), command->uid);
}
