#include "check/rules/drops.h"

#include <stdio.h>
#include <string.h>

#include "check/rules/history.h"
#include "check/watched.h"
#include "control/settings/netdev.h"

#define MAX_SUSPECTS 64
#define ENDED_BITS 65536

/*
 * Loss and reordering drop a packet once or twice, and then the right one comes. A requester that
 * gives up has sent the same one this often, and for about as long as our shortest timeout. One
 * with a shorter timeout is known by having used all the tries that there can be.
 */
#define MIN_COPIES 4
#define MIN_SPAN_NS (200 * NS_PER_MS)
#define MAX_TRIES 8
/* After this long, nothing but a QP that is not ready can still come right. */
#define CERTAIN_SPAN_NS NS_PER_S
/* A requester has given up after this many looks with no packet, and this many of its pauses. */
#define QUIET_LOOKS 10
#define QUIET_PAUSES 4

/* Copies of a packet that have been dropped, on a connection that has never worked. */
struct suspect {
	uint32_t addressed; /* The QP number in the packet. 0 is a possible one. */
	uint32_t qpn; /* The QP that it is meant for, or 0 if the entry is free. */
	enum rule rule;
	bool is_response;
	bool is_reported;
	uint8_t gid[16];
	uint32_t psn;

	uint32_t copies;
	uint32_t quiet_looks;
	uint64_t first_ns, last_ns, longest_pause_ns;

	/* Of the QP, which may be gone by the time of the report. */
	enum ibv_qp_state state;
	uint32_t expected_psn;
	uint16_t created, changed;
};

static struct {
	struct suspect suspects[MAX_SUSPECTS];
	uint32_t count;
	/* By QP number: a connection has ended there, so its peer may still be retrying. */
	uint8_t ended[ENDED_BITS / 8];
} drops;

/* NOLINTBEGIN(bugprone-macro-parentheses): @item is a declarator. */
#define for_each_suspect(item) \
	for (struct suspect *item = drops.suspects; item < drops.suspects + drops.count; item++)
/* NOLINTEND(bugprone-macro-parentheses) */

static bool has_ended(uint32_t qpn)
{
	return drops.ended[qpn % ENDED_BITS / 8] & 1U << qpn % 8;
}

static bool is_connected_to(const struct qp_info *qp, const uint8_t *gid)
{
	return qp->is_outside &&
	       !memcmp(qp->attr->ah_attr.grh.dgid.raw, gid, sizeof(union ibv_gid));
}

static void describe(struct report *report, const struct suspect *suspect)
{
	if (suspect->rule == RULE_PEER_NOT_READY)
		finding_begin(
			report, suspect->rule, "",
			"qp 0x%x: dropped every try of a request: the QP was in %s, not in RTR",
			suspect->qpn, suspect->state == IBV_QPS_INIT ? "INIT" : "RESET");
	else if (suspect->rule == RULE_PSN_MISMATCH)
		finding_begin(report, suspect->rule, "",
			      "the peer sends from PSN %u, but qp 0x%x expects %u", suspect->psn,
			      suspect->qpn, suspect->expected_psn);
	else
		finding_begin(report, suspect->rule, "",
			      "the peer sends its %s to qp 0x%x, and no such QP exists; by their "
			      "PSN they are meant for qp 0x%x",
			      suspect->is_response ? "answers" : "requests", suspect->addressed,
			      suspect->qpn);
}

static void report_suspect(struct suspect *suspect)
{
	struct in6_addr address;
	struct report report;

	memcpy(&address, suspect->gid, sizeof(address));
	describe(&report, suspect);
	report.qpn = suspect->qpn;
	snprintf(report.request, sizeof(report.request),
		 "one from %s, with PSN %u, dropped %u times", address_text(&address).bytes,
		 suspect->psn, suspect->copies);
	stack_describe(&report, "QP modified", suspect->changed);
	stack_describe(&report, "QP created", suspect->created);
	finding_submit(&report, suspect->created);
	suspect->is_reported = true;
}

static bool has_used_its_tries(const struct suspect *suspect)
{
	if (!suspect->qpn || suspect->is_reported || suspect->copies < MIN_COPIES)
		return false;
	return suspect->last_ns - suspect->first_ns >= MIN_SPAN_NS ||
	       (suspect->copies >= MAX_TRIES && suspect->rule != RULE_PEER_NOT_READY);
}

/* Returns the entry for such packets, or a free one, or NULL. */
static struct suspect *find_place(uint32_t qpn, bool is_response)
{
	struct suspect *spare = NULL;

	for_each_suspect(suspect) {
		if (suspect->qpn == qpn && suspect->is_response == is_response)
			return suspect;
		if (!suspect->qpn || (!spare && suspect->is_reported))
			spare = suspect;
	}
	return drops.count < MAX_SUSPECTS && (!spare || spare->qpn) ?
		       &drops.suspects[drops.count++] :
		       spare;
}

static void note(const struct qp_info *qp, enum rule rule, const struct packet *packet,
		 const uint8_t *gid, bool is_response)
{
	struct suspect *suspect = find_place(qp->number, is_response);
	uint64_t now_ns = clock_now_ns();

	if (!suspect)
		return;
	/* The oldest request is the one that is tried again. Its answer covers later ones too. */
	if (suspect->qpn != qp->number || suspect->is_response != is_response ||
	    suspect->rule != rule ||
	    (!is_response && psn_distance(suspect->psn, packet->psn) >= PSN_WINDOW)) {
		*suspect = (struct suspect){ .addressed = packet->dest_qpn,
					     .qpn = qp->number,
					     .rule = rule,
					     .is_response = is_response,
					     .psn = packet->psn,
					     .first_ns = now_ns,
					     .last_ns = now_ns };
		memcpy(suspect->gid, gid, sizeof(suspect->gid));
	}
	if (!is_response && packet->psn != suspect->psn)
		return;
	suspect->copies++;
	suspect->quiet_looks = 0;
	suspect->longest_pause_ns = max_u64(suspect->longest_pause_ns, now_ns - suspect->last_ns);
	suspect->last_ns = now_ns;
	suspect->state = qp->attr->qp_state;
	suspect->expected_psn = qp->expected_psn;
	suspect->created = qp->object->history.created;
	suspect->changed = qp->object->history.changed;
	if (rule != RULE_PEER_NOT_READY && now_ns - suspect->first_ns >= CERTAIN_SPAN_NS &&
	    has_used_its_tries(suspect))
		report_suspect(suspect);
}

static void forget(uint32_t qpn, bool is_response)
{
	for_each_suspect(suspect) {
		if (suspect->qpn == qpn && suspect->is_response == is_response)
			suspect->qpn = 0;
	}
}

/* The QP has gone while the requester was still trying, so it might yet have been in time. */
static void forget_if_unready(uint32_t qpn)
{
	for_each_suspect(suspect) {
		if (suspect->qpn == qpn && suspect->rule == RULE_PEER_NOT_READY)
			suspect->qpn = 0;
	}
}

/* Returns 0 unless the packet is of a reliable service. */
static unsigned int reliable_traits(const struct packet *packet)
{
	return opcode_traits(packet->opcode, SERVICE_RC) |
	       opcode_traits(packet->opcode, SERVICE_XRC);
}

void drops_packet_delivered(const struct qp_info *qp, const struct packet *packet,
			    const uint8_t *gid)
{
	struct history *history = &qp->object->history;
	unsigned int traits = reliable_traits(packet);

	if (!traits || !qp->is_reliable)
		return;
	if (traits & IS_RESPONSE) {
		forget(qp->number, true);
	} else if (qp->is_receiving && (qp->has_executed || packet->psn == qp->expected_psn)) {
		/* That holds even if the request has to wait for a receive. */
		history->flags |= QP_WAS_REACHED;
		forget(qp->number, false);
	} else if (qp->attr->qp_state == IBV_QPS_ERR) {
		forget_if_unready(qp->number);
	} else if (traits & IS_FIRST && !(history->flags & QP_WAS_REACHED) &&
		   !has_ended(qp->number)) {
		note(qp, qp->is_receiving ? RULE_PSN_MISMATCH : RULE_PEER_NOT_READY, packet, gid,
		     false);
	}
}

/* Whether the packet is just what @qp has been waiting for since it was connected. */
static bool is_awaited(const struct qp_info *qp, const struct packet *packet, bool is_response)
{
	if (is_response)
		return !qp->was_acknowledged &&
		       psn_distance(qp->unacked_psn, packet->psn) <
			       psn_distance(qp->unacked_psn, qp->fresh_psn);
	return !(qp->object->history.flags & QP_WAS_REACHED) && packet->psn == qp->expected_psn;
}

/* The number may be one of an earlier process's, so only its PSN can tell against a packet. */
void drops_packet_strayed(const struct packet *packet, const uint8_t *gid)
{
	unsigned int traits = reliable_traits(packet);

	forget_if_unready(packet->dest_qpn);
	if (!traits || has_ended(packet->dest_qpn) || history_knows_lost_qp(packet->dest_qpn))
		return;
	for_each_watched_context(context) {
		for_each_object(object, context, OBJECT_QP) {
			const struct qp_info qp = inspect_qp(object);

			if (qp.is_reliable && qp.is_receiving && is_connected_to(&qp, gid) &&
			    is_awaited(&qp, packet, traits & IS_RESPONSE)) {
				note(&qp, RULE_QPN_MISMATCH, packet, gid, traits & IS_RESPONSE);
				return;
			}
		}
	}
}

void drops_qp_connected(const struct qp_info *qp)
{
	for_each_suspect(suspect) {
		if (suspect->qpn != qp->number || suspect->rule != RULE_PEER_NOT_READY)
			continue;
		/* The packets were not its peer's, or the next try may well be in time. */
		if (!is_connected_to(qp, suspect->gid) ||
		    clock_now_ns() - suspect->last_ns <= QUIET_PAUSES * suspect->longest_pause_ns)
			suspect->qpn = 0;
	}
}

void drops_connection_ends(const struct qp_info *qp)
{
	if (qp->is_outside)
		drops.ended[qp->number % ENDED_BITS / 8] |= 1U << qp->number % 8;
}

void drops_look(void)
{
	for_each_suspect(suspect) {
		uint64_t quiet_ns = ++suspect->quiet_looks * LOOK_NS;

		if (suspect->quiet_looks >= QUIET_LOOKS &&
		    quiet_ns >= QUIET_PAUSES * suspect->longest_pause_ns &&
		    has_used_its_tries(suspect))
			report_suspect(suspect);
	}
}

void drops_conclude(void)
{
	for_each_suspect(suspect) {
		if (has_used_its_tries(suspect))
			report_suspect(suspect);
		suspect->qpn = 0;
	}
}

void drops_reset_in_child(void)
{
	memset(&drops, 0, sizeof(drops));
}
