/* The requester's other half: responses, timers and retries. */
#include "base/clock.h"
#include "base/log.h"
#include "transport/internal.h"

#define RNR_RETRY_FOREVER 7

/*
 * Over a network we cannot tell a dead peer from one that waits for a core, and probes do the
 * recovering. So, like ConnectX adapters, we take a shorter timeout to be this one: 268 ms.
 */
#define MIN_PACED_TIMEOUT 16

static struct send_wqe *oldest(const struct transport *transport)
{
	return send_queue_at(&transport->sq, transport->sq.done);
}

/* Makes the first unacknowledged PSN the next to be sent. */
static void resume_at_unacked(struct transport *transport)
{
	struct requester *requester = &transport->requester;
	struct send_queue *sq = &transport->sq;

	sq->next = sq->done;
	requester->next_psn = requester->unacked_psn;
	requester->reads_out = 0;
	requester->offset = 0;
	if (sq->done != sq->started)
		requester->offset =
			psn_distance(oldest(transport)->first_psn, requester->unacked_psn)
			<< transport->mtu_shift;
	if (transport->pacer.path)
		pacer_recount(transport);
}

/* Makes the last PSN that was sent, which is not acknowledged, the next. */
static void step_back(struct transport *transport)
{
	struct requester *requester = &transport->requester;
	const struct send_wqe *wqe;

	if (!requester->offset)
		transport->sq.next--;
	wqe = send_queue_at(&transport->sq, transport->sq.next);
	requester->next_psn = psn_add(requester->next_psn, PSN_MASK);
	requester->offset = psn_distance(wqe->first_psn, requester->next_psn)
			    << transport->mtu_shift;
	requester->reads_out -= request_kind(wqe)->wants_reply;
	pacer_recount(transport);
}

static void retry(struct transport *transport, const char *cause)
{
	struct requester *requester = &transport->requester;

	if (requester->retries >= transport->attr.retry_cnt &&
	    transport->attr.path_mig_state == IBV_MIG_ARMED)
		transport->ops->migrate(transport);
	else if (requester->retries++ >= transport->attr.retry_cnt) {
		log_fault(RULE_RETRY_EXCEEDED, transport->keys.qpn,
			  "gave up on PSN %u to qp 0x%x at LID %u after %u retries: %s",
			  requester->unacked_psn, transport->attr.dest_qp_num,
			  transport->attr.ah_attr.dlid, transport->attr.retry_cnt, cause);
		completer_fail(transport, IBV_WC_RETRY_EXC_ERR);
		return;
	}
	transport->ops->count(transport, INCIDENT_RETRANSMISSION);
	if (transport->pacer.path)
		pacer_note_loss(transport);
	requester->recovering = true;
	requester->deadline_ns = 0;
	resume_at_unacked(transport);
}

/* Every packet that follows a gap shows the gap again, and that is only one loss. */
static void retry_once(struct transport *transport, const char *cause)
{
	if (!transport->requester.recovering)
		retry(transport, cause);
}

/* Moves past @count PSNs of the oldest request, and completes it if they are its last. */
static inline void retire(struct transport *transport, uint32_t count, bool is_last)
{
	struct requester *requester = &transport->requester;
	bool overtakes = count > psn_distance(requester->unacked_psn, requester->next_psn);

	requester->unacked_psn = psn_add(requester->unacked_psn, count);
	requester->retries = requester->rnr_retries = 0;
	requester->acknowledged = true;
	requester->recovering = false;
	requester->rnr_wait_ns = 0;
	requester->deadline_ns = 0;
	if (is_last)
		completer_succeed(transport);
	/* After going back, a late answer can cover more than has been sent again. */
	if (unlikely(overtakes))
		resume_at_unacked(transport);
}

/* Takes every PSN before @end as executed. Returns false if a reply to one of them was lost. */
static inline bool retire_until(struct transport *transport, uint32_t end)
{
	struct requester *requester = &transport->requester;

	while (requester->unacked_psn != end) {
		const struct send_wqe *wqe = oldest(transport);
		uint32_t covered = psn_distance(requester->unacked_psn, end);
		uint32_t left = psn_count(wqe->length, transport->mtu_shift) -
				psn_distance(wqe->first_psn, requester->unacked_psn);

		if (request_kind(wqe)->wants_reply) {
			retry_once(transport, "responses were lost");
			return false;
		}
		retire(transport, min_u32(covered, left), covered >= left);
	}
	return true;
}

/* The encoding runs 0.01, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12 ms and so on, and 0 is the longest. */
static uint32_t rnr_wait_ns(unsigned int code)
{
	unsigned int step = code ? code : 32;

	return step == 1 ? 10000 : (step % 2 ? 30000U : 20000U) << (step / 2 - 1);
}

static void wait_for_receiver(struct transport *transport, uint8_t syndrome)
{
	struct requester *requester = &transport->requester;

	if (requester->rnr_wait_ns)
		return;
	transport->ops->count(transport, INCIDENT_RNR_NAK);
	if (transport->attr.rnr_retry != RNR_RETRY_FOREVER &&
	    requester->rnr_retries++ >= transport->attr.rnr_retry) {
		log_fault(RULE_RNR_RETRY_EXCEEDED, transport->keys.qpn,
			  "qp 0x%x still has no receive posted after %u retries",
			  transport->attr.dest_qp_num, transport->attr.rnr_retry);
		completer_fail(transport, IBV_WC_RNR_RETRY_EXC_ERR);
		return;
	}
	requester->retries = 0;
	requester->rnr_wait_ns = rnr_wait_ns(syndrome & ~SYNDROME_TYPE_MASK);
	requester->deadline_ns = 0;
	resume_at_unacked(transport);
}

static enum ibv_wc_status status_of_nak(uint8_t syndrome)
{
	switch (syndrome) {
	case SYNDROME_INVALID_REQUEST:
		return IBV_WC_REM_INV_REQ_ERR;
	case SYNDROME_ACCESS_ERROR:
		return IBV_WC_REM_ACCESS_ERR;
	case SYNDROME_OPERATION_ERROR:
		return IBV_WC_REM_OP_ERR;
	default:
		return IBV_WC_BAD_RESP_ERR;
	}
}

static void receive_acknowledgement(struct transport *transport, const struct packet *packet)
{
	uint8_t syndrome = aeth_syndrome(packet->aeth);
	bool is_ack = (syndrome & SYNDROME_TYPE_MASK) == SYNDROME_TYPE_ACK;

	/* An ACK covers its own PSN, and a NAK only those before it. */
	if (!retire_until(transport, psn_add(packet->psn, is_ack)) || is_ack)
		return;
	if ((syndrome & SYNDROME_TYPE_MASK) == SYNDROME_TYPE_RNR) {
		wait_for_receiver(transport, syndrome);
	} else if (syndrome == SYNDROME_SEQUENCE_ERROR) {
		transport->ops->count(transport, INCIDENT_SEQUENCE_NAK);
		retry_once(transport, "packets were lost");
	} else {
		log_fault(RULE_COMPLETION_FAILED, transport->keys.qpn,
			  "qp 0x%x refused PSN %u with syndrome 0x%x; its process knows why",
			  transport->attr.dest_qp_num, packet->psn, syndrome);
		completer_fail(transport, status_of_nak(syndrome));
	}
}

static enum ibv_wc_status bad_response(const struct transport *transport,
				       const struct packet *packet)
{
	if (packet->mtu_shift != transport->mtu_shift)
		log_fault(RULE_MTU_MISMATCH, transport->keys.qpn,
			  "a response sent at path MTU %u does not fit path MTU %u",
			  1U << (packet->mtu_shift & 31), 1U << transport->mtu_shift);
	else
		log_fault(
			RULE_COMPLETION_FAILED, transport->keys.qpn,
			"a response with opcode 0x%x and %u bytes does not fit the request at PSN %u",
			packet->opcode, packet->length, packet->psn);
	return IBV_WC_BAD_RESP_ERR;
}

/* Checks a response against the oldest request, and places its data. */
static enum ibv_wc_status place_response(struct transport *transport, const struct arrival *arrival,
					 unsigned int traits)
{
	const struct packet *packet = &arrival->packet;
	const struct send_wqe *wqe = oldest(transport);
	uint32_t offset = psn_distance(wqe->first_psn, packet->psn) << transport->mtu_shift;
	bool is_atomic = opcode_operation(packet->opcode) == OP_ATOMIC_ACKNOWLEDGE;
	uint32_t length = is_atomic ? ATOMIC_SIZE : packet->length;
	const void *data = is_atomic ? (const void *)&packet->original : arrival->payload;
	uint32_t left = wqe->opcode == IBV_WR_ATOMIC_WRITE ?
				0 :
				request_part_end(transport, wqe, offset) - offset;

	if (is_atomic != (wqe->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
			  wqe->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) ||
	    !request_kind(wqe)->wants_reply || !packet_fits_mtu(transport, packet, traits) ||
	    (traits & IS_LAST ? length != left : length >= left) || (is_atomic && packet->length))
		return bad_response(transport, packet);
	return sges_scatter(&transport->keys, wqe->sges, offset, length, data) ?
		       IBV_WC_SUCCESS :
		       IBV_WC_LOC_PROT_ERR;
}

static void receive_response(struct transport *transport, const struct arrival *arrival,
			     unsigned int traits)
{
	const struct packet *packet = &arrival->packet;
	uint32_t count = psn_count(packet->length, transport->mtu_shift);
	const struct send_wqe *wqe;
	enum ibv_wc_status status;

	if (!retire_until(transport, packet->psn & PSN_MASK))
		return;
	status = place_response(transport, arrival, traits);
	if (status) {
		completer_fail(transport, status);
		return;
	}
	wqe = oldest(transport);
	transport->requester.reads_out -= !!(traits & IS_LAST);
	retire(transport, count,
	       psn_distance(wqe->first_psn, packet->psn) + count ==
		       psn_count(wqe->length, transport->mtu_shift));
}

void completer_receive(struct transport *transport, const struct arrival *arrival,
		       unsigned int traits)
{
	const struct requester *requester = &transport->requester;
	const struct packet *packet = &arrival->packet;
	uint32_t unacked_psn = requester->unacked_psn;

	/* An answer to a PSN that is not outstanding is a duplicate, or a ghost. */
	if (psn_distance(unacked_psn, packet->psn) >=
	    psn_distance(unacked_psn, requester->fresh_psn)) {
		transport->ops->count(transport, INCIDENT_DROP);
		return;
	}
	if (opcode_operation(packet->opcode) == OP_ACKNOWLEDGE)
		receive_acknowledgement(transport, packet);
	else
		receive_response(transport, arrival, traits);
	if (unlikely(transport->pacer.path))
		pacer_note_answer(transport, psn_distance(unacked_psn, requester->unacked_psn));
}

static uint64_t tick_retries(struct transport *transport, uint64_t now_ns, bool answer_may_come)
{
	struct requester *requester = &transport->requester;
	uint64_t timeout_ns = UINT64_C(4096)
			      << max_u32(transport->attr.timeout,
					 transport->pacer.path ? MIN_PACED_TIMEOUT : 0);

	if (!transport_needs_ticks(transport) ||
	    (!transport->attr.timeout && !requester->rnr_wait_ns))
		return NEVER;
	if (!requester->deadline_ns) {
		/* After going back, nothing is in flight until the link has room again. */
		bool is_in_flight = requester->next_psn != requester->unacked_psn;

		if ((answer_may_come || !is_in_flight) && !requester->rnr_wait_ns)
			return NEVER;
		requester->deadline_ns =
			now_ns + (requester->rnr_wait_ns ? requester->rnr_wait_ns : timeout_ns);
	}
	if (now_ns < requester->deadline_ns)
		return requester->deadline_ns;

	if (requester->rnr_wait_ns) {
		requester->rnr_wait_ns = 0;
		requester->deadline_ns = 0;
	} else {
		transport->ops->count(transport, INCIDENT_ACK_TIMEOUT);
		retry(transport,
		      "no answer came; is the peer alive, in RTR, and expecting that PSN?");
	}
	/* What is sent again needs a tick to start its timer. */
	return now_ns;
}

/* A probe is no retry: it counts against no limit, and leaves the timer running. */
static uint64_t tick_probes(struct transport *transport, uint64_t now_ns)
{
	enum probe probe = pacer_probe(transport, now_ns);

	if (probe == PROBE_NONE)
		return pacer_watch(transport, now_ns);
	transport->ops->count(transport, INCIDENT_RETRANSMISSION);
	if (probe == PROBE_NEWEST)
		step_back(transport);
	else
		resume_at_unacked(transport);
	return NEVER;
}

uint64_t transport_tick(struct transport *transport, uint64_t now_ns, bool answer_may_come)
{
	uint64_t deadline_ns = tick_retries(transport, now_ns, answer_may_come);

	return transport->pacer.path ? min_u64(deadline_ns, tick_probes(transport, now_ns)) :
				       deadline_ns;
}
