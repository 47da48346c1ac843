#include "device/inspect/inspect.h"
#include "device/queues/qp.h"

static const struct qp *qp_of(const struct qp_info *info)
{
	return container_of(info->object, struct qp, object);
}

static struct block_owner owner_of_peer(const struct qp *qp)
{
	return rings_owner_of_peer(qp_rings(qp), qp_flow(qp));
}

struct peer_info inspect_peer(const struct qp_info *info)
{
	const struct qp *qp = qp_of(info);
	const struct ring_pair *pair = rings_peer_of(qp_rings(qp), qp_flow(qp));

	if (!pair)
		return (struct peer_info){ 0 };
	return (struct peer_info){ pair->view, pair->peer,
				   rings_view_index(qp_rings(qp), info->attr->dest_qp_num) };
}

const struct process_view *inspect_view_of(const struct engine *engine, uint32_t process)
{
	const struct ring_pair *pair = rings_find(&engine->links.rings, process);

	return pair ? pair->view : NULL;
}

static const struct ring_pair *last_pair(const struct qp *qp)
{
	return rings_find(qp_rings(qp), qp_flow(qp)->ring.request.peer);
}

const struct process_view *inspect_last_responder(const struct qp_info *qp)
{
	const struct ring_pair *pair = last_pair(qp_of(qp));

	return pair ? pair->view : NULL;
}

bool inspect_answer_may_come(const struct qp_info *qp)
{
	return qp_answer_may_come(qp_of(qp));
}

bool inspect_has_faults(const struct qp_info *qp)
{
	const struct process_view *view = inspect_peer(qp).view;

	return qp->engine->injector || (view && packet_faults_exist(&view->faults));
}

static bool has_new_lid(const struct qp *qp)
{
	const struct directory *directory = qp->engine->session.directory;
	const struct flow *flow = qp_flow(qp);
	struct block_owner peer = owner_of_peer(qp);

	return peer.process && !flow->remote &&
	       (flow->own_lid != directory_lid(directory, flow->host) ||
		!directory_has_lid(directory, peer.host, qp->transport.attr.ah_attr.dlid));
}

static bool has_ended(const struct qp *qp, uint32_t process)
{
	const struct ring_pair *pair = rings_find(qp_rings(qp), process);

	return !directory_has_process(qp->engine->session.directory, process) ||
	       (pair && view_says_dead(pair->view));
}

static void add_peer_qp(struct path_info *path, const struct qp *qp, const struct ring_pair *pair)
{
	const struct directory *directory = qp->engine->session.directory;
	uint32_t number = qp->transport.attr.dest_qp_num;
	struct view_qp shown = rings_peer_qp(qp_rings(qp), pair, number);

	path->peer_qp = (struct peer_qp){ .exists = shown.exists,
					  .has_failed = shown.has_failed,
					  .is_receiving = shown.peer_qpn != 0,
					  .peer_qpn = shown.peer_qpn };
	path->peer_pkey_index = rings_peer_pkey_index(qp_rings(qp), pair, number);
	path->peer_pkey = directory->hosts[owner_of_peer(qp).host].pkeys[path->peer_pkey_index];
}

struct path_info inspect_path(const struct qp_info *info, uint32_t process)
{
	const struct qp *qp = qp_of(info);
	const struct directory *directory = qp->engine->session.directory;
	const struct ring_pair *pair = last_pair(qp);
	struct path_info path = {
		.obstacle = rings_find_break(qp_rings(qp), qp_flow(qp)),
		.has_new_lid = has_new_lid(qp),
		.request_has_left = qp_flow(qp)->ring.request.peer,
		.peer_has_ended = process && has_ended(qp, process),
		/* The host may have its power back by now. */
		.peer_has_lost_power =
			process && directory->lost_power[process_slot(process)] == process,
	};

	if (pair)
		add_peer_qp(&path, qp, pair);
	return path;
}
