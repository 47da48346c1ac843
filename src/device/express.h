/*
 * Takes the packets of transport/express.h to and from the ring, in under half the instructions.
 * Each function returns false, having done nothing, if the case is at all unusual.
 */
#pragma once

#include "device/progress/internal.h"
#include "device/queues/cq.h"
#include "device/route_internal.h"
#include "device/stats/port_counters.h"
#include "transport/express.h"

/* Capture and faults put their own ops in between, and the checker watches every packet. */
static inline bool is_watched(const struct qp *qp)
{
	return qp->transport.ops != &qp_transport_ops || observer;
}

static inline bool express_send(struct qp *qp)
{
	struct transport *transport = &qp->transport;
	struct send_wqe *wqe = send_queue_at(&transport->sq, transport->sq.next);
	const void *data = express_source(transport, wqe);
	struct ring_pair *pair = qp->trail.track.pair;
	struct lane *lane = qp_lane(qp);
	struct packet *packet;
	void *payload;

	if (unlikely(!data || is_watched(qp) || list_linked(&qp->schedule.turn) ||
		     !track_holds(qp) || !list_empty(&pair->waiting)))
		return false;
	payload = ring_make_room(&pair->out, wqe->length, false);
	if (unlikely(!payload))
		return false;
	packet = &ring_next_slot(&pair->out)->packet;
	express_describe(packet, transport, wqe);
	traffic_count_sent(lane->shown,
			   frame_tally_single(packet, transport->attr.ah_attr.is_global));
	pair_note_place(pair, &qp->trail.request);
	pair_note_place(pair, &qp->trail.packet);
	memcpy(payload, data, wqe->length);
	commit(lane, pair, wqe->length);
	express_sent(transport, wqe);
	give_ticks(qp);
	return true;
}

static inline bool express_receive(struct qp *qp, const struct ring_pair *pair,
				   const struct arrival *arrival)
{
	struct transport *transport = &qp->transport;
	void *target = express_target(transport, arrival);
	struct cq *cq = target ? to_cq(qp->ibv.qp_base.recv_cq) : NULL;
	struct completion *entry;

	if (unlikely(!target || is_watched(qp) || qp->admitted_peer != pair->peer ||
		     !cq_is_plain(cq)))
		return false;
	key_copy_in_order(target, arrival->payload, arrival->packet.length);
	entry = cq_append(cq, &transport->rq->freed, 1);
	express_received(transport, arrival, &entry->wc);
	transport->rq->stats->taken = (uint16_t)transport->rq->taken;
	traffic_count_received(
		engine_counters(qp->engine),
		frame_tally_single(&arrival->packet, transport->attr.ah_attr.is_global));
	touch(qp);
	return true;
}
