#include "link/direct/shortcut.h"

#include "link/direct/copy.h"
#include "link/port_counters.h"
#include "link/ring/lane_rings.h"

/* The lane is held meanwhile, and this is about a millisecond's worth. */
#define MAX_LENGTH (8U * 1024 * 1024)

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
		if (!entry || !key_pointer(entry, sge->addr))
			return 0;
		iovecs[count++] = (struct iovec){ key_pointer(entry, sge->addr), sge->length };
	}
	return count;
}

/* Packets have gone to and fro on this connection. Returns whether they still would. */
static bool path_is_intact(const struct rings *rings, const struct flow *flow,
			   const struct ring_pair *pair, struct block_owner owner)
{
	const struct directory *directory = rings->session->directory;
	const struct ibv_qp_attr *attr = &flow->transport->attr;
	uint16_t peer_index = rings_peer_pkey_index(rings, pair, attr->dest_qp_num);

	/* Only packets arm an alternate path, and tell the peer of a migration. */
	return attr->path_mig_state == IBV_MIG_MIGRATED &&
	       flow->own_lid == directory_lid(directory, flow->host) &&
	       !path_misaddressed(directory, flow, owner, &attr->ah_attr) &&
	       pkeys_match(directory->hosts[flow->host].pkeys[attr->pkey_index],
			   directory->hosts[owner.host].pkeys[peer_index]) &&
	       !rings_find_break(rings, flow);
}

static bool both_allow(const struct process_view *own, const struct process_view *theirs)
{
	return own != theirs && own->pid_namespace && own->pid_namespace == theirs->pid_namespace &&
	       !own->needs_packets && !theirs->needs_packets;
}

/* The peer's view must then also plainly grant the access, which direct_copy() sees to. */
static bool may_copy(const struct rings *rings, struct ring_pair *pair, const struct send_wqe *wqe)
{
	/* A peer revokes copies only on the pairs that it has opened. */
	return pair && (pair == pair->main || ring_consumed(&pair->out)) && wqe->length &&
	       wqe->length <= MAX_LENGTH && both_allow(rings->session->view, pair->view) &&
	       direct_is_worthwhile(pair);
}

bool direct_try(struct rings *rings, const struct flow *flow, const struct send_wqe *wqe)
{
	const struct transport *transport = flow->transport;
	uint32_t dest_index = rings_view_index(rings, transport->attr.dest_qp_num);
	struct ring_pair *pair = rings_peer_of(rings, flow);
	struct iovec local[MAX_SGE];
	struct direct_request request;
	struct block_owner owner;

	if (pair)
		pair = side_find(pair, ends_between(flow, pair, dest_index));
	if (!may_copy(rings, pair, wqe))
		return false;
	owner = path_owner(rings->session->directory, flow, transport->attr.dest_qp_num,
			   &transport->attr.ah_attr);
	if (!path_is_intact(rings, flow, pair, owner))
		return false;
	request = (struct direct_request){
		.qpn = flow_qpn(flow),
		.dest_index = dest_index,
		.mtu_shift = transport->mtu_shift,
		.rkey = wqe->remote.rkey,
		.length = wqe->length,
		.va = wqe->remote.va,
		.is_write = wqe->opcode == IBV_WR_RDMA_WRITE,
		.local = local,
		.local_count = local_iovecs(transport, wqe, local),
	};
	if (!request.local_count || !direct_copy(rings, pair, &request))
		return false;
	flow_count(flow, COUNTER_DIRECT_COPIES, 1);
	flow_count(flow, COUNTER_DIRECT_BYTES, wqe->length);
	port_count_direct(rings->session->view, flow, owner.host, wqe);
	return true;
}
