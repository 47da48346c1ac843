/* Extended CQs, and their timestamps. */
#include "harness.h"

#define TIMESTAMPS \
	(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)

/* Returns a connected endpoint whose receives complete on an extended CQ. */
static struct endpoint *open_receiver(enum ibv_qp_type type, struct ibv_cq_init_attr_ex attr)
{
	struct endpoint *a = open_local(.type = type, .channel = true);
	struct ibv_qp_init_attr init;

	destroy_qp(a);
	assert_int_equal(ibv_destroy_cq(a->recv_cq), 0);
	attr.cqe = 5;
	attr.channel = a->channel;
	a->recv_cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(a->context, &attr));
	assert_non_null(a->recv_cq);
	init = qp_init_attributes(a);
	replace_qp(a, ibv_create_qp(a->pd, &init));
	return connect_pair(a, open_peer(.type = type));
}

#define open_with(type, ...) open_receiver(type, (struct ibv_cq_init_attr_ex){ __VA_ARGS__ })

static int start_poll(struct endpoint *a)
{
	return ibv_start_poll((struct ibv_cq_ex *)a->recv_cq, &(struct ibv_poll_cq_attr){ 0 });
}

static struct ibv_cq_ex *wait_and_start(struct endpoint *a)
{
	int result;

	wait_until((result = start_poll(a)) != ENOENT);
	assert_int_equal(result, 0);
	return (struct ibv_cq_ex *)a->recv_cq;
}

static void cause_completion(struct endpoint *a, uint64_t id)
{
	post_recv(a, .id = id, .length = KIB);
	complete_send(a->other, IBV_WR_SEND_WITH_IMM, .length = 100, .imm = id);
}

static void every_field_can_be_read(void **state)
{
	struct endpoint *a = open_with(type_of(state), .wc_flags = IBV_WC_STANDARD_FLAGS);
	bool has_grh = type_of(state) == IBV_QPT_UD && path_to_remote(a).is_global;
	struct ibv_cq_ex *cq;

	needs_delivery_on(type_of(state));
	assert_int_equal(start_poll(a), ENOENT);
	cause_completion(a, 42);
	cq = wait_and_start(a);
	assert_int_equal(cq->status, IBV_WC_SUCCESS);
	assert_int_equal(cq->wr_id, 42);
	assert_int_equal(ibv_wc_read_opcode(cq), IBV_WC_RECV);
	assert_int_equal(ibv_wc_read_byte_len(cq), payload_offset(a) + 100);
	assert_int_equal(ibv_wc_read_wc_flags(cq), IBV_WC_WITH_IMM | (has_grh ? IBV_WC_GRH : 0));
	assert_int_equal(ibv_wc_read_imm_data(cq), 42);
	assert_int_equal(ibv_wc_read_qp_num(cq), a->self.qpn);
	assert_int_equal(ibv_wc_read_vendor_err(cq), 0);
	if (type_of(state) == IBV_QPT_UD) {
		assert_int_equal(ibv_wc_read_src_qp(cq), a->remote.qpn);
		assert_int_equal(ibv_wc_read_slid(cq), a->remote.lid);
		assert_int_equal(ibv_wc_read_sl(cq), harness_options.udp ? 2 : 0); /* 2: IPv4. */
		assert_int_equal(ibv_wc_read_dlid_path_bits(cq), 0);
	}
	assert_int_equal(ibv_next_poll(cq), ENOENT);
	ibv_end_poll(cq);
}

static void batch_consumes_only_what_it_saw(void **state)
{
	struct endpoint *a = open_with(IBV_QPT_RC, 0);

	for (int round = 0; round < 3; round++) {
		struct ibv_cq_ex *cq;

		for (int id = 0; id < 5; id++)
			cause_completion(a, id);
		cq = wait_and_start(a);
		assert_int_equal(cq->wr_id, 0);
		assert_int_equal(ibv_next_poll(cq), 0);
		assert_int_equal(cq->wr_id, 1);
		ibv_end_poll(cq);
		for (int id = 2; id < 5; id++)
			expect_recv(a, id, IBV_WC_SUCCESS);
	}
}

static void program_may_post_within_a_batch(void **state)
{
	struct endpoint *a = open_with(IBV_QPT_RC, 0);
	struct ibv_cq_ex *cq;

	cause_completion(a, 1);
	cq = wait_and_start(a);
	post_recv(a, .id = 2);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	expect_send(a, 0, IBV_WC_SUCCESS);
	ibv_end_poll(cq);

	arm_cq(a->recv_cq, true);
	set_state(a, IBV_QPS_ERR);
	assert_ptr_equal(take_cq_event(a->channel), a->recv_cq);
	assert_int_equal(wait_and_start(a)->status, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(cq->wr_id, 2);
	ibv_end_poll(cq);
}

static uint64_t read_device_clock(struct ibv_context *context)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	assert_int_equal(ibv_query_rt_values_ex(context, &values), 0);
	return values.raw_clock.tv_sec * NS_PER_S + values.raw_clock.tv_nsec;
}

static void timestamp_is_taken_at_completion_not_at_polling(void **state)
{
	struct endpoint *a = open_with(IBV_QPT_RC, .wc_flags = TIMESTAMPS);
	uint64_t ticks[2], wall_ns[2];
	struct ibv_cq_ex *cq;

	arm_cq(a->recv_cq, false);
	wall_ns[0] = clock_read_ns(CLOCK_REALTIME);
	ticks[0] = read_device_clock(a->context);
	sleep_ms(2);
	cause_completion(a, 0);
	take_cq_event(a->channel);
	sleep_ms(2);
	ticks[1] = read_device_clock(a->context);
	wall_ns[1] = clock_read_ns(CLOCK_REALTIME);

	sleep_ms(QUIET_MS);
	cq = wait_and_start(a);
	assert_in_range(ibv_wc_read_completion_ts(cq), ticks[0], ticks[1]);
	assert_in_range(ibv_wc_read_completion_wallclock_ns(cq), wall_ns[0], wall_ns[1]);
	ibv_end_poll(cq);
}

static void clock_runs_at_the_advertised_rate(void **state)
{
	struct ibv_context *context = open_local()->context;
	uint64_t start_ns = clock_now_ns(), ticks = read_device_clock(context);
	struct ibv_device_attr_ex device;

	assert_int_equal(ibv_query_device_ex(context, NULL, &device), 0);
	assert_int_not_equal(device.completion_timestamp_mask, 0);
	assert_int_not_equal(device.hca_core_clock, 0); /* In kHz. */
	sleep_ms(20);
	ticks = read_device_clock(context) - ticks;
	assert_in_range(ticks * NS_PER_MS / device.hca_core_clock, 19 * NS_PER_MS,
			clock_now_ns() - start_ns + NS_PER_MS);
}

static void fields_of_absent_features_are_refused(void **state)
{
	struct ibv_context *context = open_local()->context;
	static const uint64_t flags[] = { IBV_WC_EX_WITH_CVLAN, IBV_WC_EX_WITH_FLOW_TAG,
					  IBV_WC_EX_WITH_TM_INFO };

	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		struct ibv_cq_init_attr_ex attr = { .cqe = 1, .wc_flags = flags[i] };

		assert_refused(ibv_create_cq_ex(context, &attr), EOPNOTSUPP);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE_ON_RC_UC_UD(every_field_can_be_read),
		CASE(batch_consumes_only_what_it_saw),
		CASE(program_may_post_within_a_batch),
		CASE(timestamp_is_taken_at_completion_not_at_polling),
		CASE(clock_runs_at_the_advertised_rate),
		CASE(fields_of_absent_features_are_refused),
	};

	return RUN_CASES(cases, argc, argv);
}
