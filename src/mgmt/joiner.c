#include "mgmt/joiner.h"

#include <stdlib.h>
#include <string.h>

#include "mgmt/mad/client.h"
#include "mgmt/topology/topology.h"
#include "wire/packet.h"

/* A new manager ignores joins until its first sweep is over, so they are repeated often. */
#define JOIN_TIMEOUT_MS 100
#define JOIN_RETRIES 200
#define LEAVE_TIMEOUT_MS 2000
#define LEAVE_RETRIES 2

#define HAS(member) COMPONENT(member_record, member)
#define LEAVE_COMPONENTS (HAS(mgid) | HAS(port_gid) | HAS(join_state))
#define JOIN_COMPONENTS \
	(LEAVE_COMPONENTS | HAS(qkey) | HAS(pkey) | HAS(sl) | HAS(flow_label) | HAS(traffic_class))

struct joiner {
	struct mad_client client;
	struct list memberships;
	struct hashmap by_mgid;
	struct hashmap by_tid;
	uint32_t last_tid;
};

/* What the host wants of one group. It has at most one MAD out for it at a time. */
struct membership {
	struct joiner *joiner;
	struct list node;
	struct hashmap_node by_mgid;
	struct hashmap_node by_tid;
	struct subnet_timer step;
	struct member_record group;
	struct list joins;
	bool is_member;
	bool is_leaving; /* What the MAD that is out asks for. */
};

static struct subnet *subnet_of(const struct membership *membership)
{
	return membership->joiner->client.node->subnet;
}

static void stop_asking(struct membership *membership)
{
	if (hashmap_linked(&membership->by_tid))
		client_cancel(&membership->joiner->client, (uint32_t)membership->by_tid.key.low);
	hashmap_remove(&membership->joiner->by_tid, &membership->by_tid);
}

static void destroy(struct membership *membership)
{
	subnet_timer_stop(subnet_of(membership), &membership->step);
	stop_asking(membership);
	hashmap_remove(&membership->joiner->by_mgid, &membership->by_mgid);
	list_remove(&membership->node);
	free(membership);
}

/* Ends the joins that still wait, and tells the others that they are over. */
static void fail(struct membership *membership, int error)
{
	list_for_each_safe(join, &membership->joins, struct join, node) {
		if (!join->is_answered && error == -ENETRESET)
			continue;
		list_remove(&join->node);
		join->membership = NULL;
		join->report(join, join->is_answered ? -ENETRESET : error, NULL);
	}
}

/* The group's former LID is in the record too, and an administrator keeps it if it can. */
static bool ask(struct membership *membership, uint8_t method)
{
	struct joiner *joiner = membership->joiner;
	const struct subnet_node *host = joiner->client.node;
	const struct mad_header header = {
		.base_version = MAD_BASE_VERSION,
		.mgmt_class = CLASS_SA,
		.class_version = SA_CLASS_VERSION,
		.method = method,
		.tid = ++joiner->last_tid,
		.attribute = SA_MEMBER_RECORD,
	};
	bool joins = method == METHOD_SET;
	int pkey_index = node_match_pkey(host, DEFAULT_PKEY);
	struct mad mad;
	const struct mad_message message = {
		.peer = { .qpn = GSI_QPN,
			  .lid = host->end->info.sm_lid,
			  .sl = host->end->info.sm_sl,
			  .pkey_index = pkey_index < 0 ? 0 : (uint16_t)pkey_index },
		.bytes = mad.bytes,
		.size = sizeof(mad),
		.timeout_ms = joins ? JOIN_TIMEOUT_MS : LEAVE_TIMEOUT_MS,
		.retries = joins ? JOIN_RETRIES : LEAVE_RETRIES,
	};

	membership->group.port_gid = node_gid(host);
	membership->group.join_state = JOIN_FULL;
	mad_header_encode(&header, &mad);
	sa_header_encode(
		&(struct sa_header){ .components = joins ? JOIN_COMPONENTS : LEAVE_COMPONENTS },
		mad.bytes + RMPP_PAYLOAD_OFFSET);
	member_record_encode(&membership->group, mad.bytes + SA_DATA_OFFSET);
	if (client_send(&joiner->client, &message))
		return false;
	hashmap_add(&joiner->by_tid, &membership->by_tid, (struct hashmap_key){ 0, header.tid });
	membership->is_leaving = !joins;
	return true;
}

static void answer_joins(struct membership *membership)
{
	list_for_each(join, &membership->joins, struct join, node) {
		if (!join->is_answered)
			join->report(join, 0, &membership->group);
		join->is_answered = true;
	}
}

/* Brings what the administrator knows into line with what the host wants. */
static void take_step(struct subnet *subnet, struct subnet_timer *timer)
{
	struct membership *membership = container_of(timer, struct membership, step);
	bool is_wanted = !list_empty(&membership->joins);

	if (hashmap_linked(&membership->by_tid))
		return;
	if (is_wanted && membership->is_member) {
		answer_joins(membership);
		return;
	}
	if (is_wanted != membership->is_member &&
	    ask(membership, is_wanted ? METHOD_SET : METHOD_DELETE)) {
		membership->is_member = false;
		return;
	}
	fail(membership, -ENOMEM);
	destroy(membership);
}

static void schedule(struct membership *membership)
{
	subnet_timer_start(subnet_of(membership), &membership->step, 0);
}

static void take_grant(struct membership *membership, const struct member_record *group)
{
	struct joiner *joiner = membership->joiner;

	if (group->mlid != membership->group.mlid)
		fail(membership, -ENETRESET);
	membership->group = *group;
	membership->is_member = true;
	hashmap_remove(&joiner->by_mgid, &membership->by_mgid);
	hashmap_add(&joiner->by_mgid, &membership->by_mgid, gid_key(&group->mgid));
}

static void take_answer(struct mad_client *client, const struct mad_message *message)
{
	struct joiner *joiner = container_of(client, struct joiner, client);
	struct membership *membership;
	struct member_record group;
	struct mad_header header;
	struct hashmap_key key;
	struct mad mad = { 0 };

	memcpy(&mad, message->bytes, message->size);
	mad_header_decode(&header, &mad);
	key = (struct hashmap_key){ 0, (uint32_t)header.tid };
	membership = hashmap_find(&joiner->by_tid, key, struct membership, by_tid);
	if (!membership)
		return;
	hashmap_remove(&joiner->by_tid, &membership->by_tid);
	schedule(membership);
	if (membership->is_leaving)
		return;
	group = member_record_decode(mad.bytes + SA_DATA_OFFSET);
	if (message->has_timed_out)
		fail(membership, -ETIMEDOUT);
	else if (header.status || !lid_is_multicast(group.mlid))
		fail(membership, header.status == STATUS_SA_NO_RESOURCES ? -ENOMEM : -EINVAL);
	else
		take_grant(membership, &group);
}

static struct joiner *obtain_joiner(struct subnet_node *host)
{
	struct joiner *joiner = host->joiner;

	if (joiner)
		return joiner;
	joiner = calloc(1, sizeof(*joiner));
	if (!joiner)
		return NULL;
	list_init(&joiner->memberships);
	joiner->client.deliver = take_answer;
	client_register(&joiner->client, host, &(struct mad_registration){ .qpn = GSI_QPN });
	host->joiner = joiner;
	return joiner;
}

static struct membership *obtain_membership(struct joiner *joiner,
					    const struct member_record *wanted)
{
	struct membership *membership =
		hashmap_find(&joiner->by_mgid, gid_key(&wanted->mgid), struct membership, by_mgid);

	if (membership)
		return membership;
	membership = calloc(1, sizeof(*membership));
	if (!membership)
		return NULL;
	membership->joiner = joiner;
	membership->step.fire = take_step;
	membership->group = *wanted;
	list_init(&membership->joins);
	list_append(&joiner->memberships, &membership->node);
	if (!IN6_IS_ADDR_UNSPECIFIED(&wanted->mgid))
		hashmap_add(&joiner->by_mgid, &membership->by_mgid, gid_key(&wanted->mgid));
	return membership;
}

int join_start(struct join *join, struct subnet_node *host, const struct member_record *wanted)
{
	struct joiner *joiner = obtain_joiner(host);

	join->membership = joiner ? obtain_membership(joiner, wanted) : NULL;
	if (!join->membership)
		return -ENOMEM;
	join->is_answered = false;
	list_append(&join->membership->joins, &join->node);
	schedule(join->membership);
	return 0;
}

void join_end(struct join *join)
{
	if (!join->membership)
		return;
	list_remove(&join->node);
	schedule(join->membership);
	join->membership = NULL;
}

void host_reregister(struct subnet_node *host)
{
	host->subnet->ops->reregister(host->subnet, host);
	if (!host->joiner)
		return;
	list_for_each(membership, &host->joiner->memberships, struct membership, node) {
		stop_asking(membership);
		membership->is_member = false;
		schedule(membership);
	}
}

void joiner_destroy(struct subnet_node *host)
{
	struct joiner *joiner = host->joiner;

	if (!joiner)
		return;
	list_for_each_safe(membership, &joiner->memberships, struct membership, node)
		destroy(membership);
	client_unregister(&joiner->client);
	hashmap_clear(&joiner->by_mgid);
	hashmap_clear(&joiner->by_tid);
	free(joiner);
}
