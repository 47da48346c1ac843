#include "check/races/races.h"

#include "check/races/clock.h"
#include "check/races/fences.h"
#include "check/races/flags.h"
#include "check/races/ipc.h"
#include "check/races/remote.h"
#include "check/races/stores.h"
#include "check/rules/buffers.h"
#include "check/watched.h"

void races_start(struct engine *engine)
{
	own_clock_start(inspect_own_process(engine));
	requests_start();
	remote_start();
	fences_start();
	flags_start();
	stores_start();
	ipc_start(inspect_race_streams(engine));
}

void races_stop(void)
{
	ipc_stop();
}

void races_conclude(void)
{
	flags_conclude();
}

void races_call_enter(void)
{
	ipc_review();
}

/* The program is about to get something that was sent at @time_ns, and may be an answer. */
static void note_answer(uint64_t time_ns)
{
	stores_answered(time_ns);
	flags_answered(time_ns);
}

/* The same for something that may tell it anything. */
static void note_unknown_answer(void)
{
	uint64_t now_ns = clock_now_ns();

	own_clock_join_all(now_ns);
	note_answer(now_ns);
}

static void finish_requests(struct tracked_qp *tracked, const struct qp_info *qp, uint32_t end)
{
	uint64_t now_ns = clock_now_ns();

	for (; (int32_t)(end - tracked->finished) > 0; tracked->finished++) {
		struct tracked_request *request = request_at(tracked, tracked->finished);

		fences_request_finished(request);
		requests_finish(request, qp, now_ns);
	}
}

/* For a QP that has failed, drained or ended. The program has many ways to learn of that. */
static void finish_all_requests(struct tracked_qp *tracked, const struct qp_info *qp)
{
	finish_requests(tracked, qp, qp->sq.posted);
	stores_forget(tracked, qp);
}

void races_send_posted(const struct qp_info *qp)
{
	const struct send_info send = inspect_send(qp, qp->sq.posted - 1);
	struct tracked_qp *tracked = qp->object->history.races;
	struct tracked_request *request;

	if (unlikely(!tracked)) {
		tracked = requests_track(qp);
		if (!tracked)
			return;
		tracked->finished = tracked->verified = qp->sq.posted - 1;
	}
	/* A CQ that overruns frees slots with no poll. */
	if (unlikely((int32_t)(qp->sq.freed - tracked->finished) > 0)) {
		finish_requests(tracked, qp, qp->sq.freed);
		tracked->verified = qp->sq.posted - 1;
	}
	request = requests_add(tracked, qp, &send);
	fences_request_posted(request, qp, &send);
	flags_request_posted(request, qp, &send);
	stores_request_posted(request, qp, &send);
}

void races_receive_posted(const struct object *owner)
{
	stores_receive_posted(owner, watched_engine);
}

static bool is_that_of(const struct race_request *request, const struct packet *packet,
		       unsigned int traits)
{
	if (traits & IS_SEND)
		return opcode_is_send(request->opcode);
	return !opcode_is_send(request->opcode) && request->remote_address == packet->va &&
	       (request->opcode == IBV_WR_RDMA_READ) == !!(traits & IS_READ);
}

static void request_arrived(struct tracked_qp *tracked, const struct qp_info *qp,
			    const struct packet *packet, unsigned int traits)
{
	const struct peer_info peer =
		qp->type == IBV_QPT_RC ? inspect_peer(qp) : (struct peer_info){ 0 };
	struct race_request request;
	uint64_t finished_ns;

	if (!peer.view ||
	    !requests_fetch(peer.view, qp->attr->dest_qp_num, packet->psn, &request,
			    &finished_ns) ||
	    !is_that_of(&request, packet, traits)) {
		tracked->message_ns = clock_now_ns();
		if (traits & IS_SEND)
			own_clock_join_all(tracked->message_ns);
		else if (!(traits & IS_READ))
			note_unknown_answer();
		return;
	}
	tracked->message_ns = request.posted_ns;
	remote_request_arrived(tracked, qp, &peer, &request, packet->rkey);
	if (!(traits & IS_READ))
		own_clock_join(&request.clock);
	/* It may be a flag. If it is this process's own, it is no proof of itself. */
	if (traits & (IS_WRITE | IS_ATOMIC))
		note_answer(request.posted_ns - 1);
}

static void response_arrived(const struct qp_info *qp, const struct packet *packet)
{
	for (uint32_t index = qp->sq.done; index != qp->sq.started; index++) {
		const struct send_info send = inspect_send(qp, index);

		if (!opcode_fetches(send.opcode))
			continue;
		if (send.first_psn == packet->psn)
			stores_fetch_begins(qp, index);
		/* With no completion to wait for, the program may be watching the buffer. */
		if (!(send.flags & IBV_SEND_SIGNALED))
			note_unknown_answer();
		return;
	}
}

void races_packet_arrived(const struct qp_info *qp, const struct packet *packet)
{
	unsigned int traits = operation_traits[opcode_operation(packet->opcode)];
	struct tracked_qp *tracked;

	if (traits & IS_RESPONSE) {
		if (opcode_operation(packet->opcode) != OP_ACKNOWLEDGE)
			response_arrived(qp, packet);
		return;
	}
	if (!(traits & IS_FIRST) || !qp->is_receiving ||
	    (qp->type == IBV_QPT_RC && packet->psn != qp->expected_psn))
		return;
	tracked = qp->type == IBV_QPT_XRC_RECV ? NULL : requests_track(qp);
	if (!tracked) {
		note_unknown_answer();
		return;
	}
	if (traits & IS_SEND)
		stores_receive_begins(qp);
	/* A request comes again after an RNR NAK. */
	if (qp->type != IBV_QPT_RC || packet->psn != tracked->arrived_psn)
		request_arrived(tracked, qp, packet, traits);
	tracked->arrived_psn = packet->psn;
}

void races_send_completed(const struct qp_info *qp, const struct ibv_wc *wc, uint32_t index)
{
	struct tracked_qp *tracked = qp->object->history.races;

	if (tracked && wc->status)
		finish_all_requests(tracked, qp);
	else if (tracked)
		stores_fetch_completed(qp, index);
}

void races_receive_completed(const struct qp_info *qp, const struct ibv_wc *wc)
{
	const struct tracked_qp *tracked = qp->object->history.races;

	stores_receive_completed(qp, wc, tracked && !wc->status ? tracked->message_ns : NEVER);
}

static void send_polled(struct tracked_qp *tracked, uint32_t retired, uint32_t poll)
{
	const struct qp_info qp = inspect_qp(tracked->object);

	if (tracked->poll != poll)
		tracked->polled = qp.sq.freed;
	tracked->poll = poll;
	tracked->polled += retired;
	stores_requests_polled(tracked, &qp, tracked->polled);
	finish_requests(tracked, &qp, tracked->polled);
	/* What it has fetched may be a flag that anybody has set. */
	if (opcode_fetches(inspect_send(&qp, tracked->polled - 1).opcode))
		note_unknown_answer();
}

void races_cq_polled(struct object *cq, uint32_t count)
{
	static uint32_t poll;

	poll++;
	for (uint32_t position = 0; position < count; position++) {
		const struct ibv_wc *wc = inspect_completion(cq, position);
		const struct retired_info retired = inspect_retired(cq, position);
		uint64_t message_ns;

		if (wc->status) {
			note_unknown_answer();
		} else if (!(wc->opcode & IBV_WC_RECV)) {
			if (retired.qp && retired.qp->history.races)
				send_polled(retired.qp->history.races, retired.count, poll);
		} else {
			message_ns = stores_receive_polled(watched_engine, cq, position);
			note_answer(message_ns == NEVER ? clock_now_ns() : message_ns);
		}
	}
	cq->history.race_count += count;
}

void races_qp_modified(const struct qp_info *qp)
{
	if (qp->object->history.races && qp->attr->qp_state > IBV_QPS_RTS)
		finish_all_requests(qp->object->history.races, qp);
}

void races_connection_ends(const struct qp_info *qp)
{
	struct tracked_qp *tracked = qp->object->history.races;

	stores_connection_ends();
	if (!tracked)
		return;
	flags_forget(tracked);
	finish_all_requests(tracked, qp);
	remote_forget(tracked);
	requests_untrack(tracked);
}
