#include "link/capture/capture_link.h"

#include <string.h>

#include "control/capture.h"
#include "link/capture/recorder.h"

static struct capture_link *capture_of(struct wrapper *wrapper)
{
	return container_of(wrapper, struct capture_link, wrapper);
}

/* The way between @transport and @peer, in either direction. */
static struct frame_route route_of(const struct transport *transport,
				   const struct ibv_ah_attr *peer, bool is_outbound)
{
	struct frame_route route = {
		.is_ethernet = transport->is_ethernet,
		.is_global = peer->is_global,
		.grh = { .traffic_class = peer->grh.traffic_class,
			 .hop_limit = peer->grh.hop_limit,
			 .flow_label = peer->grh.flow_label },
	};

	if (peer->is_global) {
		memcpy(is_outbound ? route.grh.sgid : route.grh.dgid,
		       transport->gid[peer->grh.sgid_index].raw, GID_SIZE);
		memcpy(is_outbound ? route.grh.dgid : route.grh.sgid, peer->grh.dgid.raw, GID_SIZE);
	}
	return route;
}

static void commit(struct link *link, struct flow *flow, const struct departure *out)
{
	const struct rings *rings = capture_of(wrapper_of(link))->rings;

	if (rings) {
		struct frame_route route = route_of(flow->transport, out->address, true);

		route.slid = directory_source_lid(rings->session->directory, flow->host,
						  out->address->src_path_bits);
		recorder_add_packet(route, out->packet, out->payload);
	}
	wrapper_commit(link, flow, out);
}

static void record_udp_departure(struct udp *udp, const struct udp_frame *frame)
{
	/* A multicast is recorded on its way to the rings. */
	if (!gid_is_multicast(frame->envelope.ip.dgid))
		recorder_add_frame(frame, 0);
}

/* The rings carry no GRH for a connection, so the QP's own address stands in for its peer's. */
static void record_ring_arrival(const struct session *session, const struct transport *connection,
				const struct arrival *arrival)
{
	const struct directory_host *own = session_host(session);
	struct frame_route route = { 0 };

	if (connection && connection->attr.ah_attr.is_global) {
		route = route_of(connection, &connection->attr.ah_attr, false);
	} else if (own->is_ethernet) {
		route.is_ethernet = route.is_global = true;
		route.grh.hop_limit = ROCE_HOP_LIMIT;
		memcpy(route.grh.sgid, &session->directory->hosts[arrival->host].address, GID_SIZE);
		memcpy(route.grh.dgid, &own->address, GID_SIZE);
	}
	route.slid = arrival->slid;
	recorder_add_packet(route, arrival->packet, arrival->payload);
}

static bool sender_has_recorded(const struct rings *rings, const struct arrival *arrival)
{
	/* A process that has ended is no longer found by its slot. */
	list_for_each(pair, &rings->all, struct ring_pair, node) {
		if (pair->peer == arrival->sender)
			return pair->view->capture_id == rings->session->view->capture_id;
	}
	return false;
}

static bool deliver(struct link_user *user, struct arrival *arrival)
{
	const struct rings *rings = capture_of(wrapper_of_user(user))->rings;
	const struct packet *packet = &arrival->packet;
	const struct flow *flow = opcode_service(packet->opcode) == SERVICE_UD ?
					  NULL :
					  wrapper_find_flow(user, packet->dest_qpn);

	if (!rings)
		recorder_add_frame(
			arrival->frame,
			capture_origin(arrival->frame->envelope.ip.sgid,
				       flow ? flow->transport->attr.dest_qp_num : packet->src_qpn));
	else if (!sender_has_recorded(rings, arrival))
		record_ring_arrival(rings->session, flow ? flow->transport : NULL, arrival);
	return wrapper_deliver(user, arrival);
}

void capture_link_wrap_rings(struct capture_link *capture, struct link **slot,
			     const struct rings *rings)
{
	static const struct link_ops ops = {
		.reserve = wrapper_reserve,
		.commit = commit,
		.connect = wrapper_connect,
		.answer_may_come = wrapper_answer_may_come,
		.drain = wrapper_drain,
		.close = wrapper_close,
		.receive = wrapper_receive,
		.flush = wrapper_flush,
		.tick = wrapper_tick,
	};
	static const struct link_user_ops user_ops = {
		.deliver = deliver,
		.follow_up = wrapper_follow_up,
		.resume = wrapper_resume,
		.wake_by = wrapper_wake_by,
		.find_flow = wrapper_find_flow,
	};

	wrapper_put_on(&capture->wrapper, slot, &ops, &user_ops);
	capture->rings = rings;
}

void capture_link_wrap_udp(struct capture_link *capture, struct link **slot, struct udp_link *udp)
{
	capture_link_wrap_rings(capture, slot, NULL);
	udp_link_set_tap(udp, record_udp_departure);
}
