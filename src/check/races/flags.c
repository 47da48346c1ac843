#include "check/races/flags.h"

#include <string.h>

#include "base/random.h"
#include "check/races/ipc.h"
#include "check/rules/buffers.h"

#define TARGETS 61
#define FLAG_SIZE 8

/* A QP's latest WRITE of data, which nothing has followed on that QP. */
struct data {
	const struct tracked_qp *qp; /* NULL if there is none. */
	uint32_t index;
	uint64_t posted_ns;
	struct access access;
};

/* A process that gets requests. */
static struct target {
	uint64_t id;
	struct data latest[2]; /* Of different QPs. */
	struct data overtaken; /* By `flag`, and not announced since. */
	struct access flag;
} targets[TARGETS];

static uint64_t answered_ns;

static struct target *find_target(const struct qp_info *qp)
{
	const union ibv_gid *gid = &qp->attr->ah_attr.grh.dgid;
	uint64_t id = qp->is_outside ?
			      hash_u64(gid->global.subnet_prefix) ^ gid->global.interface_id :
			      inspect_peer(qp).process;
	struct target *target = &targets[id % TARGETS];

	if (target->id != id)
		*target = (struct target){ .id = id };
	return target;
}

static bool is_on_its_way(const struct data *data)
{
	return data->qp && (int32_t)(data->index - data->qp->finished) >= 0 &&
	       data->posted_ns > answered_ns && !ipc_has_received_since(data->posted_ns);
}

static void report_overtaken(struct target *target)
{
	if (!target->overtaken.qp)
		return;
	race_report(&(struct race){
		.rule = RULE_RACE_FLAG_OTHER_QP,
		.may_be_meant = true,
		.first = &target->overtaken.access,
		.second = &target->flag,
		.relation = "looks like a ready flag, but may arrive before",
		.remedy = "post the flag on the data's QP",
	});
	target->overtaken.qp = NULL;
}

static void note_data(struct target *target, const struct data *data)
{
	const struct access *old = &target->overtaken.access;

	/* Those bytes are being replaced, so nothing else is going to announce them. */
	if (ranges_meet(old->address, old->length, data->access.address, data->access.length))
		report_overtaken(target);
	if (target->latest[0].qp != data->qp)
		target->latest[1] = target->latest[0];
	target->latest[0] = *data;
}

static void note_flag(struct target *target, const struct tracked_qp *qp, const struct access *flag)
{
	target->overtaken.qp = NULL;
	for (struct data *data = target->latest; data < target->latest + 2; data++) {
		if (data->qp == qp || !is_on_its_way(data)) {
			data->qp = NULL;
		} else if (data->access.thread == flag->thread &&
			   data->access.length > flag->length &&
			   !ranges_meet(data->access.address, data->access.length, flag->address,
					flag->length)) {
			target->overtaken = *data;
			target->flag = *flag;
		}
	}
}

void flags_request_posted(const struct tracked_request *request, const struct qp_info *qp,
			  const struct send_info *send)
{
	struct access access;

	if (qp->type != IBV_QPT_RC || send->will_fail || send->opcode == IBV_WR_RDMA_READ ||
	    send->opcode == IBV_WR_BIND_MW || send->opcode == IBV_WR_LOCAL_INV)
		return;
	access = request_access(request, qp, send);
	if (send->opcode == IBV_WR_RDMA_WRITE && send->length > FLAG_SIZE)
		note_data(find_target(qp), &(struct data){ request->qp, request->index,
							   request->posted_ns, access });
	else
		note_flag(find_target(qp), request->qp, &access);
}

void flags_answered(uint64_t time_ns)
{
	answered_ns = max_u64(answered_ns, time_ns);
}

void flags_forget(const struct tracked_qp *tracked)
{
	for (struct target *target = targets; target < targets + TARGETS; target++) {
		if (target->overtaken.qp == tracked)
			report_overtaken(target);
		for (size_t i = 0; i < ARRAY_SIZE(target->latest); i++) {
			if (target->latest[i].qp == tracked)
				target->latest[i].qp = NULL;
		}
	}
}

void flags_conclude(void)
{
	for (struct target *target = targets; target < targets + TARGETS; target++)
		report_overtaken(target);
}

void flags_start(void)
{
	memset(targets, 0, sizeof(targets));
}
