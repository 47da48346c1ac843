#include "link/direct/shortcut.h"

#include "base/restartable.h"
#include "link/direct/copy.h"
#include "link/direct/mapped.h"
#include "link/port_counters.h"
#include "link/ring/lane_rings.h"

/* The lane is held meanwhile, and this is about a millisecond's worth. */
#define MAX_LENGTH (8U * 1024 * 1024)

/* A request of this length counts for two small ones towards mapping its region. */
#define WEIGHT_BYTES (32U * 1024)

static uint32_t remote_access(const struct send_wqe *wqe)
{
	if (wqe->opcode == IBV_WR_RDMA_WRITE)
		return IBV_ACCESS_REMOTE_WRITE;
	return wqe->opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;
}

/* Returns how many iovecs describe the request's own memory, or 0 if that is at all unusual. */
static size_t local_iovecs(const struct transport *transport, const struct send_wqe *wqe,
			   struct iovec *iovecs, bool is_for_kernel)
{
	uint32_t access = wqe->opcode == IBV_WR_RDMA_WRITE ? 0 : IBV_ACCESS_LOCAL_WRITE;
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
		if (!entry || !key_pointer(entry, sge->addr) ||
		    (!is_for_kernel && entry->backing != BACKING_MAPPED))
			return 0;
		iovecs[count++] = (struct iovec){ key_pointer(entry, sge->addr), sge->length };
	}
	return count;
}

/* Where a connection's packets go. */
struct route {
	struct ring_pair *pair;
	uint32_t dest_index; /* Of the peer's QP in its view. */
	uint16_t host; /* Its port. */
};

/* Returns false unless packets would get there and back. */
static bool find_route(const struct rings *rings, const struct flow *flow, struct route *route)
{
	const struct directory *directory = rings->session->directory;
	const struct ibv_qp_attr *attr = &flow->transport->attr;
	struct ring_pair *pair = flow->ring.pair;
	struct block_owner owner;

	if (likely(rings_route_holds(rings, flow, attr->ah_attr.dlid) &&
		   !directory_path_breaks(directory, flow->ring.target, flow->host))) {
		*route = (struct route){ pair,
					 (uint32_t)(flow->ring.their_lane - pair->view->qp_lanes),
					 flow->ring.target };
		return true;
	}
	pair = rings_peer_of(rings, flow);
	if (!pair)
		return false;
	owner = path_owner(directory, flow, attr->dest_qp_num, &attr->ah_attr);
	route->dest_index = rings_view_index(rings, attr->dest_qp_num);
	route->pair = side_find(pair, ends_between(flow, pair, route->dest_index));
	route->host = owner.host;
	return route->pair && !path_misaddressed(directory, flow, owner, &attr->ah_attr) &&
	       !rings_find_break(rings, flow);
}

/* Packets have been taken on this connection. Returns whether they still would. */
static bool would_be_admitted(const struct rings *rings, const struct flow *flow,
			      const struct route *route)
{
	const struct directory *directory = rings->session->directory;
	const struct ibv_qp_attr *attr = &flow->transport->attr;
	uint16_t peer_index = route->pair->view->pkey_indexes[route->dest_index] % MAX_PKEYS;

	/* Only packets arm an alternate path, and tell the peer of a migration. */
	return attr->path_mig_state == IBV_MIG_MIGRATED &&
	       flow->own_lid == directory_lid(directory, flow->host) &&
	       pkeys_match(directory->hosts[flow->host].pkeys[attr->pkey_index],
			   directory->hosts[route->host].pkeys[peer_index]);
}

static bool both_allow(const struct process_view *own, const struct process_view *theirs)
{
	return own != theirs && own->pid_namespace && own->pid_namespace == theirs->pid_namespace &&
	       !own->needs_packets && !theirs->needs_packets;
}

/* The peer's view must then also plainly grant the access, which intent_begin() sees to. */
static inline bool may_copy(const struct rings *rings, const struct flow *flow,
			    const struct send_wqe *wqe, struct route *route)
{
	/* A peer revokes copies only on the pairs that it has opened. */
	return wqe->length && wqe->length <= MAX_LENGTH && find_route(rings, flow, route) &&
	       both_allow(rings->session->view, route->pair->view) &&
	       (route->pair == route->pair->main || ring_consumed(&route->pair->out)) &&
	       would_be_admitted(rings, flow, route);
}

static inline void describe(struct direct_request *request, const struct flow *flow,
			    const struct send_wqe *wqe, const struct route *route)
{
	*request = (struct direct_request){
		.qpn = flow_qpn(flow),
		.dest_index = route->dest_index,
		.slot = key_slot(route->pair->view->key_secret, wqe->remote.rkey),
		.access = remote_access(wqe),
		.mtu_shift = flow->transport->mtu_shift,
		.wqe = wqe,
	};
}

/* Only a request that the peer allows counts towards mapping its region. */
static const struct peer_region *find_mapped(struct ring_pair *pair,
					     const struct direct_request *request, uint32_t weight)
{
	const struct peer_region *region = regions_find(&pair->regions, pair->view, request->slot);

	if (unlikely(!region) && restartable_is_available() &&
	    direct_translate(pair->view, request))
		region = regions_use(pair, request->slot, weight);
	return region && region->attachment.pieces ? region : NULL;
}

static bool apply_atomic(const struct rings *rings, const struct flow *flow, struct ring_pair *pair,
			 const struct peer_region *region, const struct direct_request *request,
			 struct send_wqe *wqe)
{
	uint64_t original;

	if (!mapped_atomic(rings, pair, region, request, &original))
		return false;
	if (!sges_scatter(&flow->transport->keys, wqe->sges, 0, ATOMIC_SIZE, &original))
		wqe->status = IBV_WC_LOC_PROT_ERR;
	return true;
}

static bool kernel_should_copy(const struct flow *flow, struct ring_pair *pair,
			       const struct direct_request *request)
{
	const struct send_queue *sq = &flow->transport->sq;

	return request->access != IBV_ACCESS_REMOTE_ATOMIC && sq->posted == sq->done + 1 &&
	       direct_is_worthwhile(pair);
}

__attribute__((flatten)) bool direct_try(struct rings *rings, const struct flow *flow,
					 struct send_wqe *wqe)
{
	const struct peer_region *region;
	struct direct_request request;
	struct iovec local[MAX_SGE];
	struct route route;
	bool is_done;

	if (!may_copy(rings, flow, wqe, &route))
		return false;
	describe(&request, flow, wqe, &route);
	region = find_mapped(route.pair, &request, 1 + wqe->length / WEIGHT_BYTES);
	if (!region && !kernel_should_copy(flow, route.pair, &request))
		return false;
	request.local = local;
	request.local_count = local_iovecs(flow->transport, wqe, local, !region);
	if (!request.local_count)
		return false;
	if (!region)
		is_done = direct_copy(rings, route.pair, &request);
	else if (request.access == IBV_ACCESS_REMOTE_ATOMIC)
		is_done = apply_atomic(rings, flow, route.pair, region, &request, wqe);
	else
		is_done = mapped_copy(rings, route.pair, region, &request);
	if (!is_done)
		return false;
	flow_count(flow, COUNTER_DIRECT_COPIES, 1);
	flow_count(flow, COUNTER_DIRECT_BYTES, wqe->length);
	port_count_direct(rings->session->view, flow, route.host, wqe);
	return true;
}

bool direct_is_mapped(struct rings *rings, const struct flow *flow, const struct send_wqe *wqe)
{
	struct direct_request request;
	struct route route;

	if (!may_copy(rings, flow, wqe, &route))
		return false;
	describe(&request, flow, wqe, &route);
	return find_mapped(route.pair, &request, REGION_TRIAL_WEIGHT);
}
