#include "device/route.h"

#include "base/bitmap.h"
#include "base/log.h"
#include "device/qp.h"
#include "device/traffic.h"
#include "link/direct.h"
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

static inline int obtain_link(struct engine *engine, uint32_t peer, struct link **link)
{
	*link = links_find(&engine->links, peer);
	return likely(*link) ? 0 : links_open(&engine->links, peer, link);
}

/* Returns NULL if the packet is lost. */
static inline struct link *unicast_link(struct qp *qp, uint32_t number,
					const struct ibv_ah_attr *destination)
{
	const struct directory *directory = qp->engine->session.directory;
	struct block_owner owner = directory_owner(directory, number);
	const char *reason = obstacle(qp->engine, owner, destination);
	struct link *link;

	if (unlikely(reason)) {
		log_fault(owner.process ? RULE_ADDRESS_MISMATCH : RULE_QPN_MISMATCH,
			  qp->numbered.number, "lost a packet for qp 0x%x at LID %u: %s", number,
			  destination->dlid, reason);
		return NULL;
	}
	obtain_link(qp->engine, owner.process, &link);
	return link;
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
	void *payload = likely(may_pass) ? ring_reserve(&link->out, packet) : NULL;

	*is_dropped = !payload && link_is_stalled(link) && !transport_is_reliable(&qp->transport);
	if (unlikely(!payload))
		qp->engine->outgoing.full_link = link;
	return payload;
}

static inline void commit(struct engine *engine, struct link *link, uint32_t length)
{
	link_commit(&engine->links, link);
	engine_count(engine, COUNTER_PACKETS_SENT, 1);
	engine_count(engine, COUNTER_BYTES_SENT, length);
}

/* Steps *@slot past the next process that belongs to the group, and returns the link to it. */
static struct link *next_member(struct engine *engine, uint16_t lid, uint32_t *slot)
{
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
		if (peer && !obtain_link(engine, peer, &link) &&
		    directory->hosts[link->host].is_ethernet == engine->port.is_ethernet)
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

	for (struct link *link; (link = next_member(qp->engine, packet->dlid, &slot));) {
		if (!reserve(qp, link, packet, &is_dropped) && !is_dropped)
			return false;
	}
	return true;
}

static void send_to_group(struct engine *engine)
{
	const struct packet *packet = &engine->outgoing.packet;
	uint64_t reached[MAX_HOSTS / 64] = { 0 };
	uint32_t slot = 0;

	engine_count(engine, COUNTER_MULTICASTS_SENT, 1);
	for (struct link *link; (link = next_member(engine, packet->dlid, &slot));) {
		void *payload = ring_reserve(&link->out, packet);

		if (!bitmap_test(reached, link->host))
			traffic_count_multicast(engine, link->host, engine->outgoing.tally);
		bitmap_assign(reached, link->host, true);
		if (payload) {
			memcpy(payload, engine->outgoing.scratch, packet->length);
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
	struct engine *engine = qp->engine;

	engine->outgoing.link = engine->outgoing.full_link = NULL;
	engine->keys.copy_to_link = NULL;
	return roce_begin(qp, packet, destination);
}

void *route_begin(struct transport *transport, const struct packet *packet,
		  const struct ibv_ah_attr *destination)
{
	struct qp *qp = qp_of_transport(transport);
	struct outgoing *outgoing = &qp->engine->outgoing;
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
	if (likely(!is_multicast(packet)))
		link = unicast_link(qp, to_guest ? packet->srqn : packet->dest_qpn, destination);
	else if (!group_has_room(qp, packet))
		return NULL;
	if (likely(link))
		payload = reserve(qp, link, packet, &is_dropped);

	outgoing->link = payload ? link : NULL;
	outgoing->length = packet->length;
	qp->engine->keys.copy_to_link =
		link && link_bypasses_cache(link, packet) ? stream_copy : NULL;
	if (unlikely(is_dropped)) {
		outgoing->packet = *packet;
		payload = outgoing->scratch;
	}
	if (payload && !(operation_traits[opcode_operation(packet->opcode)] & IS_RESPONSE))
		qp->trail = link ? (struct trail){ link->peer, link->out.position + 1, to_guest } :
				   (struct trail){ 0 };
	return payload;
}

void route_end(struct transport *transport)
{
	struct engine *engine = qp_of_transport(transport)->engine;
	const struct outgoing *outgoing = &engine->outgoing;

	if (likely(outgoing->link))
		commit(engine, outgoing->link, outgoing->length);
	else if (outgoing->is_udp)
		roce_end(engine);
	else if (is_multicast(&outgoing->packet))
		send_to_group(engine);
	else
		engine_count(engine, COUNTER_SEND_DROPS, 1);
	traffic_count_sent(engine, outgoing->tally);
}

int route_prepare(struct qp *qp, const struct ibv_qp_attr *attr)
{
	struct engine *engine = qp->engine;
	struct block_owner owner = directory_owner(engine->session.directory, attr->dest_qp_num);
	struct link *link;
	int error;

	if (engine->roce && leaves_fabric(engine, attr->dest_qp_num, &attr->ah_attr)) {
		qp->trail = (struct trail){ 0 };
		return roce_connect(qp, &attr->ah_attr.grh.dgid, attr->path_mtu);
	}
	error = obstacle(engine, owner, &attr->ah_attr) ? 0 :
							  obtain_link(engine, owner.process, &link);
	if (error && error != -ENOENT)
		return error;
	roce_disconnect(qp);
	return 0;
}

bool route_admits(const struct qp *qp, const struct link *link)
{
	/* The transport has a better reason to give for a QP that is not ready. */
	return qp->transport.service == SERVICE_UD || !transport_is_receiving(&qp->transport) ||
	       (!qp->remote && host_has_gid(&qp->engine->session.directory->hosts[link->host],
					    &qp->transport.attr.ah_attr.grh.dgid));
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
		obtain_link(engine, peer, &link);
	return link;
}

struct view_qp route_peer_view(const struct engine *engine, const struct link *link,
			       uint32_t number)
{
	return atomic_load(&link->view->qps[view_index(engine, number)]);
}

bool route_answer_may_come(const struct qp *qp)
{
	const struct link *link = links_find(&qp->engine->links, qp->trail.peer);

	if (!link)
		return false;
	/* A peer marks its debt before it releases the slot, so this order cannot miss both. */
	if (link_has_unconsumed(link, qp->trail.position))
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

bool route_directly(struct transport *transport, const struct send_wqe *wqe)
{
	struct qp *qp = qp_of_transport(transport);
	struct engine *engine = qp->engine;
	struct link *link = route_peer_link(qp);
	struct iovec local[MAX_SGE];
	struct direct_request request;

	if (!link || !wqe->length || wqe->length > DIRECT_MAX_LENGTH ||
	    !direct_is_worthwhile(&engine->links, link))
		return false;
	request = (struct direct_request){
		.qpn = qp->numbered.number,
		.dest_index = view_index(engine, transport->attr.dest_qp_num),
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
