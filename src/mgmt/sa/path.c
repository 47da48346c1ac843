/* PathRecords, which follow the forwarding tables as they are. */
#include "mgmt/sa/internal.h"

struct survey {
	struct walk walk;
	uint32_t rate;
	uint8_t mtu;
};

static void narrow(struct walk *walk, struct subnet_port *port)
{
	struct survey *survey = container_of(walk, struct survey, walk);

	survey->rate = min_u32(survey->rate, port->rate);
	survey->mtu = (uint8_t)min_u32(survey->mtu, port->info.neighbor_mtu);
}

static bool has_way(struct survey *survey, const struct subnet_node *from,
		    const struct subnet_node *to, uint16_t dlid)
{
	const struct subnet_port *arrival = route_by_lid(&survey->walk, from, dlid);

	return arrival && arrival->node == to && from->end->info.state == IBV_PORT_ACTIVE;
}

/* The key of @from for the partition that the query names, or for any that @to is in; or 0. */
static uint16_t shared_pkey(const struct sa_call *call, const struct path_record *query,
			    const struct subnet_node *from, const struct subnet_node *to)
{
	for (int i = 0; i < from->info.partition_cap; i++) {
		uint16_t pkey = from->pkeys[i];

		if (pkey_partition(pkey) && node_match_pkey(to, pkey) >= 0 &&
		    (!(call->components & PATH_HAS_PKEY) ||
		     pkey_partition(pkey) == pkey_partition(query->pkey)))
			return pkey;
	}
	return 0;
}

static bool life_suits(const struct sa_call *call, const struct path_record *query, uint8_t life)
{
	if (!(call->components & PATH_HAS_LIFE))
		return true;
	switch (call->components & PATH_HAS_LIFE_SELECTOR ? query->packet_life_selector :
							    PATH_SELECTOR_EXACTLY) {
	case PATH_SELECTOR_GREATER:
		return life > query->packet_life;
	case PATH_SELECTOR_LESS:
		return life < query->packet_life;
	case PATH_SELECTOR_EXACTLY:
		return life == query->packet_life;
	default:
		return true;
	}
}

/* @path has the most that it can do. */
static void add_path(struct sa_call *call, const struct path_record *query,
		     struct path_record *path)
{
	uint64_t has = call->components;
	uint8_t record[MAX_RECORD_SIZE] = { 0 };

	path->mtu = sa_choose_mtu((struct sa_selection){ has & PATH_HAS_MTU,
							 has & PATH_HAS_MTU_SELECTOR,
							 query->mtu_selector, query->mtu },
				  path->mtu);
	path->rate = sa_choose_rate((struct sa_selection){ has & PATH_HAS_RATE,
							   has & PATH_HAS_RATE_SELECTOR,
							   query->rate_selector, query->rate },
				    path->rate);
	if (!path->pkey || !path->mtu || !path->rate || !life_suits(call, query, path->packet_life))
		return;
	path->service_id = has & PATH_HAS_SERVICE_ID ? query->service_id : 0;
	path_record_make_exact(path);
	path->path_count = 0;
	path_record_encode(path, record);
	sa_add(call, record);
}

static void offer_unicast(struct sa_call *call, const struct path_record *query,
			  const struct subnet_node *from, const struct subnet_node *to)
{
	struct survey survey = { .walk.visit = narrow,
				 .rate = from->end->rate,
				 .mtu = from->end->info.mtu_cap };
	uint64_t has = call->components;
	uint16_t slid = has & PATH_HAS_SLID ? query->slid : node_lid(from);
	uint16_t dlid = has & PATH_HAS_DLID ? query->dlid : node_lid(to);

	if (!has_way(&survey, from, to, dlid) || !has_way(&survey, to, from, slid))
		return;
	add_path(call, query,
		 &(struct path_record){
			 .dgid = node_gid(to),
			 .sgid = node_gid(from),
			 .dlid = dlid,
			 .slid = slid,
			 .flow_label = has & PATH_HAS_FLOW_LABEL ? query->flow_label : 0,
			 .traffic_class = has & PATH_HAS_TRAFFIC_CLASS ? query->traffic_class : 0,
			 .sl = has & PATH_HAS_SL ? query->sl : 0,
			 .pkey = shared_pkey(call, query, from, to),
			 .mtu = survey.mtu,
			 .rate = sa_rate_code(survey.rate),
			 .packet_life = PACKET_LIFE,
		 });
}

static void offer_multicast(struct sa_call *call, const struct path_record *query,
			    const struct subnet_node *from)
{
	const struct member_record *group = sa_group_record(
		call->sa, call->components & PATH_HAS_DGID ? &query->dgid : NULL, query->dlid);

	if (!group)
		return;
	add_path(call, query,
		 &(struct path_record){
			 .dgid = group->mgid,
			 .sgid = node_gid(from),
			 .dlid = group->mlid,
			 .slid = node_lid(from),
			 .flow_label = group->flow_label,
			 .hop_limit = group->hop_limit,
			 .traffic_class = group->traffic_class,
			 .sl = group->sl,
			 .pkey = group->pkey,
			 .mtu = group->mtu,
			 .rate = group->rate,
			 .packet_life = group->packet_life,
		 });
}

/* Returns false if the query names a port that there is not. Leaves NULL if it names none. */
static bool find_end(const struct sa_call *call, const struct in6_addr *gid, const uint16_t *lid,
		     const struct subnet_node **node)
{
	*node = gid ? node_by_gid(call->subnet, gid) : lid ? node_by_lid(call->subnet, *lid) : NULL;
	return *node ? !lid || node_has_lid(*node, *lid) : !gid && !lid;
}

static void offer_from(struct sa_call *call, const struct path_record *query,
		       const struct subnet_node *from, const struct subnet_node *target)
{
	if (target) {
		offer_unicast(call, query, from, target);
		return;
	}
	for_each_node(to, call->subnet)
		offer_unicast(call, query, from, to);
}

void sa_find_paths(struct sa_call *call)
{
	const struct subnet_node *source, *target = NULL;
	uint64_t has = call->components;
	struct path_record query;
	bool is_multicast;

	path_record_decode(&query, call->query);
	is_multicast = has & PATH_HAS_DGID ? IN6_IS_ADDR_MULTICAST(&query.dgid) :
					     has & PATH_HAS_DLID && lid_is_multicast(query.dlid);
	if (!find_end(call, has & PATH_HAS_SGID ? &query.sgid : NULL,
		      has & PATH_HAS_SLID ? &query.slid : NULL, &source) ||
	    (!is_multicast && !find_end(call, has & PATH_HAS_DGID ? &query.dgid : NULL,
					has & PATH_HAS_DLID ? &query.dlid : NULL, &target)))
		return;
	for_each_node(from, call->subnet) {
		if (call->status || (source && from != source))
			continue;
		if (is_multicast)
			offer_multicast(call, &query, from);
		else
			offer_from(call, &query, from, target);
	}
}
