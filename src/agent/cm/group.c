/* rdma_cm's multicast groups. On InfiniBand they are the subnet administrator's. */
#include <stdlib.h>

#include "agent/cm/internal.h"
#include "agent/mad/subnet_service.h"
#include "mgmt/joiner.h"
#include "wire/roce.h"

struct group {
	struct endpoint *endpoint;
	struct join join;
};

static void report(struct join *join, int error, const struct member_record *record)
{
	struct endpoint *endpoint = container_of(join, struct group, join)->endpoint;
	struct cm_notice notice = { .key = endpoint_key(endpoint),
				    .input = CM_NOTICE_GROUP,
				    .group.status = error };
	struct path_record *path = &notice.group.path;

	if (!error && endpoint->has_joined && record->mlid == endpoint->mlid)
		return;
	if (endpoint->has_joined)
		notice.group.status = -ENETRESET;
	if (!notice.group.status) {
		endpoint->has_joined = true;
		endpoint->mlid = record->mlid;
		endpoint->join.mgid = record->mgid;
		*path = route_path(
			endpoint_port(endpoint),
			&(struct cm_address){ .gid = record->mgid, .lid = record->mlid });
		path->pkey = record->pkey;
		path->sl = record->sl;
	}
	endpoint->has_lost_group = notice.group.status;
	endpoint_post(endpoint, &notice);
	session_flush(endpoint->session);
}

int group_join(struct endpoint *endpoint, const struct cm_join *request)
{
	struct agent *agent = endpoint_service(endpoint)->agent;
	struct subnet_node *host = subnet_service_node(agent, endpoint_port(endpoint));
	struct member_record wanted = { .mgid = request->mgid,
					.qkey = request->qkey,
					.pkey = request->pkey,
					.mlid = endpoint->mlid };
	int error;

	if (endpoint->group ||
	    (host ? !IN6_IS_ADDR_MULTICAST(&wanted.mgid) && !IN6_IS_ADDR_UNSPECIFIED(&wanted.mgid) :
		    !gid_is_multicast(wanted.mgid.s6_addr)))
		return -EINVAL;
	endpoint->group = malloc(sizeof(*endpoint->group));
	if (!endpoint->group)
		return -ENOMEM;
	*endpoint->group = (struct group){ endpoint, { .report = report } };
	endpoint->join = *request;
	if (!host) {
		/* Ethernet has nobody to ask. */
		report(&endpoint->group->join, 0, &wanted);
		return 0;
	}
	subnet_service_enter(agent);
	error = join_start(&endpoint->group->join, host, &wanted);
	subnet_service_settle(agent);
	return error;
}

void group_leave(struct endpoint *endpoint)
{
	struct agent *agent = endpoint_service(endpoint)->agent;

	subnet_service_enter(agent);
	join_end(&endpoint->group->join);
	free(endpoint->group);
	subnet_service_settle(agent);
}
