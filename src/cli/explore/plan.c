#include "cli/explore/plan.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define LAZY_SEEDS 3

/*
 * How a correct call can fail on hardware: for lack of memory or of room in a queue, by a signal,
 * or because the adapter has died. What only frees an object, or reads memory, is left out.
 */
static const char *const errnos[TARGET_COUNT] = {
	[TARGET_ibv_get_device_list] = "ENOSYS",
	[TARGET_ibv_open_device] = "ENOMEM",
	[TARGET_ibv_query_device] = "EIO",
	[TARGET_ibv_query_port] = "EIO",
	[TARGET_ibv_query_gid] = "EIO",
	[TARGET_ibv_query_gid_table] = "EIO",
	[TARGET_ibv_query_pkey] = "EIO",
	[TARGET_ibv_query_qp] = "EIO",
	[TARGET_ibv_query_srq] = "EIO",
	[TARGET_ibv_get_async_event] = "EINTR",
	[TARGET_ibv_get_cq_event] = "EINTR",
	[TARGET_ibv_poll_cq] = "EIO",
	[TARGET_ibv_start_poll] = "EIO",
	[TARGET_ibv_alloc_pd] = "ENOMEM",
	[TARGET_ibv_alloc_td] = "ENOMEM",
	[TARGET_ibv_alloc_parent_domain] = "ENOMEM",
	[TARGET_ibv_open_xrcd] = "ENOMEM",
	[TARGET_ibv_reg_mr] = "ENOMEM",
	[TARGET_ibv_rereg_mr] = "ENOMEM",
	[TARGET_ibv_alloc_null_mr] = "ENOMEM",
	[TARGET_ibv_alloc_buf] = "ENOMEM",
	[TARGET_ibv_alloc_dm] = "ENOMEM",
	[TARGET_ibv_reg_dm_mr] = "ENOMEM",
	[TARGET_ibv_alloc_mw] = "ENOMEM",
	[TARGET_ibv_bind_mw] = "ENOMEM",
	[TARGET_ibv_create_comp_channel] = "EMFILE",
	[TARGET_ibv_create_cq] = "ENOMEM",
	[TARGET_ibv_resize_cq] = "ENOMEM",
	[TARGET_ibv_create_srq] = "ENOMEM",
	[TARGET_ibv_modify_srq] = "ENOMEM",
	[TARGET_ibv_post_srq_recv] = "ENOMEM",
	[TARGET_ibv_create_qp] = "ENOMEM",
	[TARGET_ibv_open_qp] = "ENOMEM",
	[TARGET_ibv_modify_qp] = "ETIMEDOUT",
	[TARGET_ibv_post_send] = "ENOMEM",
	[TARGET_ibv_post_recv] = "ENOMEM",
	[TARGET_ibv_wr_complete] = "ENOMEM",
	[TARGET_ibv_create_ah] = "ENOMEM",
	[TARGET_ibv_create_ah_from_wc] = "ENOMEM",
	[TARGET_ibv_attach_mcast] = "ENOMEM",
	[TARGET_rdma_create_id] = "ENOMEM",
	[TARGET_rdma_bind_addr] = "EADDRINUSE",
	[TARGET_rdma_resolve_addr] = "ENODEV",
	[TARGET_rdma_resolve_route] = "ENOMEM",
	[TARGET_rdma_listen] = "EADDRINUSE",
	[TARGET_rdma_connect] = "ENOMEM",
	[TARGET_rdma_accept] = "ENOMEM",
	[TARGET_rdma_get_cm_event] = "EINTR",
	[TARGET_rdma_join_multicast] = "ENOMEM",
};

/* A spec strikes every process, and one place is enough in processes that run the same code. */
static void add(struct plan *plan, const struct planned_fault *fault)
{
	size_t kind_length = strcspn(fault->spec, "@") + 1;

	for (const struct planned_fault *old = plan->faults; old < plan->faults + plan->count;
	     old++) {
		if (old->seed == fault->seed &&
		    (!strcmp(old->spec, fault->spec) ||
		     (old->site == fault->site && !strncmp(old->spec, fault->spec, kind_length))))
			return;
	}
	if (plan->count < MAX_FAULTS)
		plan->faults[plan->count++] = *fault;
	else
		plan->left_out++;
}

static void add_failure(struct plan *plan, const struct logged_call *call, const char *outcome)
{
	struct planned_fault fault = { .site = call->site };

	snprintf(fault.spec, sizeof(fault.spec), "%s=%s@%" PRIu64, target_name(call->target),
		 outcome, call->number);
	add(plan, &fault);
}

static void add_failures(struct plan *plan, const struct logged_call *call)
{
	if (call->target == TARGET_SEND && call->is_reliable) {
		add_failure(plan, call, "REM_ACCESS_ERR"); /* Both ends fail. */
		add_failure(plan, call, "RETRY_EXC_ERR"); /* The peer is lost. */
	} else if (call->target == TARGET_SEND || call->target == TARGET_RECV) {
		add_failure(plan, call, "LOC_PROT_ERR");
	} else if (call->target < TARGET_COUNT && errnos[call->target]) {
		add_failure(plan, call, errnos[call->target]);
	}
}

void plan_make(struct plan *plan, const char *call_log)
{
	FILE *file = fopen(call_log, "re");
	struct logged_call call;
	bool has_requests = false;

	while (file && fread(&call, sizeof(call), 1, file) == 1) {
		add_failures(plan, &call);
		has_requests |= call.target == TARGET_SEND || call.target == TARGET_RECV;
	}
	for (unsigned int seed = 1; has_requests && seed <= LAZY_SEEDS; seed++)
		add(plan, &(struct planned_fault){ .spec = "lazy", .seed = seed, .site = 1 });
	if (file)
		fclose(file);
}
