/* What --fault and --seed ask for. */
#pragma once

#include "control/settings/fate.h"

#define MAX_EXACT_FAILURES 32

/* clang-format off */
/* X(name). Each stands for its _ex and _iova forms too. */
#define FAILABLE_CALLS(X) \
	X(ibv_get_device_list) X(ibv_open_device) X(ibv_close_device) X(ibv_query_device) \
	X(ibv_query_port) X(ibv_query_port_speed) X(ibv_query_gid) X(ibv_query_gid_table) \
	X(ibv_query_gid_type) X(ibv_query_pkey) X(ibv_get_pkey_index) X(ibv_query_rt_values) \
	X(ibv_get_async_event) X(ibv_fork_init) \
	X(ibv_alloc_pd) X(ibv_dealloc_pd) X(ibv_alloc_td) X(ibv_dealloc_td) \
	X(ibv_alloc_parent_domain) X(ibv_open_xrcd) X(ibv_close_xrcd) \
	X(ibv_reg_mr) X(ibv_rereg_mr) X(ibv_dereg_mr) X(ibv_alloc_null_mr) X(ibv_advise_mr) \
	X(ibv_alloc_buf) X(ibv_alloc_dm) X(ibv_free_dm) X(ibv_reg_dm_mr) X(ibv_memcpy_to_dm) \
	X(ibv_memcpy_from_dm) X(ibv_alloc_mw) X(ibv_bind_mw) X(ibv_dealloc_mw) \
	X(ibv_create_comp_channel) X(ibv_destroy_comp_channel) X(ibv_create_cq) X(ibv_resize_cq) \
	X(ibv_destroy_cq) X(ibv_req_notify_cq) X(ibv_get_cq_event) X(ibv_poll_cq) \
	X(ibv_start_poll) X(ibv_next_poll) \
	X(ibv_create_srq) X(ibv_modify_srq) X(ibv_query_srq) X(ibv_get_srq_num) \
	X(ibv_destroy_srq) X(ibv_post_srq_recv) \
	X(ibv_create_qp) X(ibv_open_qp) X(ibv_modify_qp) X(ibv_query_qp) X(ibv_destroy_qp) \
	X(ibv_post_send) X(ibv_post_recv) X(ibv_wr_complete) \
	X(ibv_create_ah) X(ibv_init_ah_from_wc) X(ibv_create_ah_from_wc) X(ibv_destroy_ah) \
	X(ibv_attach_mcast) X(ibv_detach_mcast) \
	X(rdma_create_id) X(rdma_bind_addr) X(rdma_resolve_addr) X(rdma_resolve_route) \
	X(rdma_listen) X(rdma_connect) X(rdma_accept) X(rdma_reject) X(rdma_disconnect) \
	X(rdma_get_cm_event) X(rdma_set_option) X(rdma_notify) X(rdma_migrate_id) \
	X(rdma_init_qp_attr) X(rdma_join_multicast) X(rdma_leave_multicast)
/* clang-format on */

/* What an exact failure can strike. */
enum target {
	TARGET_NONE,
	TARGET_SEND,
	TARGET_RECV,
#define X(name) TARGET_##name,
	FAILABLE_CALLS(X)
#undef X
	TARGET_COUNT
};

struct exact_failure {
	enum target target;
	int outcome; /* A positive errno for a call, and an enum ibv_wc_status for a request. */
	uint64_t first; /* It strikes these calls or requests of a process, counting from 1. */
	uint64_t last;
};

/* A file to which each process under the checker adds a struct logged_call for each new place. */
#define ENV_CALL_LOG "VERBENA_CALL_LOG"

struct logged_call {
	uint64_t site; /* A hash of its stack. */
	uint64_t number; /* As an exact failure counts. */
	uint32_t target;
	uint32_t is_reliable; /* For TARGET_SEND: its QP is. */
};

struct injection {
	struct packet_faults packets;
	bool has_seed;
	bool is_lazy;
	uint32_t exact_count;
	struct exact_failure exact[MAX_EXACT_FAILURES];
};

/*
 * Replaces all but the seed. Returns NULL, or, leaving @injection alone, a phrase that says what it
 * accepts in place of the first bad fault. That lasts until the thread's next call.
 */
const char *injection_parse(struct injection *injection, const char *spec);

/* Whether it leaves anything to chance, and has no seed. */
bool injection_lacks_seed(const struct injection *injection);
/* Makes one up, and prints it. */
uint64_t injection_choose_seed(void);

const char *target_name(enum target target);
/* As a spec has it, such as "ENOMEM" or "RETRY_EXC_ERR". */
const char *exact_failure_outcome(const struct exact_failure *failure);
