#include "link/select.h"

#include "link/path.h"
#include "wire/roce.h"

static struct select_link *select_of(struct link *link)
{
	return container_of(link, struct select_link, wrapper.link);
}

static bool is_from_udp_address(const struct directory *directory, const struct flow *flow,
				const struct ibv_global_route *route)
{
	const struct directory_host *own = &directory->hosts[flow->host];

	return !flow->rail && route->sgid_index == directory_find_gid(own, &own->address, false);
}

static bool leaves_fabric(const struct select_link *select, const struct flow *flow, uint32_t qpn,
			  const struct ibv_ah_attr *address)
{
	const struct directory *directory = select->session->directory;
	const struct ibv_global_route *route = &address->grh;

	return is_from_udp_address(directory, flow, route) && !gid_is_multicast(route->dgid.raw) &&
	       !host_has_gid(&directory->hosts[flow->host], &route->dgid) &&
	       path_misaddressed(directory, flow, path_owner(directory, flow, qpn, address),
				 address);
}

static bool is_for_ip_group(const struct directory *directory, const struct flow *flow,
			    const struct departure *out)
{
	const struct ibv_global_route *route = &out->address->grh;

	return out->packet.dest_qpn == MULTICAST_QPN && flow->transport->service == SERVICE_UD &&
	       gid_is_multicast(route->dgid.raw) && is_from_udp_address(directory, flow, route) &&
	       gid_is_ipv4(route->dgid.raw) ==
		       IN6_IS_ADDR_V4MAPPED(&directory->hosts[flow->host].address);
}

static bool reserve(struct link *link, struct flow *flow, struct departure *out)
{
	struct select_link *select = select_of(link);
	bool is_outside =
		flow->remote || (flow->transport->service == SERVICE_UD &&
				 leaves_fabric(select, flow, out->packet.dest_qpn, out->address));

	select->copy.address = NULL;
	if (unlikely(is_for_ip_group(select->session->directory, flow, out))) {
		select->copy = *out;
		if (!select->udp->ops->reserve(select->udp, flow, &select->copy))
			return false;
	}
	select->chosen = is_outside ? select->udp : select->wrapper.lower;
	return select->chosen->ops->reserve(select->chosen, flow, out);
}

static void commit(struct link *link, struct flow *flow, const struct departure *out)
{
	struct select_link *select = select_of(link);

	if (unlikely(select->copy.address)) {
		memcpy(select->copy.payload, out->payload, out->packet.length);
		select->udp->ops->commit(select->udp, flow, &select->copy);
	}
	select->chosen->ops->commit(select->chosen, flow, out);
}

static int connect_flow(struct link *link, struct flow *flow, const struct ibv_qp_attr *attr)
{
	struct link *udp = select_of(link)->udp;
	int error;

	if (leaves_fabric(select_of(link), flow, attr->dest_qp_num, &attr->ah_attr)) {
		error = udp->ops->connect(udp, flow, attr);
		if (!error)
			wrapper_close(link, flow);
	} else {
		error = wrapper_connect(link, flow, attr);
		if (!error)
			udp->ops->close(udp, flow);
	}
	return error;
}

static struct link *link_of(struct link *link, const struct flow *flow)
{
	return flow->remote ? select_of(link)->udp : wrapper_of(link)->lower;
}

static bool answer_may_come(struct link *link, const struct flow *flow)
{
	return link_of(link, flow)->ops->answer_may_come(link_of(link, flow), flow);
}

static uint32_t drain(struct link *link, struct flow *flow)
{
	return link_of(link, flow)->ops->drain(link_of(link, flow), flow);
}

static void close_flow(struct link *link, struct flow *flow)
{
	struct link *udp = select_of(link)->udp;

	udp->ops->close(udp, flow);
	wrapper_close(link, flow);
}

static bool receive(struct link *link, struct link_lane *lane)
{
	struct link *udp = select_of(link)->udp;
	bool has_moved = udp->ops->receive(udp, lane);

	return wrapper_receive(link, lane) || has_moved;
}

static bool flush(struct link *link, struct link_lane *lane)
{
	struct link *udp = select_of(link)->udp;
	bool was_slow = udp->ops->flush(udp, lane);

	/* The rings come last, since a UD flow that UDP has resumed may have used them. */
	return wrapper_flush(link, lane) || was_slow;
}

static void tick(struct link *link, struct link_lane *lane, uint64_t now_ns)
{
	struct link *udp = select_of(link)->udp;

	udp->ops->tick(udp, lane, now_ns);
	wrapper_tick(link, lane, now_ns);
}

void select_link_put_on(struct select_link *select, struct link **slot, struct link *udp,
			const struct session *session)
{
	static const struct link_ops ops = {
		.reserve = reserve,
		.commit = commit,
		.connect = connect_flow,
		.answer_may_come = answer_may_come,
		.drain = drain,
		.close = close_flow,
		.receive = receive,
		.flush = flush,
		.tick = tick,
	};
	static const struct link_user_ops user_ops = {
		.deliver = wrapper_deliver,
		.follow_up = wrapper_follow_up,
		.resume = wrapper_resume,
		.wake_by = wrapper_wake_by,
		.find_flow = wrapper_find_flow,
	};

	wrapper_put_on(&select->wrapper, slot, &ops, &user_ops);
	select->udp = udp;
	select->session = session;
	udp->user = &select->wrapper.user;
}
