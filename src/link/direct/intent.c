#include "link/direct/intent.h"

uint64_t direct_translate(const struct process_view *view, const struct direct_request *request)
{
	const struct send_wqe *wqe = request->wqe;
	const struct view_key *key;
	struct view_qp qp;
	uint64_t address;

	if (request->slot >= VIEW_KEYS || request->dest_index >= PROCESS_NUMBERS)
		return 0;
	key = &view->keys[request->slot];
	qp = atomic_load(&view->qps[request->dest_index]);
	if (qp.peer_qpn != request->qpn || !qp.is_established ||
	    qp.mtu_shift != request->mtu_shift || !(qp.access & request->access))
		return 0;
	if (key->key != wqe->remote.rkey || key->pd != qp.domain ||
	    !(key->access & request->access) ||
	    !range_within(wqe->remote.va, wqe->length, key->iova, key->length))
		return 0;
	address = key->address + (wqe->remote.va - key->iova);
	return key->key == wqe->remote.rkey ? address : 0;
}

static pid_t own_thread_id(const struct session *session)
{
	/* A forked child inherits these, but joins the fabric with a thread of its own. */
	static _Thread_local struct {
		uint32_t life;
		pid_t id;
	} known __attribute__((tls_model("initial-exec")));
	uint32_t life = atomic_load_explicit(&session->view->life, memory_order_relaxed);

	if (known.life != life) {
		known.life = life;
		known.id = gettid();
	}
	return known.id;
}

uint64_t intent_begin(const struct rings *rings, struct ring_pair *pair,
		      const struct direct_request *request)
{
	struct direct_intent *intent = &pair->out.ring->intent;
	uint32_t life;

	atomic_store_explicit(&intent->thread, own_thread_id(rings->session), memory_order_relaxed);
	atomic_store(&intent->sequence,
		     atomic_load_explicit(&intent->sequence, memory_order_relaxed) | 1);
	life = atomic_load(&pair->view->life);
	/* A spoilt view must not send us into some other process. */
	if (!life || life != pair->main->life || life & FUTEX_OWNER_DIED)
		return 0;
	return direct_translate(pair->view, request);
}
