#include "check/races/fences.h"

#include "check/rules/buffers.h"
#include "check/rules/digest.h"

#define MAX_COMPARED 256

/* The READs and atomics that have no polled completion and no fence behind them, oldest first. */
static struct list fetching;

static void apply_fence(const struct tracked_request *fenced, const struct qp_info *qp)
{
	for (uint32_t index = fenced->qp->finished; index != fenced->index; index++) {
		struct tracked_request *request = request_at(fenced->qp, index);

		if (list_linked(&request->fetching)) {
			list_remove(&request->fetching);
			requests_finish(request, qp, fenced->posted_ns);
		}
	}
}

static bool sges_meet(const struct engine *engine, const struct ibv_sge *first,
		      const struct ibv_sge *second)
{
	const struct key_info first_key = digest_region_of(engine, first);
	const struct key_info second_key = digest_region_of(engine, second);

	return first_key.region && !first_key.is_null && second_key.region && !second_key.is_null &&
	       ranges_meet(digest_address_of(&first_key, first), first->length,
			   digest_address_of(&second_key, second), second->length);
}

/* If @send takes its data from where @fetch puts its own, makes the two accesses those. */
static bool find_shared_buffer(const struct engine *engine, const struct send_info *fetch,
			       const struct send_info *send, struct access *first,
			       struct access *second)
{
	for (const struct ibv_sge *to = fetch->sges; to < fetch->sges + fetch->sge_count; to++) {
		for (const struct ibv_sge *from = send->sges; from < send->sges + send->sge_count;
		     from++) {
			if (!sges_meet(engine, to, from))
				continue;
			first->address = to->addr;
			first->length = to->length;
			second->address = from->addr;
			second->length = from->length;
			return true;
		}
	}
	return false;
}

static bool changes_source(const struct send_info *fetch, const struct send_info *send)
{
	return fetch->opcode == IBV_WR_RDMA_READ && !opcode_is_send(send->opcode) &&
	       fetch->rkey == send->rkey &&
	       ranges_meet(fetch->remote_address, fetch->length, send->remote_address,
			   send->length);
}

/* Returns whether it has reported the two. */
static bool compare(const struct tracked_request *earlier, const struct tracked_request *request,
		    const struct qp_info *qp, const struct send_info *send)
{
	bool is_same_qp = earlier->qp == request->qp;
	const struct qp_info other = is_same_qp ? *qp : inspect_qp(earlier->qp->object);
	const struct send_info fetch = inspect_send(&other, earlier->index);
	struct access first = request_access(earlier, &other, &fetch);
	struct access second = request_access(request, qp, send);
	struct race race = {
		.rule = RULE_RACE_MISSING_FENCE,
		.first = &first,
		.second = &second,
		.remedy = is_same_qp ? "post it with a fence, IBV_SEND_FENCE" :
				       "a fence orders only one QP, so poll that completion first",
	};

	if (opcode_sends_data(send->opcode) &&
	    find_shared_buffer(qp->engine, &fetch, send, &first, &second))
		race.relation = "takes its data from a buffer that is still being filled by";
	else if (is_same_qp && changes_source(&fetch, send))
		race.relation = "changes bytes that are still being read by";
	else
		return false;
	race_report(&race);
	return true;
}

static void compare_with_latest(const struct tracked_request *request, const struct qp_info *qp,
				const struct send_info *send)
{
	const struct list *node = fetching.prev;

	for (int count = 0; count < MAX_COMPARED && node != &fetching; count++, node = node->prev) {
		if (compare(container_of(node, struct tracked_request, fetching), request, qp,
			    send))
			return;
	}
}

void fences_request_posted(struct tracked_request *request, const struct qp_info *qp,
			   const struct send_info *send)
{
	if (send->flags & IBV_SEND_FENCE)
		apply_fence(request, qp);
	if (send->will_fail || !send->length || send->opcode == IBV_WR_BIND_MW ||
	    send->opcode == IBV_WR_LOCAL_INV)
		return;
	if (send->opcode != IBV_WR_RDMA_READ)
		compare_with_latest(request, qp, send);
	if (opcode_fetches(send->opcode))
		list_append(&fetching, &request->fetching);
}

void fences_start(void)
{
	list_init(&fetching);
}
