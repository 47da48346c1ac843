#include "device/queues/multicast.h"

#include "base/log.h"
#include "base/shm.h"
#include "device/objects/profile_limits.h"
#include "wire/roce.h"

/* A NULL @gid matches any. */
static struct group *find_group(const struct engine *engine, const uint8_t *gid, uint16_t lid)
{
	list_for_each(group, &engine->groups, struct group, node) {
		if (group->lid == lid && (!gid || !memcmp(group->gid.raw, gid, GID_SIZE)))
			return group;
	}
	return NULL;
}

/* Returns the QP's place in the group, or the group's count. */
static uint32_t find_qp(const struct group *group, const struct qp *qp)
{
	uint32_t place = 0;

	while (place < group->count && group->qps[place] != qp)
		place++;
	return place;
}

/* The threads that have asked the agent for a group, and have yet to list it. */
static atomic_uint joiners;

/* Lets go of the engine meanwhile. */
static int join_lid(struct engine *engine, uint16_t lid)
{
	const struct multicast_request request = { lid, true };
	struct message message;
	int error;

	message_init(&message, REQUEST_MULTICAST, &request, sizeof(request));
	joiners++;
	error = engine_call_agent(engine, &message, 0);
	joiners--;
	return error;
}

/* If this is left out or lost, packets go on coming, and are dropped. */
static void leave_lid(struct engine *engine, uint16_t lid)
{
	const struct multicast_request request = { lid, false };

	if (!joiners && !find_group(engine, NULL, lid))
		session_tell(&engine->session, REQUEST_MULTICAST, &request, sizeof(request));
}

static bool is_ip_group(const struct engine *engine, const union ibv_gid *gid, uint16_t lid)
{
	return engine->links.udp && lid == ethernet_group_lid(gid);
}

static int add_group(struct engine *engine, const struct profile *profile, const union ibv_gid *gid,
		     uint16_t lid, struct group **added)
{
	int error = find_group(engine, NULL, lid) ? 0 : join_lid(engine, lid);
	struct group *group = find_group(engine, gid->raw, lid);

	*added = group;
	if (error || group)
		return error;
	if (limit_check_room(profile, "multicast group", engine->group_count, KEY_max_mcast_grp) ||
	    !(group = pages_alloc(sizeof(*group))))
		error = -ENOMEM;
	else if (is_ip_group(engine, gid, lid))
		error = udp_link_join(engine->links.udp, gid);
	if (error) {
		pages_free(group, sizeof(*group));
		leave_lid(engine, lid);
		return error;
	}
	group->gid = *gid;
	group->lid = lid;
	list_append(&engine->groups, &group->node);
	engine->group_count++;
	*added = group;
	return 0;
}

static int attach(struct qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct group *group = find_group(qp->engine, gid->raw, lid);
	int error = group ? 0 : add_group(qp->engine, qp->device->profile, gid, lid, &group);

	if (error || find_qp(group, qp) < group->count)
		return error;
	if (limit_check_room(qp->device->profile, "attachment to this multicast group",
			     group->count, KEY_max_mcast_qp_attach))
		return -ENOMEM;
	group->qps[group->count++] = qp;
	qp->object.users++;
	return 0;
}

/* Returns false if the QP is not in the group. */
static bool detach(struct qp *qp, struct group *group)
{
	struct engine *engine = qp->engine;
	uint32_t place = find_qp(group, qp);

	if (place == group->count)
		return false;
	group->qps[place] = group->qps[--group->count];
	qp->object.users--;
	if (group->count)
		return true;
	list_remove(&group->node);
	engine->group_count--;
	leave_lid(engine, group->lid);
	if (is_ip_group(engine, &group->gid, group->lid))
		udp_link_leave(engine->links.udp, &group->gid);
	pages_free(group, sizeof(*group));
	return true;
}

/* On Ethernet, replaces *@lid with the one that the group goes by. */
static int enter(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t *lid)
{
	bool is_ethernet = to_qp(qp)->transport.is_ethernet;
	int error;

	if (feature_check(qp->context, "multicast", KEY_max_mcast_grp) ||
	    feature_check(qp->context, "multicast", KEY_max_mcast_qp_attach))
		return -EOPNOTSUPP;
	if (is_ethernet)
		*lid = ethernet_group_lid(gid);
	if (qp->qp_type != IBV_QPT_UD)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "only a UD QP can belong to a multicast group");
	if ((is_ethernet ? !gid_is_multicast(gid->raw) : gid->raw[0] != 0xff) ||
	    !lid_is_multicast(*lid))
		return log_refusal(
			-EINVAL, RULE_BAD_ARGUMENT,
			"a multicast GID starts with ff, and its LID is 0xc000 to 0xfffe");
	error = engine_enter(to_qp(qp)->engine);
	/* What was sent before this call meets the group as it was. */
	if (!error)
		progress_run(to_qp(qp)->engine);
	return error;
}

int multicast_attach(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	int error = enter(qp, gid, &lid);

	if (error)
		return error;
	error = context_check_device(qp->context);
	if (!error)
		error = attach(to_qp(qp), gid, lid);
	engine_leave(to_qp(qp)->engine);
	return error;
}

int multicast_detach(struct ibv_qp *ibv, const union ibv_gid *gid, uint16_t lid)
{
	struct qp *qp = to_qp(ibv);
	int error = enter(ibv, gid, &lid);
	struct group *group;

	if (error)
		return error;
	group = find_group(qp->engine, gid->raw, lid);
	if (!group || !detach(qp, group))
		error = log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				    "qp 0x%x is not attached to that group", ibv->qp_num);
	engine_leave(qp->engine);
	return error;
}

void multicast_detach_all(struct ibv_qp *ibv)
{
	struct qp *qp = to_qp(ibv);

	if (engine_enter(qp->engine))
		return;
	list_for_each_safe(group, &qp->engine->groups, struct group, node)
		detach(qp, group);
	engine_leave(qp->engine);
}

const struct group *multicast_find(const struct engine *engine, const struct arrival *arrival)
{
	const struct packet *packet = &arrival->packet;
	const struct group *group = NULL;
	bool is_ethernet =
		arrival->frame || engine->session.directory->hosts[arrival->host].is_ethernet;
	union ibv_gid gid;
	struct grh grh;

	if (packet->flags & PACKET_HAS_GRH && packet->length >= GRH_SIZE &&
	    (is_ethernet ? roce_decode_grh : grh_decode)(&grh, arrival->payload)) {
		memcpy(gid.raw, grh.dgid, GID_SIZE);
		group = find_group(engine, gid.raw,
				   is_ethernet ? ethernet_group_lid(&gid) : packet->dlid);
	}
	if (!group)
		log_reason("dropped a packet for LID 0x%x: it has no GRH with a group's GID",
			   packet->dlid);
	return group;
}
