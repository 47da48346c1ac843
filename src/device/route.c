#include "device/route.h"

#include "base/bitmap.h"
#include "base/log.h"
#include "device/barrier.h"
#include "device/qp.h"
#include "device/traffic.h"
#include "link/direct.h"
#include "link/side.h"
#include "wire/roce.h"

/* Returns NULL, or why no switch or port would pass the packet on to @owner. */
static inline const char *obstacle(const struct engine *engine, struct block_owner owner,
				   const struct ibv_ah_attr *destination)
{
	const struct directory_host *host = &engine->session.directory->hosts[owner.host];

	if (unlikely(!owner.process))
		return "no process has that QP number";
	if (unlikely(host->is_ethernet != engine->port.is_ethernet))
		return "that QP is on a port with another link layer";
	if (unlikely(destination->dlid != directory_lid(engine->session.directory, owner.host)))
		return "that QP is on a host with another LID";
	if (destination->is_global && !host_has_gid(host, &destination->grh.dgid))
		return "that QP is on a host with another GID";
	return NULL;
}

/* With --roce, whether the way to QP @number leads out of the fabric. */
static bool leaves_fabric(const struct engine *engine, uint32_t number,
			  const struct ibv_ah_attr *destination)
{
	const struct ibv_global_route *route = &destination->grh;

	return route->sgid_index == ADDRESS_GID_INDEX && !gid_is_multicast(route->dgid.raw) &&
	       port_find_gid(&engine->port, route->dgid.raw) < 0 &&
	       obstacle(engine, directory_owner(engine->session.directory, number), destination);
}

static bool goes_by_udp(const struct qp *qp, uint32_t number, const struct ibv_ah_attr *destination)
{
	return qp->remote || (qp->transport.service == SERVICE_UD &&
			      leaves_fabric(qp->engine, number, destination));
}

static inline int obtain_main_link(struct engine *engine, uint32_t peer, struct link **link)
{
	*link = links_find(&engine->links, peer);
	if (likely(*link))
		return 0;
	return engine_defer() ? -EAGAIN : links_open(&engine->links, peer, link);
}

/* Replaces *@link, a main link, with the one that goes @way. */
static int open_side(struct engine *engine, struct way way, struct link **link)
{
	struct link *side;

	if (engine_defer())
		return -EAGAIN;
	side = engine->split.is_forbidden ? NULL : side_open(&engine->links, *link, way);
	if (side)
		*link = side;
	else
		engine->split.is_forbidden = true;
	return 0;
}

static inline struct way way_to(const struct qp *qp, const struct link *main_link, uint32_t index)
{
	uint8_t theirs = atomic_load_explicit(&main_link->view->qp_lanes[index % PROCESS_NUMBERS],
					      memory_order_relaxed);

	return (struct way){ qp_lane(qp)->index, theirs % MAX_LANES };
}

/*
 * Finds the link from @qp to what has @index in the view of @peer. Returns -EAGAIN if that takes
 * the whole engine.
 */
static inline int obtain_link(const struct qp *qp, uint32_t peer, uint32_t index,
			      struct link **link)
{
	int error = obtain_main_link(qp->engine, peer, link);
	struct link *side;
	struct way way;

	if (unlikely(error))
		return error;
	way = way_to(qp, *link, index);
	side = side_find(*link, way);
	if (unlikely(!side))
		return open_side(qp->engine, way, link);
	*link = side;
	return 0;
}

/* Any error but -EAGAIN means that the packet is lost. */
static inline int unicast_link(struct qp *qp, uint32_t number,
			       const struct ibv_ah_attr *destination, struct link **link)
{
	const struct directory *directory = qp->engine->session.directory;
	struct block_owner owner = directory_owner(directory, number);
	const char *reason = obstacle(qp->engine, owner, destination);

	if (unlikely(barrier_may_stand(qp->engine, owner.host)) && barrier_stops(qp, owner, number))
		return -ENETDOWN;
	if (unlikely(reason)) {
		log_fault(owner.process ? RULE_ADDRESS_MISMATCH : RULE_QPN_MISMATCH,
			  qp->numbered.number, "lost a packet for qp 0x%x at LID %u: %s", number,
			  destination->dlid, reason);
		return -EHOSTUNREACH;
	}
	return obtain_link(qp, owner.process, number_index(owner, number), link);
}

/* When either end of a connection has changed its lane, the packets must still arrive in order. */
static inline bool keep_order(struct qp *qp, struct link *link)
{
	struct place *last = &qp->trail.packet;

	if (likely(way_index(last->way) == way_index(link->way)) || last->peer != link->peer ||
	    qp->transport.service == SERVICE_UD)
		return true;
	return side_point_back(link, last);
}

/*
 * Returns where the payload goes. Returns NULL if there is no room, and then sets *@is_dropped if
 * the packet is unreliable and has waited long enough.
 */
static inline void *reserve(struct qp *qp, struct link *link, const struct packet *packet,
			    bool *is_dropped)
{
	bool may_pass =
		list_empty(&link->waiting) || qp->schedule.has_turn || packet_is_ack(packet);
	void *payload =
		likely(may_pass && keep_order(qp, link)) ? ring_reserve(&link->out, packet) : NULL;

	*is_dropped = !payload && link_is_stalled(link) && !transport_is_reliable(&qp->transport);
	if (unlikely(!payload))
		qp_lane(qp)->outgoing.full_link = link;
	return payload;
}

static inline void commit(struct engine *engine, struct link *link, uint32_t length)
{
	link_commit(link);
	engine_count(engine, COUNTER_PACKETS_SENT, 1);
	engine_count(engine, COUNTER_BYTES_SENT, length);
}

/* Steps *@slot past the next process that belongs to the group, and returns the link to it. */
static struct link *next_member(const struct qp *qp, uint16_t lid, uint32_t *slot)
{
	struct engine *engine = qp->engine;
	const struct directory *directory = engine->session.directory;

	while (*slot < MAX_PROCESSES) {
		uint64_t rest =
			directory->groups[lid - FIRST_MULTICAST_LID][*slot / 64] >> *slot % 64;
		struct link *link;
		uint32_t peer;

		if (!rest) {
			*slot = (uint32_t)align_up(*slot + 1, 64);
			continue;
		}
		*slot += (uint32_t)__builtin_ctzll(rest);
		peer = directory->processes[(*slot)++];
		if (peer && !obtain_main_link(engine, peer, &link) &&
		    directory->hosts[link->host].is_ethernet == engine->port.is_ethernet &&
		    !barrier_stops_multicast(qp, link))
			return link;
	}
	return NULL;
}

static bool is_multicast(const struct packet *packet)
{
	return packet->dest_qpn == MULTICAST_QPN && lid_is_multicast(packet->dlid) &&
	       opcode_service(packet->opcode) == SERVICE_UD;
}

static bool group_has_room(struct qp *qp, const struct packet *packet)
{
	uint32_t slot = 0;
	bool is_dropped;

	/* Groups are served by the main links, whatever lane the QP is in. */
	qp_lane(qp)->outgoing.full_link = NULL;
	if (engine_defer())
		return false;
	qp->engine->split.is_wanted = false;
	for (struct link *link; (link = next_member(qp, packet->dlid, &slot));) {
		if (!reserve(qp, link, packet, &is_dropped) && !is_dropped)
			return false;
	}
	return true;
}

static void send_to_group(const struct qp *qp, const struct outgoing *outgoing)
{
	struct engine *engine = qp->engine;
	const struct packet *packet = &outgoing->packet;
	uint64_t reached[MAX_HOSTS / 64] = { 0 };
	uint32_t slot = 0;

	engine_count(engine, COUNTER_MULTICASTS_SENT, 1);
	for (struct link *link; (link = next_member(qp, packet->dlid, &slot));) {
		void *payload = ring_reserve(&link->out, packet);

		if (!bitmap_test(reached, link->host))
			traffic_count_multicast(engine, link->host, outgoing->tally);
		bitmap_assign(reached, link->host, true);
		if (payload) {
			memcpy(payload, outgoing->scratch, packet->length);
			commit(engine, link, packet->length);
		} else {
			engine_count(engine, COUNTER_SEND_DROPS, 1);
		}
	}
}

uint32_t route_srq_owner(const struct qp *qp, uint32_t srqn)
{
	const struct directory *directory = qp->engine->session.directory;
	const struct ibv_qp_attr *attr = &qp->transport.attr;
	struct block_owner owner = directory_owner(directory, srqn);

	if (obstacle(qp->engine, owner, &attr->ah_attr) ||
	    owner.process == directory_owner(directory, attr->dest_qp_num).process)
		return 0;
	return owner.process;
}

static void *begin_udp(struct qp *qp, const struct packet *packet,
		       const struct ibv_ah_attr *destination)
{
	struct outgoing *outgoing = &qp_lane(qp)->outgoing;

	outgoing->link = outgoing->full_link = NULL;
	qp->transport.keys.copy_to_link = NULL;
	if (unlikely(barrier_may_stand(qp->engine, OUTSIDE_FABRIC)) &&
	    barrier_stops(qp, OWNER_OUTSIDE, packet->dest_qpn)) {
		outgoing->is_udp = false;
		outgoing->packet = *packet;
		return outgoing->scratch;
	}
	return roce_begin(qp, packet, destination);
}

void *route_begin(struct transport *transport, const struct packet *packet,
		  const struct ibv_ah_attr *destination)
{
	struct qp *qp = qp_of_transport(transport);
	struct outgoing *outgoing = &qp_lane(qp)->outgoing;
	bool to_guest = transport->requester.responder;
	bool is_dropped = true;
	void *payload = NULL;
	struct link *link = NULL;

	outgoing->tally = frame_tally(packet, destination->is_global);
	if (unlikely(qp->engine->roce)) {
		outgoing->is_udp = goes_by_udp(qp, packet->dest_qpn, destination);
		if (outgoing->is_udp)
			return begin_udp(qp, packet, destination);
	}
	if (unlikely(is_multicast(packet))) {
		if (!group_has_room(qp, packet))
			return NULL;
	} else if (unlikely(unicast_link(qp, to_guest ? packet->srqn : packet->dest_qpn,
					 destination, &link) == -EAGAIN)) {
		outgoing->full_link = NULL;
		return NULL;
	}
	if (likely(link))
		payload = reserve(qp, link, packet, &is_dropped);

	outgoing->link = payload ? link : NULL;
	outgoing->length = packet->length;
	transport->keys.copy_to_link =
		link && link_bypasses_cache(link, packet) ? stream_copy : NULL;
	if (unlikely(is_dropped)) {
		outgoing->packet = *packet;
		payload = outgoing->scratch;
	}
	if (payload && !(operation_traits[opcode_operation(packet->opcode)] & IS_RESPONSE)) {
		qp->trail.request = link ? link_next_place(link) : (struct place){ 0 };
		qp->trail.to_guest = to_guest;
	}
	return payload;
}

void route_end(struct transport *transport)
{
	struct qp *qp = qp_of_transport(transport);
	struct engine *engine = qp->engine;
	const struct outgoing *outgoing = &qp_lane(qp)->outgoing;

	if (likely(outgoing->link)) {
		qp->trail.packet = link_next_place(outgoing->link);
		commit(engine, outgoing->link, outgoing->length);
	} else if (outgoing->is_udp) {
		roce_end(engine);
	} else if (is_multicast(&outgoing->packet)) {
		send_to_group(qp, outgoing);
	} else {
		engine_count(engine, COUNTER_SEND_DROPS, 1);
	}
	traffic_count_sent(engine, outgoing->tally);
}

int route_prepare(struct qp *qp, const struct ibv_qp_attr *attr)
{
	struct engine *engine = qp->engine;
	struct block_owner owner = directory_owner(engine->session.directory, attr->dest_qp_num);
	struct link *link;
	int error;

	qp->admitted_peer = 0;
	qp->own_lid = session_lid(&engine->session);
	if (engine->roce && leaves_fabric(engine, attr->dest_qp_num, &attr->ah_attr)) {
		qp->trail = (struct trail){ 0 };
		return roce_connect(qp, &attr->ah_attr.grh.dgid, attr->path_mtu);
	}
	error = obstacle(engine, owner, &attr->ah_attr) ?
			0 :
			obtain_main_link(engine, owner.process, &link);
	if (error && error != -ENOENT)
		return error;
	roce_disconnect(qp);
	return 0;
}

/*
 * A connected packet does not name its source QP, but its ring does name the process. So one with a
 * spoilt header cannot reach another's connection. A UC QP that only receives may name any peer.
 */
static bool is_intruder(const struct qp *qp, const struct link *link)
{
	const struct transport *transport = &qp->transport;
	struct block_owner peer =
		directory_owner(qp->engine->session.directory, transport->attr.dest_qp_num);

	if (!peer.process || peer.process == link->peer || peer.host != link->host)
		return false;
	return transport->service == SERVICE_RC ||
	       (transport->service == SERVICE_UC && qp->admitted_peer == peer.process);
}

bool route_admit(struct qp *qp, const struct link *link)
{
	const struct directory_host *host = &qp->engine->session.directory->hosts[link->host];
	const struct ibv_qp_attr *attr = &qp->transport.attr;

	if (qp->transport.service != SERVICE_UD) {
		/* The transport has a better reason to give for a QP that is not ready. */
		if (!transport_is_receiving(&qp->transport))
			return true;
		if (qp->engine->port.is_ethernet &&
		    (qp->remote || !host_has_gid(host, &attr->ah_attr.grh.dgid))) {
			log_fault(RULE_ADDRESS_MISMATCH, qp->numbered.number,
				  "dropped a packet: the QP is not connected to its sender's GID");
			return false;
		}
		if (is_intruder(qp, link)) {
			log_fault(RULE_QPN_MISMATCH, qp->numbered.number,
				  "dropped a packet: the QP is connected to qp 0x%x, which its "
				  "sender does not have",
				  attr->dest_qp_num);
			return false;
		}
	}
	qp->admitted_peer = link->peer;
	return true;
}

struct link *route_peer_link(const struct qp *qp)
{
	const struct engine *engine = qp->engine;

	if (unlikely(qp->remote))
		return NULL;
	return links_find(
		&engine->links,
		directory_owner(engine->session.directory, qp->transport.attr.dest_qp_num).process);
}

static uint32_t view_index(const struct engine *engine, uint32_t number)
{
	return number_index(directory_owner(engine->session.directory, number), number) %
	       PROCESS_NUMBERS;
}

struct link *route_link_to(struct engine *engine, uint32_t number)
{
	uint32_t peer = directory_owner(engine->session.directory, number).process;
	struct link *link = NULL;

	if (peer)
		obtain_main_link(engine, peer, &link);
	return link;
}

struct view_qp route_peer_view(const struct engine *engine, const struct link *link,
			       uint32_t number)
{
	return atomic_load(&link->view->qps[view_index(engine, number)]);
}

uint16_t route_peer_pkey_index(const struct engine *engine, const struct link *link,
			       uint32_t number)
{
	return link->view->pkey_indexes[view_index(engine, number)] % MAX_PKEYS;
}

bool route_answer_may_come(const struct qp *qp)
{
	const struct link *link = side_at(&qp->engine->links, qp->trail.request);

	if (!link || barrier_find_to_peer(qp))
		return false;
	/* A peer marks its debt before it releases the slot, so this order cannot miss both. */
	if (ring_holds(link->out.ring, qp->trail.request.position))
		return true;
	if (qp->trail.to_guest)
		return atomic_load(&link->view->guest_debts);
	return route_peer_view(qp->engine, link, qp->transport.attr.dest_qp_num).owes_reply;
}

/* Returns how many iovecs describe the request's own memory, or 0 if that is at all unusual. */
static size_t local_iovecs(const struct transport *transport, const struct send_wqe *wqe,
			   struct iovec *iovecs)
{
	uint32_t access = wqe->opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_LOCAL_WRITE : 0;
	size_t count = 0;

	if (wqe->flags & IBV_SEND_INLINE) {
		iovecs[0] = (struct iovec){ (void *)wqe->sges, wqe->length };
		return 1;
	}
	for (const struct ibv_sge *sge = wqe->sges; sge < wqe->sges + wqe->sge_count; sge++) {
		const struct memory_key *entry;

		if (!sge->length)
			continue;
		entry = key_check(&transport->keys, sge->lkey, sge->addr, sge->length, access);
		if (!entry || entry->backing == BACKING_NONE)
			return 0;
		iovecs[count++] = (struct iovec){ key_pointer(entry, sge->addr), sge->length };
	}
	return count;
}

/* Packets have gone to and fro on this connection. Returns whether they still would. */
static bool path_is_intact(const struct qp *qp, const struct link *link)
{
	const struct engine *engine = qp->engine;
	const struct directory *directory = engine->session.directory;
	const struct ibv_qp_attr *attr = &qp->transport.attr;
	uint16_t peer_index = route_peer_pkey_index(engine, link, attr->dest_qp_num);

	return qp->own_lid == session_lid(&engine->session) &&
	       !obstacle(engine, directory_owner(directory, attr->dest_qp_num), &attr->ah_attr) &&
	       pkeys_match(session_host(&engine->session)->pkeys[attr->pkey_index],
			   directory->hosts[link->host].pkeys[peer_index]) &&
	       !barrier_find_to_peer(qp);
}

bool route_directly(struct transport *transport, const struct send_wqe *wqe)
{
	struct qp *qp = qp_of_transport(transport);
	struct engine *engine = qp->engine;
	uint32_t dest_index = view_index(engine, transport->attr.dest_qp_num);
	struct link *link = route_peer_link(qp);
	struct iovec local[MAX_SGE];
	struct direct_request request;

	if (link)
		link = side_find(link, way_to(qp, link, dest_index));
	if (!link || !wqe->length || wqe->length > DIRECT_MAX_LENGTH ||
	    !direct_is_worthwhile(&engine->links, link) || !path_is_intact(qp, link))
		return false;
	request = (struct direct_request){
		.qpn = qp->numbered.number,
		.dest_index = dest_index,
		.mtu_shift = transport->mtu_shift,
		.rkey = wqe->remote.rkey,
		.length = wqe->length,
		.va = wqe->remote.va,
		.is_write = wqe->opcode == IBV_WR_RDMA_WRITE,
		.local = local,
		.local_count = local_iovecs(transport, wqe, local),
	};
	if (!request.local_count || !direct_copy(&engine->links, link, &request))
		return false;
	engine_count(engine, COUNTER_DIRECT_COPIES, 1);
	engine_count(engine, COUNTER_DIRECT_BYTES, wqe->length);
	traffic_count_direct(engine, link->host, transport, wqe);
	return true;
}
