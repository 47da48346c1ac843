/* What the device does not offer, it neither advertises nor pretends to do. */
#include "harness.h"

#include <dlfcn.h>

static void absent_features_are_not_advertised(void **state)
{
	struct ibv_device_attr_ex attr;

	assert_int_equal(ibv_query_device_ex(open_local()->context, NULL, &attr), 0);
	assert_false(attr.orig_attr.device_cap_flags &
		     (IBV_DEVICE_MANAGED_FLOW_STEERING | IBV_DEVICE_RAW_IP_CSUM |
		      IBV_DEVICE_UD_IP_CSUM));
	assert_int_equal(attr.raw_packet_caps, 0);
	assert_int_equal(attr.tso_caps.max_tso, 0);
	assert_int_equal(attr.rss_caps.supported_qpts, 0);
	assert_int_equal(attr.max_wq_type_rq, 0);
	assert_int_equal(attr.tm_caps.max_num_tags, 0);
	assert_int_equal(attr.packet_pacing_caps.supported_qpts, 0);
}

static void ethernet_features_are_refused(void **state)
{
	struct endpoint *a = open_pair(.type = IBV_QPT_UD);
	struct ibv_qp_init_attr raw = qp_init_attributes(a);
	struct ibv_flow_attr flow = { .size = sizeof(flow), .port = PORT };
	struct ibv_wq_init_attr wq = { .max_wr = 1, .max_sge = 1, .pd = a->pd, .cq = a->recv_cq };

	raw.qp_type = IBV_QPT_RAW_PACKET;
	assert_refused(ibv_create_qp(a->pd, &raw), EOPNOTSUPP);
	assert_refused(ibv_create_flow(a->qp, &flow), EOPNOTSUPP);
	assert_refused(ibv_create_wq(a->context, &wq), EOPNOTSUPP);
	assert_refused(
		ibv_create_rwq_ind_table(a->context, &(struct ibv_rwq_ind_table_init_attr){ 0 }),
		EOPNOTSUPP);
	assert_refused(
		ibv_create_flow_action_esp(a->context, &(struct ibv_flow_action_esp_attr){ 0 }),
		EOPNOTSUPP);
	assert_refused(ibv_create_counters(a->context, &(struct ibv_counters_init_attr){ 0 }),
		       EOPNOTSUPP);
	assert_int_equal(ibv_modify_qp_rate_limit(
				 a->qp, &(struct ibv_qp_rate_limit_attr){ .rate_limit = 1 }),
			 EOPNOTSUPP);
	assert_delivers(a, a->other);
}

static void vendor_and_kernel_features_are_refused(void **state)
{
	struct endpoint *a = open_pair();
	struct ibv_qp_init_attr vendor = qp_init_attributes(a);
	struct ibv_ece ece = { 0 };

	vendor.qp_type = IBV_QPT_DRIVER;
	assert_refused(ibv_create_qp(a->pd, &vendor), EOPNOTSUPP);
	assert_int_equal(ibv_query_ece(a->qp, &ece), EOPNOTSUPP);
	assert_int_equal(ibv_set_ece(a->qp, &ece), EOPNOTSUPP);
	assert_refused(ibv_reg_dmabuf_mr(a->pd, 0, KIB, 0, STDIN_FILENO, 0), EOPNOTSUPP);
	assert_refused(ibv_import_device(a->context->cmd_fd), EOPNOTSUPP);
	assert_refused(ibv_import_pd(a->context, a->pd->handle), EOPNOTSUPP);
	assert_refused(ibv_import_mr(a->pd, a->mr->handle), EOPNOTSUPP);
	assert_refused(ibv_import_dm(a->context, 0), EOPNOTSUPP);
	assert_delivers(a, a->other);
}

static void only_infiniband_takes_an_alternate_path(void **state)
{
	struct endpoint *a = open_pair();
	struct ibv_qp_attr attr = { .alt_ah_attr = path_to_remote(a), .alt_port_num = PORT };

	assert_int_equal(modify_qp(a, attr, IBV_QP_ALT_PATH), harness_options.udp ? EOPNOTSUPP : 0);
	assert_delivers(a, a->other);
}

/* The installed headers may predate these verbs, so they are found as a newer program would. */
static void *find_verb(const char *name, const char *version)
{
	void *verb = dlvsym(RTLD_DEFAULT, name, version);

	if (!verb)
		fail_msg("%s@%s is missing", name, version);
	return verb;
}

static void newer_verbs_exist(void **state)
{
	static const char *const names[][12] = {
		{ "IBVERBS_1.15", "ibv_alloc_dmah", "ibv_dealloc_dmah", "ibv_reg_mr_ex" },
		{ "IBVERBS_1.16", "ibv_dm_export_dmabuf_fd", "ibv_query_port_speed" },
		{ "IBVERBS_1.17", "ibv_alloc_buf", "ibv_free_buf", "ibv_reg_buf_mr" },
		{ "IBVERBS_1.18", "_ibv_query_comp_cntr_caps", "ibv_create_comp_cntr",
		  "ibv_destroy_comp_cntr", "ibv_export_buf_dmabuf_fd", "ibv_inc_comp_cntr",
		  "ibv_inc_err_comp_cntr", "ibv_qp_attach_comp_cntr", "ibv_read_comp_cntr",
		  "ibv_read_err_comp_cntr", "ibv_set_comp_cntr", "ibv_set_err_comp_cntr" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		for (size_t j = 1; j < ARRAY_SIZE(names[i]) && names[i][j]; j++)
			find_verb(names[i][j], names[i][0]);
	}
}

/* Every provider has these, and the newest ibv_rc_pingpong takes its memory from them. */
static void buffers_are_ordinary_memory(void **state)
{
	void *(*alloc_buf)(struct ibv_pd *, size_t, void **) =
		find_verb("ibv_alloc_buf", "IBVERBS_1.17");
	struct ibv_mr *(*reg_buf_mr)(struct ibv_pd *, void *, void *, size_t, int) =
		find_verb("ibv_reg_buf_mr", "IBVERBS_1.17");
	void (*free_buf)(void *) = find_verb("ibv_free_buf", "IBVERBS_1.17");
	int (*export_buf)(void *) = find_verb("ibv_export_buf_dmabuf_fd", "IBVERBS_1.18");
	struct endpoint *a = open_pair();
	void *handle;
	uint8_t *memory = alloc_buf(a->pd, KIB, &handle);
	struct ibv_sge piece = { .addr = (uintptr_t)memory + 8, .length = 64 };
	struct ibv_mr *mr = reg_buf_mr(a->pd, handle, memory + 8, KIB - 8, 0);

	assert_non_null(mr);
	piece.lkey = mr->lkey;
	pattern_fill(memory + 8, 64, 3);
	complete_send(a, IBV_WR_RDMA_WRITE, .sg_list = &piece, .num_sge = 1);
	complete_send(a, IBV_WR_RDMA_READ, .length = 64);
	assert_pattern(a->buf, 64, 3);

	assert_refused(reg_buf_mr(a->pd, handle, memory + 8, KIB, 0), EINVAL);
	assert_refused(reg_buf_mr(open_local()->pd, handle, memory, KIB, 0), EINVAL);
	assert_int_equal(export_buf(handle), -1);
	assert_int_equal(errno, ENODATA);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	free_buf(handle);
}

static void newer_objects_are_refused(void **state)
{
	void *(*alloc_dmah)(struct ibv_context *, void *) =
		find_verb("ibv_alloc_dmah", "IBVERBS_1.15");
	void *(*create_counter)(struct ibv_context *, void *) =
		find_verb("ibv_create_comp_cntr", "IBVERBS_1.18");
	struct ibv_context *context = open_local()->context;
	uint64_t attributes[16] = { 0 };

	assert_refused(alloc_dmah(context, attributes), EOPNOTSUPP);
	assert_refused(create_counter(context, attributes), EOPNOTSUPP);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(absent_features_are_not_advertised),
		CASE(ethernet_features_are_refused),
		CASE(vendor_and_kernel_features_are_refused),
		CASE(only_infiniband_takes_an_alternate_path),
		CASE(newer_verbs_exist),
		CASE(buffers_are_ordinary_memory),
		CASE(newer_objects_are_refused),
	};

	return RUN_CASES(cases, argc, argv);
}
