/* Decides whether a request may go by direct copy, and describes it to link/direct/copy.c. */
#include "device/barrier.h"
#include "device/route_internal.h"
#include "device/stats/port_counters.h"
#include "link/direct/copy.h"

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
static bool path_is_intact(const struct qp *qp, const struct ring_pair *pair)
{
	const struct engine *engine = qp->engine;
	const struct directory *directory = engine->session.directory;
	const struct ibv_qp_attr *attr = &qp->transport.attr;
	uint16_t peer_index = route_peer_pkey_index(engine, pair, attr->dest_qp_num);

	return qp->own_lid == session_lid(&engine->session) &&
	       !obstacle(engine, directory_owner(directory, attr->dest_qp_num), &attr->ah_attr) &&
	       pkeys_match(session_host(&engine->session)->pkeys[attr->pkey_index],
			   directory->hosts[pair->host].pkeys[peer_index]) &&
	       !path_break_find_to_peer(qp);
}

bool route_directly(struct transport *transport, const struct send_wqe *wqe)
{
	struct qp *qp = qp_of_transport(transport);
	struct engine *engine = qp->engine;
	uint32_t dest_index = view_index(engine, transport->attr.dest_qp_num);
	struct ring_pair *pair = route_peer_pair(qp);
	struct iovec local[MAX_SGE];
	struct direct_request request;

	if (pair)
		pair = side_find(pair, ends_to(qp, lane_shown(pair, dest_index)));
	/* A peer revokes copies only on the links that it has opened. */
	if (!pair || (pair != pair->main && !ring_consumed(&pair->out)))
		return false;
	if (!wqe->length || wqe->length > DIRECT_MAX_LENGTH ||
	    !direct_is_worthwhile(&engine->rings, pair) || !path_is_intact(qp, pair))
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
	if (!request.local_count || !direct_copy(&engine->rings, pair, &request))
		return false;
	engine_count(engine, COUNTER_DIRECT_COPIES, 1);
	engine_count(engine, COUNTER_DIRECT_BYTES, wqe->length);
	traffic_count_direct(engine, pair->host, transport, wqe);
	return true;
}
