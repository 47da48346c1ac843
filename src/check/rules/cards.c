#include "check/rules/cards.h"

#include "base/append.h"
#include "built_in_profiles.h"
#include "check/caller.h"
#include "check/report/findings.h"
#include "control/settings/queue_sizes.h"

static const char *const packed_cards[] = { BUILT_IN_PROFILES };
static struct profile cards[ARRAY_SIZE(packed_cards)];

/* Returns false, with the reason, if @card would refuse @object or its latest change. */
typedef bool card_test(const struct profile *card, struct object *object, struct misfit *misfit);

void cards_start(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(cards); i++)
		profile_unpack_stated(&cards[i], packed_cards[i]);
}

static void ask_cards(const char *call, card_test *test, struct object *object)
{
	char names[PROFILE_TEXT_SIZE * 2] = "";
	const struct profile *first = NULL;
	struct misfit reason, other;
	struct report report;

	if (!profile_is_default(inspect_demand(object).profile))
		return;
	for (const struct profile *card = cards; card < cards + ARRAY_SIZE(cards); card++) {
		if (test(card, object, first ? &other : &reason))
			continue;
		append_item(names, sizeof(names), "%s", card->name);
		first = first ? first : card;
	}
	if (!first)
		return;
	finding_begin(&report, RULE_CARD_WOULD_REFUSE, call, "this would fail on %s: %s%s", names,
		      reason.text, profile_blame(first, reason.key).bytes);
	stack_describe(&report, "called", caller_stack());
	finding_submit(&report, caller_stack());
}

static bool offers(const struct profile *card, const char *feature, enum profile_key_index key,
		   struct misfit *misfit)
{
	return profile_get(card, &profile_keys[key]) ||
	       misfit_set(misfit, key, "the device has no %s", feature);
}

static bool has_opcodes(const struct profile *card, uint32_t opcodes, struct misfit *misfit)
{
	enum profile_key_index key = inspect_missing_opcode(card, opcodes);

	return key == PROFILE_KEY_COUNT || offers(card, "such operation", key, misfit);
}

static bool size_sends(const struct profile *card, enum ibv_qp_type type,
		       const struct demand_info *demand, struct ibv_qp_cap *cap,
		       struct misfit *misfit)
{
	*cap = demand->asked;
	return !demand->has_send_queue ||
	       size_send_queue(card, type, demand->asked_opcodes, cap, misfit);
}

static bool takes_qp(const struct profile *card, struct object *object,
		     const struct demand_info *demand, struct misfit *misfit)
{
	const struct qp_info qp = inspect_qp(object);
	bool is_xrc = qp.type == IBV_QPT_XRC_SEND || qp.type == IBV_QPT_XRC_RECV;
	struct ibv_qp_cap cap;

	return (qp.type != IBV_QPT_UC || offers(card, "UC QPs", KEY_uc, misfit)) &&
	       (!is_xrc || offers(card, "XRC", KEY_xrc, misfit)) &&
	       (!demand->is_extended ||
		(offers(card, "ibv_wr_*() calls", KEY_extended_qp, misfit) &&
		 has_opcodes(card, demand->asked_opcodes, misfit))) &&
	       size_sends(card, qp.type, demand, &cap, misfit) &&
	       (qp.receives != object || size_receive_queue(card, &cap, misfit));
}

static bool takes_cq(const struct profile *card, const struct demand_info *cq,
		     struct misfit *misfit)
{
	return size_fits(card, "cqe", cq->size, KEY_max_cqe, misfit) &&
	       (!cq->has_timestamps ||
		offers(card, "completion timestamps", KEY_timestamps, misfit));
}

static bool takes_srq(const struct profile *card, const struct demand_info *srq,
		      struct misfit *misfit)
{
	return size_fits(card, "max_wr", srq->size, KEY_max_srq_wr, misfit) &&
	       size_fits(card, "max_sge", srq->max_sge, KEY_max_srq_sge, misfit);
}

static bool takes_region(const struct profile *card, struct key_info key, struct misfit *misfit)
{
	if (key.is_null)
		return offers(card, "null regions", KEY_null_mr, misfit);
	return !key.is_on_demand || offers(card, "on-demand paging", KEY_odp, misfit);
}

static bool takes_one_more(const struct profile *card, const struct object *object,
			   struct misfit *misfit)
{
	enum profile_key_index key = inspect_demand(object).limit;
	const char *name = object_kind_name(object->kind);

	return offers(card, name, key, misfit) &&
	       (inspect_demand(object).count <= profile_get(card, &profile_keys[key]) ||
		misfit_set(misfit, key, "the device has no room for another %s", name));
}

static bool takes_object(const struct profile *card, struct object *object, struct misfit *misfit)
{
	const struct demand_info demand = inspect_demand(object);

	if (!takes_one_more(card, object, misfit))
		return false;
	switch (object->kind) {
	case OBJECT_QP:
		return takes_qp(card, object, &demand, misfit);
	case OBJECT_CQ:
		return takes_cq(card, &demand, misfit);
	case OBJECT_SRQ:
		return takes_srq(card, &demand, misfit);
	case OBJECT_MR:
		return takes_region(card, inspect_region(object), misfit);
	case OBJECT_DM:
		return size_fits(card, "length", demand.size, KEY_max_dm_size, misfit);
	case OBJECT_XRCD:
		return offers(card, "XRC", KEY_xrc, misfit);
	case OBJECT_TD:
		return offers(card, "thread domains", KEY_parent_domains, misfit);
	case OBJECT_PD:
		return !demand.is_parent_domain ||
		       offers(card, "parent domains", KEY_parent_domains, misfit);
	default:
		return true;
	}
}

void cards_object_created(struct object *object)
{
	static const char *const calls[OBJECT_KIND_COUNT] = {
		[OBJECT_AH] = "ibv_create_ah",	 [OBJECT_QP] = "ibv_create_qp",
		[OBJECT_SRQ] = "ibv_create_srq", [OBJECT_MW] = "ibv_alloc_mw",
		[OBJECT_MR] = "ibv_reg_mr",	 [OBJECT_DM] = "ibv_alloc_dm",
		[OBJECT_CQ] = "ibv_create_cq",	 [OBJECT_CHANNEL] = "ibv_create_comp_channel",
		[OBJECT_XRCD] = "ibv_open_xrcd", [OBJECT_PD] = "ibv_alloc_pd",
		[OBJECT_TD] = "ibv_alloc_td",
	};

	ask_cards(calls[object->kind], takes_object, object);
}

/* A value that is the device's own limit has probably come from a query, and would adapt. */
static bool takes_attributes(const struct profile *card, struct object *object,
			     struct misfit *misfit)
{
	const struct demand_info demand = inspect_demand(object);
	const struct ibv_qp_attr *attr = inspect_qp(object).attr;

	switch (attr->qp_state) {
	case IBV_QPS_INIT:
		if (demand.has_been_reset && card->reset_is_final)
			return misfit_set(misfit, KEY_reset_is_final,
					  "a QP that has been reset cannot be used again");
		return !demand.has_controlled_qkey || !card->needs_privilege ||
		       misfit_set(misfit, KEY_needs_privilege,
				  "qkey 0x%x has its top bit set, which needs CAP_NET_RAW",
				  attr->qkey);
	case IBV_QPS_RTR:
		if (attr->path_mtu > card->active_mtu && attr->path_mtu != demand.port_mtu)
			return misfit_set(misfit, KEY_active_mtu, "path_mtu is %u bytes",
					  128U << attr->path_mtu);
		return attr->max_dest_rd_atomic == default_profile.max_qp_rd_atom ||
		       size_fits(card, "max_dest_rd_atomic", attr->max_dest_rd_atomic,
				 KEY_max_qp_rd_atom, misfit);
	case IBV_QPS_RTS:
		return attr->max_rd_atomic == demand.max_rd_atomic ||
		       size_fits(card, "max_rd_atomic", attr->max_rd_atomic,
				 KEY_max_qp_init_rd_atom, misfit);
	default:
		return true;
	}
}

void cards_qp_changed(const struct qp_info *qp)
{
	ask_cards("ibv_modify_qp", takes_attributes, qp->object);
}

static bool takes_request(const struct profile *card, struct object *object, struct misfit *misfit)
{
	const struct demand_info demand = inspect_demand(object);
	const struct qp_info qp = inspect_qp(object);
	const struct send_info send = inspect_send(&qp, qp.sq.posted - 1);
	bool is_inline = send.flags & IBV_SEND_INLINE;
	struct ibv_qp_cap cap;

	if (!has_opcodes(card, 1U << send.opcode, misfit))
		return false;
	if (send.opcode == IBV_WR_RDMA_WRITE && !send.length && card->empty_write_fails)
		return misfit_set(misfit, KEY_empty_write_fails, "an RDMA WRITE of no bytes fails");
	/* A card that would not have made the QP has had its say. */
	if (send.sge_count > min_u64(card->max_sge_rd, demand.asked.max_send_sge) || is_inline) {
		if (!size_sends(card, qp.type, &demand, &cap, misfit))
			return true;
		if (is_inline ? send.length > cap.max_inline_data :
				send.sge_count > cap.max_send_sge)
			return misfit_set(misfit, KEY_wqe_rounding,
					  "the QP would take only %u SGEs or %u inline bytes",
					  cap.max_send_sge, cap.max_inline_data);
		return send.opcode != IBV_WR_RDMA_READ ||
		       size_fits(card, "a READ's num_sge", send.sge_count, KEY_max_sge_rd, misfit);
	}
	return true;
}

void cards_send_posted(const struct qp_info *qp)
{
	if (!inspect_send(qp, qp->sq.posted - 1).will_fail)
		ask_cards("ibv_post_send", takes_request, qp->object);
}
